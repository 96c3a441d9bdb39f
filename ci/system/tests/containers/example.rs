//! The example in `images/containers`, with images from a registry that wants a login.

use std::fs::{self, File};
use std::process::{Child, Command};

use hardtack_system_tests::{Machine, Qemu, checkout, command, folder, products, sh, until};

use crate::fleet::{generated, with_drive};
use crate::site;
use crate::support::with_disk;

const IMAGES: &str = "ci/system/guests/images.toml";
/// The user `cook` with the password `biscuit`, for htpasswd and as Docker stores it.
const HTPASSWD: &str = "cook:$2b$04$hardtackhardtackhardtuGs1OJm5vFObILt0nqg7MNlZimdyo9j6";
const LOGIN: &str = "Y29vazpiaXNjdWl0";

/// Debian's `docker-registry`, on loopback.
struct Registry(Child);

impl Registry {
    /// Returns it with its address.
    fn start() -> (Self, String) {
        let config = "version: 0.1\nstorage: { filesystem: { rootdirectory: store } }\n\
                      http: { addr: '127.0.0.1:0' }\nauth: { htpasswd: { realm: test, path: htpasswd } }";
        fs::write(folder().join("registry.yml"), config).unwrap();
        fs::write(folder().join("htpasswd"), HTPASSWD).unwrap();
        let (path, mut address) = (folder().join("registry.log"), None);
        let log = File::create(&path).unwrap();
        let mut command = Command::new("setpriv");
        command.args(["--pdeathsig", "KILL", "docker-registry", "serve", "registry.yml"]);
        command.current_dir(folder()).stdout(log.try_clone().unwrap()).stderr(log);
        let registry = Self(command.spawn().unwrap());
        until("the registry", || {
            let log = fs::read_to_string(&path).unwrap();
            let rest = log.split_once("listening on ").and_then(|(_, rest)| rest.split_once('"'));
            address = rest.map(|(address, _)| address.to_owned());
            address.is_some()
        });
        (registry, address.unwrap())
    }
}

impl Drop for Registry {
    fn drop(&mut self) {
        self.0.kill().unwrap();
        self.0.wait().unwrap();
    }
}

/// Runs the `hardtack` command in the test's folder, with the test's own stored logins.
fn hardtack(arguments: &str) {
    let env = "HARDTACK_FULL_HOST=1 DOCKER_CONFIG=$PWD REGISTRY_AUTH_FILE=$PWD/config.json";
    sh(&format!("{env} '{}' {arguments}", command().display()));
}

/// What `curl` and then `psql` get through nginx at `host` and these ports. `prefix` runs them.
fn ask(
    machine: &mut Machine,
    prefix: &str,
    host: &str,
    ports: [u16; 2],
    disk: &str,
    sql: &str,
) -> String {
    machine.expect("hardtack: web started");
    // PostgreSQL listens while it still recovers.
    let accepts = |lines: &[String]| lines.iter().any(|line| line.ends_with("accept connections"));
    machine.expect_lines("PostgreSQL", accepts);
    let ([http, postgres], password) = (ports, generated(disk, "db"));
    sh(&format!(
        "{prefix} curl --noproxy '*' -fsS --max-time 60 --retry 90 --retry-delay 1 --retry-all-errors http://{host}:{http}/
        cd '{}/client'; libraries=usr/lib/x86_64-linux-gnu
        PGPASSWORD={password} {prefix} $libraries/ld-linux-x86-64.so.2 --library-path $libraries \
            usr/lib/postgresql/17/bin/psql -XqtA -h {host} -p {postgres} -U postgres -c \"{sql}\"",
        products(IMAGES).display()
    ))
}

/// Boots the example, and returns it with its answers.
fn boot_and_ask(sql: &str) -> (Machine, String) {
    let forwards = "hostfwd=tcp:127.0.0.1:0-:8080,hostfwd=tcp:127.0.0.1:0-:5432";
    let mut machine = with_disk(Qemu::new(&["web", "db"]))
        .file("-kernel", &folder().join("appliance.img"))
        .also("-netdev", &format!("user,id=user,restrict=on,{forwards}"))
        .also("-device", "virtio-net-pci,netdev=user,romfile=")
        .heavy()
        .boot();
    machine.expect("hardtack: db started");
    let ports = [8080, 5432].map(|port| machine.forwarded_port(port));
    let answers = ask(&mut machine, "", "127.0.0.1", ports, "disk.raw", sql);
    (machine, answers)
}

/// Builds the example from a registry's images, with `more` at the end of its file.
fn build(more: &str) {
    let example = checkout().join("images/containers");
    let text = fs::read_to_string(example.join("appliance.toml")).unwrap();
    let readme = fs::read_to_string(checkout().join("README.md")).unwrap();
    assert!(text.lines().count() <= 20 && readme.contains(&text[text.find('[').unwrap()..]));

    let (registry, address) = Registry::start();
    let text = text.replace("container = \"", &format!("container = \"{address}/"));
    fs::write(folder().join("appliance.toml"), text + more).unwrap();
    sh(&format!(
        r#"cp '{}/nginx.conf' .
        echo '{{ "auths": {{ "{address}": {{ "auth": "{LOGIN}" }} }} }}' >config.json
        for image in nginx:1.28 postgres:17; do
            skopeo copy -q --authfile config.json --dest-tls-verify=false \
                "oci:{}/layout:${{image%:*}}" docker://{address}/$image
        done"#,
        example.display(),
        products(IMAGES).display()
    ));
    hardtack("fetch");
    drop(registry);
    hardtack("build");
}

#[test]
#[ignore = "slow"]
fn two_blank_machines_boot_it_by_pxe_and_each_keeps_its_own() {
    let tills = [17, 18].map(|number| (number, format!("52:54:00:00:00:{number}")));
    let own = |(number, mac): &(u8, String)| {
        format!(
            "[machines.'{mac}']\nname = 'till-{number}'\nnetworks.default.address = '192.0.2.{number}/24'\n"
        )
    };
    let fleet = String::from_iter(tills.iter().map(own));
    build(&format!("[host]\nsyslog = '192.0.2.1'\nmetrics = '192.0.2.1'\n{fleet}"));
    hardtack("netboot appliance.img -o tftp");
    sh("truncate -s 3G disk17 disk18");

    // The BIOS tries the disk first, and each boot ends in a power cut.
    let boot_and_ask = |(number, mac): &(u8, String), sql: &str| {
        let (disk, address) = (format!("disk{number}"), format!("192.0.2.{number}"));
        let qemu = with_drive(Qemu::new(&["web", "db"]).heavy(), &disk, "nvme");
        let mut machine = site::plug(qemu, mac, "").boot();
        machine.expect("hardtack: boot: iPXE on BIOS");
        ask(&mut machine, &site::enter(), &address, [8080, 5432], &disk, sql)
    };
    for till @ (number, _) in &tills {
        let sql = format!("create table rations as select 'till-{number}' as name");
        assert_eq!(boot_and_ask(till, &sql), "Hello from web");
        let created =
            format!("till-{number} daemon.notice hardtack: disk 0 (NVMe 00:02.0): created");
        site::expect("syslog", &[&created, &format!("till-{number} user.info db: ")]);
        site::expect("statsd", &[&format!("|g|#machine:till-{number},guest:db")]);
    }
    let passwords = || ["disk17", "disk18"].map(|disk| generated(disk, "db"));
    let before = passwords();
    for till @ (number, _) in &tills {
        let answers = boot_and_ask(till, "select name from rations");
        assert_eq!(answers, format!("Hello from web\ntill-{number}"));
    }
    assert!(before[0] != before[1] && passwords() == before);
    sh("rm -r disk17 disk18 tftp");
}

#[test]
#[ignore = "slow"]
fn nginx_reaches_postgres_whose_rows_outlast_a_power_cut_and_a_new_image() {
    build("");
    sh("truncate -s 3G disk.raw");

    let (machine, answers) = boot_and_ask("create table rations as select 'biscuit' as name");
    assert_eq!(answers, "Hello from web");
    drop(machine);

    sh("sed -i s/Hello/Ahoy/ nginx.conf");
    hardtack("build");
    let (mut machine, answers) = boot_and_ask("select name from rations");
    assert_eq!(answers, "Ahoy from web\nbiscuit");
    machine.monitor("system_powerdown");
    machine.expect("hardtack: web stopped: exit status 0");
    machine.expect("hardtack: db stopped: exit status 0");
    for words in ["recovering journal", "automatic recovery in progress", "\"GET / HTTP/1.1\" 200"]
    {
        assert!(machine.lines().iter().any(|line| line.contains(words)), "{words}");
    }
}
