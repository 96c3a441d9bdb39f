//! A guest that has the machine's NVMe drive and NIC, and its exits. fio makes the load, the guest's
//! kernel counts the work, and QEMU counts the instructions and the exits.

use std::thread;
use std::time::Duration;

use hardtack_system_tests::Machine;

use crate::counters::Counters;
use crate::figure::{Figure, figures, values};
use crate::host::Host;
use crate::linux::{Device, Job};

const RECIPE: &str = "ci/system/guests/busybox-generic.toml";
/// The bare kernel gets one of the machine's CPUs, and its DMA is not translated. Every kernel
/// reads the same clock.
const OPTIONS: &str = "mitigations=off nr_cpus=1 iommu=pt clocksource=tsc tsc=reliable";

const WINDOWS: usize = 3;
/// The start of a window, in which the guest's UART may still take exits for its answer.
const SETTLING: Duration = Duration::from_millis(300);
const QUIET: Duration = Duration::from_millis(1200);

/// `load COUNTER COMMAND...` runs that, and answers each empty line with the work done so far. The
/// watchdog and virtio-rng are left out, as the guest would use them now and then, by an exit.
const TOOLS: &str = r#"/bin/busybox sed -i '/i6300esb/d; /virtio/d' /etc/modules; /etc/rc
ip address add 10.0.2.20/24 dev eth0; ip link set eth0 up
until [ -e /dev/nvme0n1 ] && grep -q 1 /sys/class/net/eth0/carrier; do sleep 0.1; done
DISK='--filename=/dev/nvme0n1 --ioengine=libaio --direct=1'
TCP='--ioengine=net --protocol=tcp --size=1t --hostname=10.0.2.100 --bs=128k'
nothing() { work=0; }
reads() { read -r work _ </sys/block/nvme0n1/stat; }
kib_read() { read -r _ _ sectors _ </sys/block/nvme0n1/stat; work=$((sectors / 2)); }
kib() {
    cd /sys/class/net/eth0/statistics; read -r bytes <$1_bytes; read -r frames <$1_packets; cd /
    work=$(((bytes - 54 * frames) / 1024))
}
job() {
    exec fio --minimal --max-jobs=1 --thread --name=job --time_based --runtime=1h \
        --exec_prerun='touch /running' "$@" >/dev/null
}
spin() { touch /running; while :; do :; done; }
load() {
    counter=$1; shift
    rm -f /running; "$@" &
    until [ -e /running ]; do sleep 0.1; done
    sleep 0.5; echo under load
    while read -r word && [ -z "$word" ]; do $counter; echo "work: $work so far"; done
    kill -9 $!; wait
}
"#;

/// The arguments of `load`, and the rows that it gives.
struct Load {
    arguments: &'static str,
    exits: Option<&'static str>,
    /// The rows of work a second and of instructions for the work, each with the counter's units in
    /// one of its own.
    work: Option<[(&'static str, f64); 2]>,
}

const LOADS: [Load; 6] = [
    Load {
        arguments: "nothing job --ioengine=cpuio --cpuload=50 --cpuchunks=5000",
        exits: Some("exits, computing and sleeping"),
        work: None,
    },
    Load { arguments: "nothing spin", exits: Some("exits, only computing"), work: None },
    Load {
        arguments: "reads job $DISK --rw=randread --bs=4k",
        exits: Some("exits, reading a passed NVMe"),
        work: Some([
            ("passed NVMe, 4 KiB random reads", 1.0),
            ("passed NVMe, for each 4 KiB read", 1.0),
        ]),
    },
    Load {
        arguments: "kib_read job $DISK --rw=read --bs=1m --iodepth=4",
        exits: None,
        work: Some([
            ("passed NVMe, 1 MiB sequential reads", 1024.0),
            ("passed NVMe, for each MiB read", 1024.0),
        ]),
    },
    Load {
        arguments: "'kib tx' job $TCP --port=1 --rw=write",
        exits: None,
        work: Some([("passed NIC, TCP sent", 1024.0), ("passed NIC, for each KiB sent", 1.0)]),
    },
    Load {
        arguments: "'kib rx' job $TCP --port=2 --rw=read",
        exits: None,
        work: Some([
            ("passed NIC, TCP received", 1024.0),
            ("passed NIC, for each KiB received", 1.0),
        ]),
    },
];

/// The guest's count of work, and the emulator's counts at its answer.
fn ask(machine: &mut Machine) -> (f64, Counters) {
    const ANSWER: &str = " so far";
    let answers = machine.lines().iter().filter(|line| line.contains(ANSWER)).count();
    machine.type_keys("\r");
    let figures = figures(machine, ANSWER, answers + 1);
    let counters = Counters::read();
    (values(&figures, "work").last().unwrap(), counters)
}

fn watch(machine: &mut Machine, load: &Load) -> Vec<Figure> {
    let (mut all, mut exits, mut quiet_seconds) = (Vec::new(), 0.0, 0.0);
    let mut last = ask(machine);
    for _ in 0..WINDOWS {
        let [settled, quiet] = [SETTLING, QUIET].map(|time| {
            thread::sleep(time);
            Counters::read()
        });
        exits += quiet.exits - settled.exits;
        quiet_seconds += quiet.seconds_since(&settled);

        let next = ask(machine);
        if let Some([(rate, rate_unit), (cost, cost_unit)]) = load.work {
            let (work, instructions) = (next.0 - last.0, next.1.instructions - last.1.instructions);
            assert!(work > 0.0, "no work was done for `{rate}`");
            all.push(Figure::new(rate, work / rate_unit / next.1.seconds_since(&last.1)));
            all.push(Figure::new(cost, instructions * cost_unit / work));
        }
        last = next;
    }
    all.extend(load.exits.map(|name| Figure::new(name, exits / quiet_seconds)));
    all
}

pub fn measure(host: Host) -> Vec<Figure> {
    let loads = LOADS.iter().filter(|load| host != Host::Bare || load.work.is_some());
    let script = String::from_iter(loads.clone().map(|load| format!("load {}\n", load.arguments)));
    let job = Job::from_recipe(RECIPE, &[&format!("{TOOLS}{script}")], &["fio"]).options(OPTIONS);
    let qemu = job.on(host, Device::Passed).set("-smp", "2").heavy();
    let mut machine = host.check(Counters::add_to(qemu).boot());
    let mut all = Vec::new();
    for (index, load) in loads.enumerate() {
        figures(&mut machine, "under load", index + 1);
        all.extend(watch(&mut machine, load));
        machine.type_keys("next\r");
    }
    all.retain(|figure| host != Host::Bare || !figure.name.starts_with("exits"));
    all
}
