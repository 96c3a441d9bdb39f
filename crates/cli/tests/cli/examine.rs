//! `check` and `inspect`.

use serde_json::{Value, json};

use crate::shell::Shell;

/// Adds to `my.toml`, and builds `my.img`.
pub const APPLIANCE: &str = r#"
    seq 100000 >data; truncate -s 2M data; truncate -s 1T sparse; echo hello >module
    cat >>my.toml <<'END'
    initrd = "module"
    cpus = 2
    net = true
    forward = "tcp:8080:80"
    disks = [{ image = "data", read_only = true }, { partition = "web-data", image = "data" }]
    [guests.db]
    kernel = "kernel"
    memory = "1G"
    disks = [{ image = "sparse", read_only = true }, { serial = "S123" }]
END
    hardtack build my.toml --host-elf host.elf"#;

#[test]
fn check_says_what_a_machine_must_have_for_a_file_and_for_its_image() {
    let shell = Shell::new();
    shell.ok(APPLIANCE);
    let needs = " is sound. A machine must have:
  CPU      AMD-V with nested paging, or VT-x with EPT and unrestricted guests
  cores    3, or 2 with two threads each; one more keeps the host's I/O off the guests'
  RAM      1.8G
  NIC      any with a link (intel or virtio-net), with a DHCP server, for network default
  storage  disk \"S123\" (nvme or ahci or virtio-blk or virtio-scsi), for db
  storage  partition \"web-data\" of at least 2.1M (nvme or ahci or virtio-blk or virtio-scsi), for web
guest web boots:
  kernel   kernel
  initrd   module
  cmdline  kernel
guest db boots:
  kernel   kernel
  cmdline  kernel
";
    for file in ["my.toml", "my.img"] {
        assert_eq!(
            shell.ok(&format!("hardtack check {file} 2>/dev/null")),
            file.to_owned() + needs
        );
    }
    let alone = shell.says("hardtack check my.toml --guests db", &["cores    1;", "RAM      1.3G"]);
    assert!(!alone.contains("NIC"), "{alone}");
    let direct = "{ cat my.toml; echo 'interrupts = \"direct\"'; } >direct.toml";
    shell.says(
        &format!("{direct}; hardtack check direct.toml --guests db"),
        &["cores    2, with x2"],
    );
    shell.says("echo 'pin = [7]' >>my.toml; hardtack check my.toml", &["cores    8, or 4 with"]);
    let at_home = "mkdir h; cp kernel h/k; printf '[guests.a]\\nkernel = \"~/k\"' >home.toml";
    shell.says(&format!("{at_home}; HOME=$PWD/h hardtack check home.toml"), &["kernel   ~/k"]);
    shell.fails("rm data; hardtack check my.toml", &["my.toml:7: there is no file"]);
}

#[test]
fn inspect_gives_the_sizes_and_hashes_of_what_went_in() {
    let shell = Shell::new();
    let built = shell.ok(APPLIANCE);
    let sum = |file: &str| shell.ok(&format!("sha256sum {file}"))[..64].to_owned();
    let image: Value =
        serde_json::from_str(&shell.ok("hardtack inspect my.img --json 2>/dev/null")).unwrap();
    assert!(built.ends_with(&format!(": my, hash {}\n", image["hash"].as_str().unwrap())));
    assert_eq!(image["sha256"], sum("my.img"));
    assert_eq!(image["size"].to_string(), shell.ok("stat -c %s my.img").trim());

    let (web, db) = (&image["guests"][0], &image["guests"][1]);
    let kinds = web["parts"].as_array().unwrap().iter().map(|part| part["kind"].clone());
    assert_eq!(Value::from_iter(kinds), json!(["tables", "kernel", "initrd", "disk", "disk"]));
    assert_eq!(web["parts"][2]["sha256"], sum("module"));
    assert_eq!(web["parts"][3]["sha256"], sum("data"));
    assert_eq!(web["parts"][4]["target"], "partition \"web-data\"");
    assert_eq!(web["cmdline"], "kernel");
    assert_eq!(web["nics"][0]["forward"], json!(["tcp:8080:80"]));
    let (sparse, memory) = (&db["parts"][2], &db["memory"]);
    assert_eq!(
        json!([memory, sparse["size"], sparse["sha256"]]),
        json!([1 << 30, 1u64 << 40, null])
    );

    let disk = format!("{}, read-only\n", sum("data"));
    shell
        .says("hardtack inspect my.img", &["guest web: 2 CPUs, 512M of RAM", &disk, "tcp:8080:80"]);
    shell.fails("hardtack inspect my.toml", &["no payload", "`hardtack build`"]);
    shell.fails("truncate -s -1 my.img; hardtack inspect my.img", &["is truncated"]);
}
