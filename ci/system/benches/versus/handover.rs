//! How long a guest is silent when its host is replaced.

use std::fs;
use std::time::Instant;

use hardtack_system_tests::{BUSYBOX, Machine, folder, products, sh};

use crate::figure::Figure;
use crate::footprint::BOOTS;
use crate::host::Host;
use crate::kvm::{self, KvmHost};
use crate::updates::{agent, dd, machine, make_disks, path, release};

const TICKS: &str = "while echo tick; do usleep 10000; done";
const MACHINE_RAM: &str = "6G";

/// The milliseconds from the last tick before a line that starts with `marker`, to the first after it.
fn silence(machine: &mut Machine, marker: &str) -> f64 {
    let (mut seen, mut last, mut has_passed) = (machine.lines().len(), Instant::now(), false);
    loop {
        machine.expect_lines(marker, |lines| lines.len() > seen);
        for line in &machine.lines()[seen..] {
            has_passed |= line.starts_with(marker);
            match line.ends_with("tick") {
                true if has_passed => return (last.elapsed().as_secs_f64() * 1e3).round(),
                true => last = Instant::now(),
                false => {}
            }
        }
        seen = machine.lines().len();
    }
}

fn on_hardtack(memory: &str, options: &str) -> Vec<f64> {
    let script = format!("{TICKS} &\nwhile read -r command; do eval \"$command\"; done");
    fs::write(folder().join("job"), script).unwrap();
    for name in ["ping", "pong"] {
        let inittab = r#"{ text = "::sysinit:/etc/rc\nttyS0::once:sh /job\n" }"#;
        let guest =
            agent().set("files", &format!("{{ '/job' = 'job', '/etc/inittab' = {inittab} }}"));
        release(
            guest.set("memory", &format!("'{memory}'")),
            name,
            "trial = '0s'",
            &["--allow-downgrade"],
        );
    }
    make_disks(&["ping", "pong"]);
    let qemu = machine(&["agent"], "nvme").set("-m", MACHINE_RAM).set("-append", options);
    let mut machine = qemu.set("-kernel", &path("ping.img")).heavy().boot().rebooting();
    machine.expect("[agent] tick");
    Vec::from_iter((1..=BOOTS).map(|round| {
        machine.type_keys(&format!("{} 2>/dev/null\r", dd(round % 2, 30)));
        let start = machine.lines().len();
        let millis = silence(&mut machine, "hardtack: version");
        let has_passed = |line: &String| line.ends_with("has passed its trial");
        machine.expect_lines("the trial", |lines| lines[start..].iter().any(has_passed));
        millis
    }))
}

/// QEMU saves the running guest to a file in RAM, and a new QEMU loads that. The kernel stays as it is.
fn on_kvm(memory: &str) -> Vec<f64> {
    sh(&format!("cp '{0}/kernel' '{0}/initrd' .", products(BUSYBOX).display()));
    let script = format!(
        r#"mkfifo /monitor.in /monitor.out
        run() {{
            {} -m {memory} -serial file:/dev/ttyS0 -monitor pipe:/monitor -kernel /kernel -initrd /initrd \
                -append 'console=ttyS0 quiet rdinit=/bin/busybox -- sh -c "{TICKS}"' "$@" &
        }}
        run
        while read -r _; do
            printf '%s\n' 'migrate_set_parameter max-bandwidth 100G' 'migrate file:/state' quit >/monitor.in
            wait; echo; echo saved
            run -incoming file:/state
        done"#,
        kvm::qemu(Host::Kvm)
    );
    let qemu = KvmHost::new("kernel initrd", "", &script).qemu().set("-smp", "2");
    let mut machine = qemu.set("-m", MACHINE_RAM).heavy().boot();
    machine.expect("tick");
    Vec::from_iter((0..BOOTS).map(|_| {
        machine.type_keys("\r");
        silence(&mut machine, "saved")
    }))
}

pub fn pause(host: Host) -> Vec<Figure> {
    let mut rows = Vec::from_iter(["256M", "4G"].map(|memory| {
        let samples = if host == Host::Kvm { on_kvm(memory) } else { on_hardtack(memory, "") };
        (format!("a new host under a {memory} guest"), samples)
    }));
    if host != Host::Kvm {
        rows.push((
            "a reboot into it, with a 256M guest".into(),
            on_hardtack("256M", "no-handover"),
        ));
    }
    Vec::from_iter(
        rows.iter().flat_map(|(name, samples)| samples.iter().map(|&it| Figure::new(name, it))),
    )
}
