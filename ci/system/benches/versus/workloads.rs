//! hackbench, nginx and cyclictest on two CPUs of a PREEMPT_RT kernel, in one boot of Bochs.
//!
//! There every CPU runs one instruction for each tick of the TSC, so the guest's own clock measures
//! instructions, and a busy neighbour does not slow it unless the host lets it.

use hardtack_system_tests::{Appliance, Bochs, Machine, folder};

use crate::figure::{Figure, figures, values};
use crate::host::Host;
use crate::kvm::{self, KvmHost};
use crate::linux::{Job, NAMES};

const RECIPE: &str = "ci/system/guests/realtime.toml";
/// With these, the kernel takes the same paths whatever a hypervisor adds to CPUID or hides.
const OPTIONS: &str = "mitigations=off idle=halt clocksource=tsc tsc=reliable nowatchdog \
                       no_timer_check cryptomgr.notests";
const GUEST_MIB: u64 = 192;
/// The rounds of cyclictest that count. One goes before them, while the neighbour's start dies down.
const ROUNDS: usize = 2;

/// What the guest prints to have its neighbour started, and what that prints.
const READY: &str = "ready for a neighbour";
const FLOODING: &str = "flooding";
const ROUND: &str = "a round of cyclictest";

/// A failure ends init, and so is a kernel panic. Each pause lets the console drain.
const SCRIPT: &str = r#"set -e
/bin/busybox mount -t proc proc /proc
/bin/busybox --install -s
mount -t sysfs sysfs /sys; mount -t devtmpfs devtmpfs /dev; mkdir /dev/shm
ip link set lo up
run() { usleep 20000; "$@" >/tmp/out 2>&1 || { cat /tmp/out; false; }; }
dmesg | sed -n 's/.*tsc: Detected \(.* MHz\).*/TSC: \1/p'

for round in 1 2 3 4 5; do
    run hackbench --groups 2 --loops 25
    sed -n 's/^Time: \(.*\)/hackbench: \1 s/p' /tmp/out
done

head -c 4096 /bin/busybox >/tmp/page
echo 'user root; worker_processes 2; pid /tmp/pid; events {}
http { access_log off; sendfile on; server { root /tmp; } }' >/tmp/nginx.conf
mkdir -p /var/lib/nginx
nginx -e stderr -c /tmp/nginx.conf
for round in 1 2 3; do
    run ab -n 400 -c 8 http://127.0.0.1/page
    grep -q '^HTML transferred: *1638400 bytes' /tmp/out
    sed -n 's/^Time taken for tests: */nginx under load: /p' /tmp/out
done
killall nginx

echo "$READY"
while :; do
    echo "$ROUND"
    run cyclictest --quiet --nsecs --mlockall --priority 95 --interval 197 --loops 1000 \
        --threads=1 --affinity=1 --mainaffinity=0
    sed -n 's/.*Avg: *\([0-9]*\) *Max: *\([0-9]*\).*/mean: \1 ns\nworst: \2 ns/p' /tmp/out
done"#;

/// Adds the neighbour, and leaves it in `flood.elf`.
fn and_flood(appliance: Appliance) -> Appliance {
    appliance.and_guest("flood").assembled("flood.s", "flood").unset("cmdline")
}

/// The guest has CPUs 1 and 2, and Linux keeps its own work off them. The neighbour starts on CPU 0
/// once a line is typed. There is no `cpu-pm=on`, as in Bochs it doubles the cost of timers and IPIs.
fn kvm_host(job: &Job) -> KvmHost {
    let _assembled = and_flood(Appliance::default());
    let qemu = format!("{} -bios qboot.rom", kvm::qemu(Host::Kvm));
    let (pin, cmdline) = (kvm::pin_vcpus(1), job.cmdline(0));
    let script = format!(
        "{qemu} -cpu host,kvm-hint-dedicated=on -smp 2 -m {GUEST_MIB} -mem-prealloc -daemonize \
             -serial file:/dev/ttyS0 -kernel /kernel -initrd /initrd -append '{cmdline}'
        {pin}
        read -r _
        {qemu} -m 16M -daemonize -serial file:/flooded -kernel /flood.elf
        until [ -s /flooded ]; do usleep 50000; done
        echo {FLOODING}"
    );
    KvmHost::new("kernel initrd flood.elf", "", &script)
        .options("isolcpus=1-2 idle=halt nowatchdog")
}

fn bochs(host: Host) -> Bochs {
    let script = format!("READY='{READY}' ROUND='{ROUND}'\n{SCRIPT}");
    let job = Job::from_recipe(RECIPE, &[&script], &[]).options(OPTIONS);
    match host {
        Host::Direct | Host::Default => {
            let guest = job.and_guest(Appliance::default(), 0, host).set("cpus", "2");
            let guest =
                guest.set("memory", &format!("'{GUEST_MIB}M'")).set("ready", &format!("'{READY}'"));
            and_flood(guest).set("after", &format!("['{}']", NAMES[0])).bochs().cpus(4)
        }
        Host::Kvm | Host::KvmPm => kvm_host(&job).bochs().cpus(3).memory(768 << 20),
        Host::Bare => Bochs::linux(&folder().join("kernel"), Some(&folder().join("initrd")))
            .append(&job.cmdline(0))
            .memory(GUEST_MIB << 20)
            .cpus(2),
    }
}

/// The figures of the first rounds of cyclictest that begin after a line with `words`.
fn rounds_after(machine: &mut Machine, words: &str) -> Vec<Figure> {
    let rounds = |lines: &[String]| {
        let lines = lines.iter().skip_while(|line| !line.contains(words));
        let figures =
            lines.skip_while(|line| !line.contains(ROUND)).filter_map(|it| Figure::parse(it));
        Vec::from_iter(figures)
    };
    machine.expect_lines(ROUND, |lines| values(&rounds(lines), "worst").count() > ROUNDS);
    rounds(machine.lines())
}

pub fn measure(host: Host) -> Vec<Figure> {
    let mut machine = host.check(bochs(host).slow().boot());
    let printed = figures(&mut machine, READY, 1);
    let mhz = values(&printed, "TSC").next().expect("the TSC's rate");
    let mut all = Vec::new();
    for name in ["hackbench", "nginx under load"] {
        all.extend(values(&printed, name).map(|seconds| Figure::new(name, seconds * mhz * 1e3)));
    }

    if host == Host::Kvm {
        machine.type_keys("\r");
    }
    let rounds = rounds_after(&mut machine, if host == Host::Bare { READY } else { FLOODING });
    let ticks =
        |name| values(&rounds, name).skip(1).take(ROUNDS).map(|nanos| (nanos * mhz / 1e3).round());
    all.push(Figure::new("cyclictest beside a flood, worst", ticks("worst").fold(0.0, f64::max)));
    all.extend(ticks("mean").map(|mean| Figure::new("cyclictest beside a flood, mean", mean)));
    all
}
