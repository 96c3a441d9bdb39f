//! `fetch`, `build` and `netboot`.

use hardtack_bake::Image;
use hardtack_manifest::CHUNK;

use crate::shell::Shell;

/// Makes `host/`, a package that builds the test host.
const HOST_PACKAGE: &str = r#"
    mkdir -p host/src; cd host
    cp $FIXTURES/host.s src; cp $FIXTURES/host.ld hardtack.ld; touch defmt.x
    printf '[package]\nname = "host"\nedition = "2024"\n[workspace]\n' >Cargo.toml
    echo '#![no_std] #![no_main]
        core::arch::global_asm!(include_str!("host.s"), options(raw, att_syntax));
        #[panic_handler] fn panic(_: &core::panic::PanicInfo) -> ! { loop {} }' >src/main.rs
"#;

#[test]
fn a_mistake_is_shown_in_its_place_before_anything_is_built() {
    let shell = Shell::new();
    let text = shell.fails(
        "echo 'memory = 512' >>my.toml; hardtack build my.toml -o my.img",
        &["my.toml:3: `memory` has no unit", "memory = 512", "help: write \"512M\""],
    );
    assert!(!text.contains("building the host"));
    shell.ok("test ! -e my.img");
    shell.fails("hardtack build -o my.img", &["no appliance.toml here", "hardtack new"]);
}

#[test]
fn firmware_that_only_a_disk_calls_for_is_fetched_too() {
    let shell = Shell::new();
    shell.ok(r"truncate -s 1M disk; printf '\353\376' | dd of=disk conv=notrunc
        printf '\125\252' | dd of=disk bs=1 seek=510 conv=notrunc
        printf '[guests.web]\ndisks = \047disk\047\n' >my.toml");
    let unfetched =
        ["web needs firmware, which has not been fetched", "fetch my.toml --guests web"];
    shell.fails("hardtack check my.toml", &unfetched);
    shell.fails("DEBIAN_MIRROR=file:///absent hardtack fetch my.toml", &["web: fetching OVMF"]);
}

#[test]
fn an_unfetched_guest_prints_the_command_that_fetches_it() {
    let shell = Shell::new();
    shell.ok(r#"
        printf 'description = "a test"\nscript = "make.sh"\nfiles = ["kernel"]\n' >recipe.toml
        echo 'cp kernel "$OUT"; echo root=there >"$OUT/cmdline"; truncate -s 1M "$OUT/disk"' >make.sh
        printf '[guests.%s]\nsource = "recipe.toml"\ncmdline = "own"\n' a b >"my file.toml""#);
    let build = "hardtack build 'my file.toml' -o my.img --host-elf host.elf";
    let fetch = "hardtack fetch 'my file.toml' --guests a,b";
    shell
        .fails(build, &["my file.toml:2: a and b have not been fetched", &format!("run: {fetch}")]);
    let under_cargo = format!("CARGO=cargo {build} --guests b");
    shell.fails(&under_cargo, &["run: hardtack", "--guests b"]);
    shell.ok("mkdir .cargo; echo 'alias.hardtack = \"run\"' >.cargo/config.toml");
    shell.fails(&under_cargo, &["run: cargo hardtack"]);
    shell.ok(&format!("{fetch}; {build}"));

    let image = Image::read(&shell.0.path().join("my.img")).unwrap();
    let (guest, mut boot_data) = (image.payload().guest(1).unwrap(), [0; CHUNK]);
    assert_eq!(guest.disks[0].len, 1 << 20);
    let firmware = image.payload().section(guest.segments[0].section).unwrap();
    firmware.read_chunk(0, &mut boot_data).unwrap();
    assert!(String::from_utf8_lossy(&boot_data).contains("kernel root=there own\0"));

    shell.fails(
        &format!("echo 'initrd = \"source:initrd\"' >>'my file.toml'; {build}"),
        &["my file.toml:7: there is no file", "name one of the files in"],
    );
    shell.fails(&format!("echo 'tool = 1' >>recipe.toml; {build}"), &["recipe.toml:4: "]);
}

#[test]
fn host_builds_run_at_once_repeat_and_follow_their_sources() {
    let shell = Shell::new();
    shell.ok(HOST_PACKAGE);
    shell.ok(r#"
        build() { hardtack build my.toml --host "$1/Cargo.toml" -o "$2"; }
        cp -r host elsewhere
        build host 1.img & one=$!; build host 2.img & two=$!
        RUSTFLAGS=--bad CARGO_PROFILE_RELEASE_STRIP=true build elsewhere 3.img
        wait $one; wait $two; cmp 1.img 2.img; cmp 1.img 3.img
        grep -q 'sealed code' 1.img
        sed -i 's/sealed code/other code/' host/src/host.s; build host 1.img
        grep -q 'other code' 1.img"#);
    shell.fails(
        "echo 'fn broken(' >>host/src/main.rs; hardtack build my.toml --host host/Cargo.toml -o 4.img",
        &["unclosed delimiter", "the host did not build"],
    );
}

#[test]
fn a_missing_target_or_tool_is_named() {
    let shell = Shell::new();
    shell.program("rustc", r#"[ "$1" = -vV ] && echo 'release: 1.2.3' || echo "$PWD""#);
    shell.fails(
        "RUSTC=rustc hardtack build my.toml -o my.img",
        &["Rust 1.2.3 here has no libraries", "rustup target add x86_64-unknown-none"],
    );
    shell.fails(
        r#"qemu-img create -f qcow2 disk 1M; echo 'disks = ["disk"]' >>my.toml
           PATH=$PWD/bin "$HARDTACK" build my.toml -o my.img"#,
        &["my.toml:3: disk needs qemu-img", "qemu-utils"],
    );
    shell.fails(r#"PATH=$PWD/bin "$HARDTACK" run my.toml"#, &["cannot run qemu", "QEMU 9.2"]);
}

#[test]
fn image_is_cargo_build_with_plain_features() {
    let shell = Shell::new();
    shell.program("cargo", r#"echo "$@""#);
    for (typed, run) in [
        ("--features guests=alpine,debian --release", "--features alpine,debian --release"),
        ("-v --features=guests=busybox", "-v --features=busybox"),
        ("-F alpine", "-F alpine"),
    ] {
        let text = shell.ok(&format!("hardtack image {typed}"));
        assert_eq!(text, format!("build --package appliance {run}\n"));
    }
}

#[test]
fn netboot_writes_files_named_after_the_image_and_leaves_the_rest_alone() {
    let shell = Shell::new();
    shell.ok("hardtack build my.toml --host-elf host.elf -o web.img; mkdir tftp
        echo mine >tftp/undionly.kpxe
        hardtack netboot web.img -o tftp --url http://192.0.2.1/boot/ --cmdline console=ttyS1
        cmp web.img tftp/web.efi; grep -qx mine tftp/undionly.kpxe
        grep -qx 'kernel http://192.0.2.1/boot/web.kernel console=ttyS1' tftp/web.ipxe
        grep -qxF \"tftp-root=\\\"$PWD/tftp\\\"\" tftp/web.dnsmasq");
    let files = "undionly.kpxe web.dnsmasq web.efi web.ipxe web.kernel web.pxelinux\n";
    assert_eq!(shell.ok("echo $(ls -A tftp)"), files);

    shell.fails("hardtack netboot my.toml -o new", &["no payload", "`hardtack build`"]);
    shell.fails("hardtack netboot tftp/web.kernel -o new", &["no payload"]);
    shell.fails("hardtack netboot 'my web.img' -o new", &["my web.img", "rename it"]);
    shell.fails("hardtack netboot web.img -o new --url boot", &["--url", "http://"]);
    shell.fails("hardtack netboot web.img -o new --cmdline $'a\\nb'", &["--cmdline", "one line"]);
    shell.ok("test ! -e new");
}

#[test]
fn netboot_gives_some_machines_another_image() {
    let shell = Shell::new();
    shell.says(
        "hardtack build my.toml --host-elf host.elf -o web.img; cp web.img next.img
        hardtack netboot web.img -o tftp; hardtack netboot next.img -o tftp --machines 52-54-00-00-00-0A
        /usr/sbin/dnsmasq --test -C /dev/null --conf-dir='tftp,*.dnsmasq'; cat tftp/*.dnsmasq",
        &["set:hardtack-listed,52:54:00:00:00:0a", "for-next,tag:hardtack-ipxe,next", "!hardtack-listed,tag:hardtack-ipxe,web"],
    );
    shell.fails("hardtack netboot web.img -o tftp --machines 52:54", &["write a MAC"]);
}

#[test]
fn a_disk_has_the_image_and_its_secrets_and_is_kept_once_it_is_in_use() {
    let shell = Shell::new();
    shell.says(
        r"hardtack build my.toml --host-elf host.elf; printf '\xef\xbb\xbfsesame\r\n' >token
        hardtack disk my.img --secret token=token; /usr/sbin/sgdisk -vp my.disk
        mtype -i my.disk@@1M ::EFI/BOOT/BOOTX64.EFI | cmp - my.img
        grep -caP '\x02\x05\x06\0tokensesame\0' my.disk; hardtack disk my.img",
        &["No problems found", "48617264-7461-", "EF00  hardtack-boot", "hardtack-state"],
    );
    let said = shell.fails("hardtack disk my.img --secret token=sesame", &["the secret token"]);
    assert!(!said.contains("sesame"), "{said}");
    shell.fails("hardtack disk my.img --secret a=/dev/zero", &["too long"]);
    shell.fails("hardtack disk my.img -o my.img", &["one of the inputs"]);
    shell.ok("truncate -s +4M my.disk; /usr/sbin/sgdisk -e -n 0:0:+1M -c 0:db my.disk");
    shell.fails("hardtack disk my.img", &["the partition \"db\", which would be lost"]);
}

#[test]
fn the_host_gets_only_the_features_that_the_appliance_uses() {
    let shell = Shell::new();
    shell.program(
        "cargo",
        r#"printf '%s\n' "$@" | grep -e -features | xargs echo asked >&2; false"#,
    );
    shell.ok("truncate -s 1M disk");
    let build = |host: &str, guest: &str| {
        format!(
            "printf '[host]\\n{host}\\n[guests.a]\\nkernel = \"kernel\"\\n{guest}' >a.toml
            hardtack build a.toml"
        )
    };
    for (host, guest, features) in [
        ("", "", "svm vmx"),
        (r#"backends = "vt-x""#, r#"disks = "disk""#, "baked-disks vmx"),
        ("", "net = true", "intel-nic network ntp svm virtio-net vmx"),
        (
            r#"ntp = "off"\nmetrics = "a.b"\ndrivers = "intel""#,
            "",
            "intel-nic metrics network resolver svm vmx",
        ),
        (
            r#"state = true\ndrivers = "nvme"\n[machines.a]"#,
            "",
            "machines nvme partitioning secrets storage svm vmx",
        ),
        (r#"[networks.default]\nuplink = "none""#, "net = true", "network svm vmx"),
        (r#"drivers = ["nvme", "intel"]"#, r#"disks = { serial = "1" }"#, "nvme storage svm vmx"),
    ] {
        let features = features.replace(' ', ",hardtack/");
        let asked = format!("asked --no-default-features --features=hardtack/{features}\n");
        shell.fails(&build(host, guest), &[&asked]);
    }
    shell.fails("hardtack build my.toml --full-host", &["asked\n"]);
    shell.fails(&build("backends = []", ""), &["a.toml:2: `backends` is empty"]);
    shell.fails(&build(r#"backends = "vtx""#, ""), &["did you mean `vt-x`?"]);
    shell.fails(&build(r#"drivers = "nvme""#, "net = true"), &["none for a NIC", "\"virtio-net\""]);
    shell.fails(&build(r#"package = "nowhere""#, ""), &["a.toml:2: there is no Cargo package"]);
}

#[test]
fn a_host_that_lacks_what_the_appliance_uses_is_refused() {
    let shell = Shell::new();
    shell.host_with("vmx");
    let build = "hardtack build my.toml --host-elf host.elf";
    shell.says(&format!("{build}; hardtack inspect my.img"), &["wrote my.img", ", with vmx\n"]);
    shell.fails(&format!("echo 'net = true' >>my.toml; {build}"), &["needs `network`"]);
}
