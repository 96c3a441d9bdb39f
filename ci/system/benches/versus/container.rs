//! nginx's container on Hardtack, and the same files on KVM with QEMU's microvm.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::time::Instant;

use hardtack_bake::Image;
use hardtack_manifest::{CHUNK, Error, Extent};
use hardtack_system_tests::{Appliance, Machine, Qemu, folder, products, sh, until};

use crate::figure::Figure;
use crate::footprint::{BOOTS, kvm_memory, memory_line};
use crate::host::Host;
use crate::kvm::KvmHost;
use crate::linux::{BRIDGE, FREE_THREADS, KVM_MEMORY, MACHINE_MIB};

const GUEST_MIB: u64 = 128;
const CONFIG: &str = "events {} http { server { return 200; } }";

pub fn first_answer(host: Host) -> Vec<Figure> {
    let layout = products("ci/system/guests/images.toml").join("layout");
    let ours = Appliance::default()
        .network("default", "uplink = 'bridge'")
        .and_container("web", &format!("oci:{}:nginx", layout.display()))
        .set("memory", &format!("'{GUEST_MIB}M'"))
        .set("files", &format!("{{ '/etc/nginx/nginx.conf' = {{ text = '{CONFIG}' }} }}"))
        .qemu();
    if host == Host::Kvm {
        return measure(on_kvm(&folder().join("appliance.img")), |machine| kvm_memory(machine)[0]);
    }
    measure(ours, |mut machine| {
        let [all, _, _, unused] = memory_line(&mut machine);
        all - unused
    })
}

/// The kernel, initrd and root of the guest in `image`, with its NIC on a bridge.
fn on_kvm(image: &Path) -> Qemu {
    let image = Image::read(image).unwrap();
    let guest = image.payload().guest(0).unwrap();
    let unpack = |name: &str, extent: Extent| {
        let (section, file) =
            (image.payload().section(extent).unwrap(), File::create(folder().join(name)).unwrap());
        file.set_len(section.len()).unwrap();
        let write = |at, bytes: &[u8]| {
            file.write_all_at(bytes, at).unwrap();
            Ok::<(), Error>(())
        };
        section.unpack(&mut [0; CHUNK], write).unwrap();
    };
    unpack("initrd", guest.segments.last().unwrap().section);
    unpack("erofs", guest.disks[0].section);
    let stock = products("images/guests/container.toml");
    sh(&format!("cp '{}/kernel' /usr/share/seabios/bios-microvm.bin .", stock.display()));

    let script = format!(
        "{BRIDGE}
        taskset -c 1 qemu-system-x86_64 -L /firmware -bios /bios-microvm.bin -accel kvm -cpu host \
            -machine microvm,rtc=on -nodefaults -display none -daemonize -serial file:/dev/ttyS0 \
            -name guest,debug-threads=on -m {GUEST_MIB} -kernel /kernel -initrd /initrd -append '{}' \
            -global virtio-mmio.force-legacy=false -device virtio-rng-device \
            -drive id=root,if=none,file=/erofs,format=raw,readonly=on -device virtio-blk-device,drive=root \
            -netdev tap,id=net,ifname=tap0,vhost=on,script=no,downscript=no -device virtio-net-device,netdev=net,mac=02:00:00:00:00:01
        join tap0
        {FREE_THREADS}
        GUEST_MIB={GUEST_MIB}; {KVM_MEMORY}echo memory is counted",
        image.boot_info()[0].cmdline
    );
    let files = "kernel initrd erofs bios-microvm.bin";
    KvmHost::new(files, "virtio_pci virtio_net bridge vhost_net", &script).qemu().set("-smp", "2")
}

/// The time of each boot, and the RAM in use after it.
fn measure(qemu: Qemu, memory: impl Fn(Machine) -> f64) -> Vec<Figure> {
    let qemu = (qemu.set("-machine", "q35").set("-m", &MACHINE_MIB.to_string()))
        .also("-netdev", "user,id=lan,restrict=on,hostfwd=tcp:127.0.0.1:0-:80")
        .also("-device", "virtio-net-pci,disable-legacy=on,netdev=lan,romfile=");
    let run = |_| {
        let (start, mut machine) = (Instant::now(), qemu.clone().boot());
        until("the monitor", || machine.has_monitor());
        let url = format!("http://127.0.0.1:{}/", machine.forwarded_port(80));
        // A connection that comes too early waits for seconds before it is tried again.
        sh(&format!(
            "timeout 300 sh -c 'until curl --noproxy \\* -fs --connect-timeout 1 -m 1 {url}; do sleep 0.1; done'"
        ));
        let millis = start.elapsed().as_secs_f64() * 1e3;
        [
            Figure::new("power-on to a container's first HTTP answer", millis),
            Figure::new("all RAM in use, with that container in 128M", memory(machine)),
        ]
    };
    (0..BOOTS).flat_map(run).collect()
}
