//! From a blank machine to one that looks after itself.

use hardtack_system_tests::{Appliance, Machine, Qemu, checkout, command, folder, sh};

use crate::site::{self, MAC, expect};
use crate::support::{and_container, image};

const SCRIPT: &str = "echo has $SITE $TOKEN $(date +%Y) $(cat /data/rows) $PASSWORD
    echo row >>/data/rows; sync; echo stored; exec sleep 1000";

pub fn with_drive(qemu: Qemu, file: &str, device: &str) -> Qemu {
    let path = folder().join(file);
    qemu.set("-machine", "q35")
        .also(
            "-drive",
            &format!("id={file},if=none,format=raw,cache=unsafe,file={}", path.display()),
        )
        .also("-device", &format!("{device},drive={file},serial={file}"))
}

/// Makes the SATA disk `sata`, which boots the appliance and has a secret, and a blank `nvme`.
fn install() {
    image("app", SCRIPT, "");
    let volumes = "{ '/data' = { partition = 'data', size = '20M' },
        '/copy' = { partition = 'copy', size = '20M', apart_from = 'data' } }";
    let _image = and_container(Appliance::default(), "app")
        .set(
            "env",
            "{ SITE = 'any', PASSWORD = { generate = 'db' }, TOKEN = { secret = 'token' } }",
        )
        .set("volumes", volumes)
        .set_host("syslog", "'logs.example'")
        .set_host("metrics", "'ops.example'")
        .set_host("ntp", "'ops.example'")
        .machine(
            MAC,
            "name = 'till-7'\nguests.app.env.SITE = 'Köln'
            networks.default = { address = '192.0.2.17/24', dns = '192.0.2.1' }",
        )
        .bake();
    sh(&format!(
        "printf 'sesame\\r\\n' >token; rm -f sata nvme
        '{}' disk appliance.img -o sata --secret token=token; truncate -s 200M sata; truncate -s 30M nvme",
        command().display()
    ));
}

/// Boots from those disks with a dead RTC, and returns the container's line.
fn boot(qemu: Qemu, mac: &str) -> (Machine, String) {
    let qemu = with_drive(with_drive(qemu, "sata", "ide-hd,bus=ide.0,bootindex=0"), "nvme", "nvme");
    let mut machine = site::plug(qemu.set("-rtc", "base=2001-01-01"), mac, "").boot();
    let line = machine.expect("[app] has ");
    machine.expect("[app] stored");
    (machine, line)
}

/// The secret `name` of the machine whose disk is the `file`, by the manual's method.
pub fn generated(file: &str, name: &str) -> String {
    let bytes = sh(&format!(
        "at=$(sfdisk -d {file} 2>/dev/null | sed -n 's/.*start= *\\([0-9]*\\).*hardtack-state.*/\\1/p')
        state=$(od -An -v -tx1 -j $((at * 512 + 32)) -N 512 {file} | tr -d ' \\n')
        seed=${{state#*01002000}}
        openssl kdf -keylen 32 -kdfopt digest:SHA256 -kdfopt hexkey:${{seed::64}} \
            -kdfopt 'salt:hardtack secret 1' -kdfopt info:{name} HKDF"
    ));
    let letter =
        |pair| b"abcdefghijklmnopqrstuvwxyz234567"[usize::from_str_radix(pair, 16).unwrap() % 32];
    bytes.split(':').map(letter).map(char::from).collect()
}

#[test]
fn a_machine_boots_from_its_disk_takes_its_settings_and_reports() {
    install();
    let (machine, line) = boot(Qemu::new(&["app"]), MAC);
    let (year, password) = (line.split(' ').nth(4).unwrap(), generated("sata", "db"));
    assert_eq!(line, format!("[app] has Köln sesame {year} {password}"));
    assert!(sh("date -ud -1hour +%Y; date -u +%Y").contains(year), "{line}");
    expect(
        "syslog",
        &[
            "till-7 daemon.notice hardtack: network default: address 192.0.2.17/24",
            "created partition \"copy\", 20 MiB",
            "till-7 user.info app: stored",
        ],
    );
    expect(
        "statsd",
        &[
            "hardtack_uptime_seconds:",
            "hardtack_guest_state:2|g|#machine:till-7,guest:app\n",
            "hardtack_drive_celsius:31|g|#machine:till-7,drive:1,serial:sata\n",
            "hardtack_drive_failing:0|g|#machine:till-7,drive:1,serial:sata\n",
            "hardtack_drive_celsius:50|g|#machine:till-7,drive:0,serial:nvme\n",
        ],
    );
    drop(machine);
    assert!(sh("sgdisk -v sata").contains("No problems found"));
}

#[test]
#[ignore = "slow"]
fn rows_and_secrets_outlast_a_power_cut_and_are_each_machines_own() {
    install();
    let [first, second] =
        [Qemu::new(&["app"]), Qemu::new(&["app"]).uefi("")].map(|it| boot(it, MAC).1);
    let password = generated("sata", "db");
    assert_eq!(second, first.replace(&password, &format!("row {password}")));

    install();
    let (_, other) = boot(Qemu::new(&["app"]), "52:54:00:00:00:18");
    assert!(other.starts_with("[app] has any sesame ") && !other.contains(&password), "{other}");
}

fn reporting(memory: &str) -> Appliance {
    let tiny = Appliance::with_guest("db").tiny("multiboot", "spin").set("memory", memory);
    tiny.set_host("syslog", "'192.0.2.1'").set_host("reboot_after_fatal", "'1s'")
}

#[test]
fn a_machine_with_somebodys_file_system_changes_no_byte_and_says_why() {
    let before = sh("mke2fs -q theirs 20M >&2; cksum theirs");
    let appliance = reporting("'16M'")
        .set("disks", "[{ partition = 'db', size = '1M' }]")
        .set("credentials", "{ password = { generate = 'db' } }")
        .and_guest("web")
        .tiny("multiboot", "stop")
        .set("requires", "'db'");
    let mut machine = site::plug(with_drive(appliance.qemu(), "theirs", "nvme"), MAC, "").boot();
    machine.expect("hardtack: all guests have stopped");
    expect(
        "syslog",
        &[
            "daemon.warning hardtack: disk 0 (NVMe 00:02.0): not written, as it has an ext file system",
            "daemon.err hardtack: db cannot have partition \"db\": it is missing, and no disk",
            "daemon.err hardtack: db lacks the secret db",
            "daemon.err hardtack: web requires db, which has failed",
            "daemon.err hardtack: web stopped: a guest that it requires has failed",
        ],
    );
    assert_eq!(sh("cksum theirs"), before);
}

#[test]
fn a_refusal_at_boot_goes_to_syslog() {
    let _machine = site::plug(reporting("'4G'").qemu(), MAC, "").boot();
    expect("syslog", &["daemon.crit hardtack: fatal: too little RAM"]);
}

#[test]
#[ignore = "slow"]
fn so_do_a_refusal_before_any_service_and_a_cpu_that_fails() {
    let machine = site::plug(reporting("'16M'").qemu().set("-cpu", "max,-svm"), MAC, "").boot();
    expect("syslog", &["daemon.crit hardtack: fatal: "]);
    drop(machine);

    let qemu = reporting("'16M'").set_host("watchdog", "'off'").qemu();
    let mut machine = site::plug(qemu, MAC, "").boot();
    // One that interrupts the network service is kept for the next boot.
    expect("syslog", &["db: spinning", "the date is set"]);
    machine.watch_cpus("the services to sleep", |halted| halted[0]);
    machine.monitor("mce 0 2 0xbd00000000000001 0x5 0x1234000 0");
    expect("syslog", &["daemon.crit hardtack: fatal: machine check on APIC ID 0"]);
}

#[test]
#[ignore = "slow"]
fn a_fatal_error_that_cannot_be_sent_is_sent_by_the_next_boot() {
    let qemu = reporting("'16M'").qemu().set("-action", "reboot=reset");
    let mut machine = site::plug(qemu, MAC, "").boot();
    machine.expect("[db] spinning");
    machine.monitor("set_link nic off");
    machine.monitor("mce 0 2 0xbd00000000000001 0x5 0x1234000 0");
    machine.expect("hardtack: fatal: machine check");
    machine.expect("hardtack: rebooting in 1 s");
    machine.monitor("set_link nic on");
    expect("syslog", &["daemon.crit hardtack: the last boot ended in: machine check on APIC ID 0"]);
}

#[test]
#[ignore = "slow"]
fn debian_keeps_its_host_key_and_follows_the_leases_time_server() {
    sh("truncate -s 10M nvme; ssh-keygen -qt ed25519 -N '' -f id");
    let debian = Appliance::with_guest("debian").recipe("images/guests/debian.toml");
    let debian = debian.set("memory", "'512M'").set("net", "true").set("ssh_keys", "'id.pub'");
    let debian = debian.set("credentials", "{ password = { generate = 'db' } }");
    let keys = [(); 2].map(|()| {
        let qemu = with_drive(debian.qemu().heavy().set("-rtc", "base=2001-01-01"), "nvme", "nvme");
        let mut machine = site::plug(qemu, MAC, "").boot();
        let guest = &mut machine.guest("debian");
        assert_eq!(guest.run("cat /run/credentials/@system/password"), generated("nvme", "db"));
        guest.run("systemctl start ssh; date -s 2020-01-01");
        guest.run("until [ $(date +%Y) -gt 2020 ]; do sleep 1; done");
        let (before, date) = (sh("date +%s"), guest.run("date +%s"));
        assert!(
            before.parse::<u64>().unwrap() - 2 <= date.parse().unwrap()
                && date <= sh("date -d 2sec +%s")
        );
        guest.run("ssh-keyscan -qt ed25519 localhost")
    });
    assert!(keys[0].contains("ssh-ed25519 AAAA") && keys[0] == keys[1], "{keys:?}");
}

#[test]
#[ignore = "slow"]
fn a_real_collector_raises_the_manuals_alert_for_a_crash_loop() {
    let manual = std::fs::read_to_string(checkout().join("docs/monitoring.md")).unwrap();
    let rules = manual.lines().filter_map(|line| line.trim().strip_prefix("expr: "));
    std::fs::write(folder().join("rules"), String::from_iter(rules.flat_map(|it| [it, "\n"])))
        .unwrap();
    let collector = r#"unpacked bin/victoria-metrics -storageDataPath=store -influxListenAddr=:8089 \
            -httpListenAddr=127.0.0.1:8428 -search.latencyOffset=1s -search.disableCache &
        serve sh -c 'while sleep 2; do
            while read -r rule; do
                curl --noproxy "*" -s 127.0.0.1:8428/api/v1/query --data-urlencode "query=$rule"; echo
            done <rules >answers.new; mv answers.new answers
        done' &"#;
    let appliance = Appliance::with_guest("db").tiny("multiboot", "stop");
    let appliance = appliance.set("restart", "'always'").set("backoff", "'1s'");
    let appliance =
        appliance.set_host("metrics", "{ server = '192.0.2.1:8089', format = 'influx' }");
    let _machine = site::plug(appliance.qemu(), MAC, collector).boot();
    expect("answers", &[r#""guest":"db""#]);
    let answers = sh("cat answers");
    assert!(answers.lines().all(|line| line.starts_with(r#"{"status":"success""#)), "{answers}");
    assert_eq!(answers.lines().filter(|line| line.contains("machine")).count(), 1, "{answers}");
}
