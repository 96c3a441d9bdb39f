//! TCP and disks, by fio in the guests.

use crate::figure::{DONE, Figure, figures};
use crate::host::Host;
use crate::linux::{Device, Job};

/// `measure NAME FIELD UNIT OPTION...` prints one field of fio's terse output. It tries again while
/// the other end does not listen yet.
const TOOLS: &str = r#"/etc/rc
READ_KIB=7 READS=8 WRITTEN_KIB=48 WRITES=49
ROUNDS='1 2 3'
TCP='--ioengine=net --protocol=tcp --size=1t'
run() { fio --minimal --max-jobs=1 --thread --name=job "$@" >/tmp/out 2>&1; }
measure() {
    name=$1 field=$2 unit=$3; shift 3
    until run --time_based --ramp_time=500ms --runtime=2 "$@"; do sleep 0.2; done
    echo "$name: $(grep '^3;' /tmp/out | cut -d ';' -f $field) $unit"
}
address() { killall -q udhcpc; ip address flush dev eth0; ip address add $1/24 dev eth0; }
"#;

const CLIENT: &str = "address 10.0.2.20
for round in $ROUNDS; do
    measure 'TCP between guests' $WRITTEN_KIB KiB/s $TCP --hostname=10.0.2.21 --port=1 --rw=write --bs=128k
    measure 'TCP round trips between guests' $WRITES trips/s $TCP --hostname=10.0.2.21 --port=2 \
        --rw=write --bs=64 --pingpong=1 --nodelay=1
done";

const SERVER: &str = "address 10.0.2.21
for round in $ROUNDS; do
    run $TCP --listen --port=1 --rw=read --bs=128k
    run $TCP --listen --port=2 --rw=read --bs=64 --pingpong=1 --nodelay=1
done
exec sleep 1d";

/// fio reports much less than it reads from this peer, so the kernel counts what is received.
const UPLINK: &str = r#"address 10.0.2.20
for round in $ROUNDS; do
    measure 'TCP to the uplink' $WRITTEN_KIB KiB/s $TCP --hostname=10.0.2.100 --port=1 --rw=write --bs=128k
done
cd /sys/class/net/eth0/statistics
sample() {
    read -r bytes <rx_bytes; read -r frames <rx_packets; read -r time _ </proc/uptime
    kib=$(((bytes - 54 * frames) / 1024)) centiseconds=${time/./}
}
sample; idle=$kib
run $TCP --hostname=10.0.2.100 --port=2 --rw=read --bs=128k &
until [ $kib -gt $((idle + 1024)) ]; do sleep 0.5; sample; done
for round in $ROUNDS; do
    first=$kib start=$centiseconds; sleep 2; sample
    echo "TCP from the uplink: $(((kib - first) * 100 / (centiseconds - start))) KiB/s"
done"#;

const DISK: &str = r#"DISK="--filename=$(ls /dev/vda /dev/nvme0n1 2>/dev/null) --ioengine=libaio --direct=1"
for round in $ROUNDS; do
    measure 'NVMe, 4 KiB random reads, 1 at a time' $READS reads/s $DISK --rw=randread --bs=4k
    measure 'NVMe, 4 KiB random reads, 32 at a time' $READS reads/s $DISK --rw=randread --bs=4k --iodepth=32
    measure 'NVMe, 1 MiB sequential reads' $READ_KIB KiB/s $DISK --rw=read --bs=1m --iodepth=4
    measure 'NVMe, 1 MiB sequential writes' $WRITTEN_KIB KiB/s $DISK --rw=write --bs=1m --iodepth=4
done"#;

fn measure(host: Host, scripts: &[&str], device: Device) -> Vec<Figure> {
    let scripts = Vec::from_iter(scripts.iter().map(|script| format!("{TOOLS}{script}")));
    let job = Job::new(&Vec::from_iter(scripts.iter().map(String::as_str)), &["fio"]);
    figures(&mut host.check(job.on(host, device).boot()), DONE, 1)
}

pub fn link(host: Host) -> Vec<Figure> {
    measure(host, &[CLIENT, SERVER], Device::Link)
}

pub fn uplink(host: Host) -> Vec<Figure> {
    measure(host, &[UPLINK], Device::Uplink)
}

pub fn disk(host: Host) -> Vec<Figure> {
    measure(host, &[DISK], Device::Disk)
}
