//! The same Linux guests on Hardtack, on KVM and on the bare machine.

use std::fmt::Write;
use std::fs;

use hardtack_system_tests::{Appliance, BUSYBOX, Qemu, folder, pack_programs, products, sh};

use crate::figure::DONE;
use crate::host::Host;
use crate::kvm::{self, KvmHost};

pub const NAMES: [&str; 16] =
    ["a", "b", "c", "d", "e", "f", "g", "h", "i", "j", "k", "l", "m", "n", "o", "p"];
pub const GUEST_MIB: u64 = 384;
pub const MACHINE_MIB: u64 = 1536;

/// At 10.0.2.100, port 1 discards what it receives and port 2 sends zeros endlessly.
const LAN: &str = "user,id=lan,restrict=on,guestfwd=tcp:10.0.2.100:1-cmd:dd of=/dev/null bs=1M,\
                   guestfwd=tcp:10.0.2.100:2-cmd:cat /dev/zero";

const NULL_DISK: &str = "null-co,node-name=disk,size=1073741824,read-zeroes=on";

/// Makes a bridge of the machine's NIC, if it has one. `join` adds another.
pub const BRIDGE: &str = "ip link add br0 type bridge; ip link set br0 up
join() { ip link set $1 master br0; ip link set $1 up; }
[ ! -e /sys/class/net/eth0 ] || join eth0
";

/// Lets each of QEMU's threads but the vCPUs run on any CPU.
pub const FREE_THREADS: &str = "for pid in $(pidof qemu-system-x86_64); do
    for task in /proc/$pid/task/*; do grep -q KVM $task/comm || taskset -p ff ${task##*/} >/dev/null; done
done";

/// After a line is typed, prints how much of its guests' RAM is resident, and what is free.
pub const KVM_MEMORY: &str = r#"read -r _
cat /proc/[0-9]*/smaps | awk -v ram=$((GUEST_MIB * 1024)) '
    /^Size:/ { size = $2 } /^Rss:/ && size == ram { sum += $2 } END { print "Guests:", sum, "kB" }'
grep -E '^(MemFree|Cached|Mapped):' /proc/meminfo | tr -s ' '
"#;

/// Gives the machine's NVMe drive and NIC to VFIO.
const VFIO: &str = "for slot in 0a 0b; do
    cd /sys/bus/pci/devices/0000:00:$slot.0
    [ ! -e driver ] || echo 0000:00:$slot.0 >driver/unbind
    echo vfio-pci >driver_override; echo 0000:00:$slot.0 >/sys/bus/pci/drivers_probe
done
";

/// What the guests have besides a console. Guest N may have the address 10.0.2.2N.
#[derive(Clone, Copy, PartialEq)]
pub enum Device {
    None,
    /// A NIC each, on one network.
    Link,
    /// The same, bridged to the machine's NIC.
    Uplink,
    /// The machine's NVMe disk, which stores nothing.
    Disk,
    /// That disk and an Intel NIC themselves, behind an IOMMU.
    Passed,
}

/// A BusyBox guest for each script, which is its init. Only the first one's console is read.
pub struct Job {
    guests: usize,
    options: &'static str,
}

impl Job {
    pub fn new(scripts: &[&str], programs: &[&str]) -> Self {
        Self::from_recipe(BUSYBOX, scripts, programs)
    }

    /// Leaves `kernel` and `initrd` in the test's folder.
    pub fn from_recipe(recipe: &str, scripts: &[&str], programs: &[&str]) -> Self {
        sh("rm -rf root; mkdir root");
        for (index, script) in scripts.iter().enumerate() {
            let script = format!("#!/bin/sh\n{script}\necho {DONE}\nexec /bin/busybox sleep 1d\n");
            fs::write(folder().join(format!("root/job{index}")), script).unwrap();
        }
        sh("chmod +x root/job*");
        let (busybox, programs) = (products(recipe), pack_programs(programs));
        let (busybox, programs) = (busybox.display(), programs.display());
        sh(&format!("cp '{busybox}/kernel' .; cat '{busybox}/initrd' '{programs}' >initrd"));
        Self { guests: scripts.len(), options: "" }
    }

    /// Gives the guests' kernel more options, on every host.
    pub fn options(self, options: &'static str) -> Self {
        Self { options, ..self }
    }

    pub fn cmdline(&self, index: usize) -> String {
        format!("console=ttyS0 quiet rdinit=/job{index} {}", self.options)
    }

    /// Adds the guest of script number `index`.
    pub fn and_guest(&self, appliance: Appliance, index: usize, host: Host) -> Appliance {
        (host.configure(appliance.and_guest(NAMES[index]).unset("source")))
            .set("kernel", "'kernel'")
            .set("initrd", "'initrd'")
            .set("cmdline", &format!("'{}'", self.cmdline(index)))
            .set("memory", &format!("'{GUEST_MIB}M'"))
    }

    /// A machine with a CPU for each guest, and one more for the host if there is one.
    pub fn on(&self, host: Host, device: Device) -> Qemu {
        let qemu = match host {
            Host::Direct | Host::Default => self.appliance(host, device).qemu(),
            Host::Kvm | Host::KvmPm => {
                self.kvm_host(host, device).qemu().set("-smp", &(self.guests + 1).to_string())
            }
            Host::Bare => Qemu::new(&[])
                .file("-kernel", &folder().join("kernel"))
                .file("-initrd", &folder().join("initrd"))
                .set("-append", &self.cmdline(0)),
        };
        let mib = if host == Host::Bare { GUEST_MIB } else { MACHINE_MIB };
        let qemu = qemu.set("-machine", "q35").set("-m", &mib.to_string());
        match device {
            Device::None | Device::Link => qemu,
            Device::Uplink => qemu
                .also("-netdev", LAN)
                .also("-device", "virtio-net-pci,disable-legacy=on,netdev=lan,romfile="),
            Device::Disk => {
                qemu.also("-blockdev", NULL_DISK).also("-device", "nvme,drive=disk,serial=bench")
            }
            Device::Passed => qemu
                .also("-device", "intel-iommu,intremap=on,eim=on")
                .also("-blockdev", NULL_DISK)
                .also("-device", "nvme,drive=disk,serial=bench,addr=0a.0")
                .also("-netdev", LAN)
                .also("-device", "igb,netdev=lan,romfile=,addr=0b.0"),
        }
    }

    fn appliance(&self, host: Host, device: Device) -> Appliance {
        let appliance = match device {
            Device::None | Device::Disk | Device::Passed => Appliance::default(),
            Device::Link => Appliance::default()
                .network("default", "uplink = 'none'\nsubnet = '10.0.2.0/24'\ndhcp = false"),
            Device::Uplink => Appliance::default().network("default", "uplink = 'bridge'"),
        };
        (0..self.guests).fold(appliance, |appliance, index| {
            let guest = self.and_guest(appliance, index, host);
            match device {
                Device::None => guest,
                Device::Link | Device::Uplink => {
                    guest.set("net", &format!("[{{ address = '10.0.2.2{index}' }}]"))
                }
                Device::Disk => guest.set("disks", "[{ serial = 'bench' }]"),
                Device::Passed => guest.set("pci", "['00:0a.0', '00:0b.0']"),
            }
        })
    }

    /// Each vCPU has a CPU to itself, and never CPU 0. QEMU's other threads, vhost's among them,
    /// run wherever Linux likes.
    fn kvm_host(&self, host: Host, device: Device) -> KvmHost {
        let (modules, mut script) = match device {
            Device::None | Device::Disk => ("", String::new()),
            Device::Link | Device::Uplink => {
                ("virtio_pci virtio_net bridge vhost_net", String::from(BRIDGE))
            }
            Device::Passed => ("vfio_iommu_type1 vfio_pci", String::from(VFIO)),
        };
        for index in 0..self.guests {
            let devices = match device {
                Device::None => String::new(),
                Device::Link | Device::Uplink => format!(
                    "-netdev tap,id=net,ifname=tap{index},vhost=on,script=no,downscript=no \
                     -device virtio-net-pci,disable-legacy=on,netdev=net,romfile=,mac=02:00:00:00:00:0{index}"
                ),
                Device::Disk => {
                    "-drive file=/dev/nvme0n1,format=raw,if=virtio,cache=none,aio=native".into()
                }
                Device::Passed => {
                    "-device vfio-pci,host=00:0a.0 -device vfio-pci,host=00:0b.0".into()
                }
            };
            let serial = match (index, device) {
                (0, Device::Passed) => "/dev/ttyS0",
                (0, _) => "file:/dev/ttyS0",
                _ => "null",
            };
            let (qemu, cmdline) = (kvm::qemu(host), self.cmdline(index));
            writeln!(
                script,
                "taskset -c {} {qemu} -daemonize -serial {serial} \
                     -m {GUEST_MIB} -kernel /kernel -initrd /initrd -append '{cmdline}' {devices}
                [ ! -e /sys/class/net/tap{index} ] || join tap{index}",
                index + 1
            )
            .unwrap();
        }
        writeln!(script, "{FREE_THREADS}").unwrap();
        // What is typed goes to a guest with passed devices, and otherwise to this script.
        if device != Device::Passed {
            writeln!(script, "GUEST_MIB={GUEST_MIB}; {KVM_MEMORY}echo memory is counted").unwrap();
        }
        KvmHost::new("kernel initrd", modules, &script)
    }
}
