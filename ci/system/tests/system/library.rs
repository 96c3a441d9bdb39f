//! The example under images/library, built as its documentation says.

use hardtack_bake::{Appliance, Image};
use hardtack_system_tests::{Qemu, checkout, commands_of, folder, sh};
use object::{Object, ObjectSymbol};

use crate::binary;

/// Part of the name of a function that is compiled once for each kind of virtio device.
const VIRTIO_KIND: &str =
    "VirtioFunction$LT$B$GT$$u20$as$u20$hardtack_vmm..machine..device..BusDevice$GT$4poll";
const LEFT_OUT: [&str; 3] = ["hardtack_net", "hardtack_storage", "hardtack_drivers"];

#[test]
fn a_host_of_ones_own_has_its_devices_and_hypercalls_and_nothing_unused() {
    let commands = commands_of("docs/library.md", "images/library");
    let (build, _run) = commands.trim_end().rsplit_once('\n').unwrap();
    sh(&format!(
        "unset HARDTACK_FULL_HOST; cd '{}'\n{build}\nmv images/library/appliance.img '{}'",
        checkout().display(),
        folder().display()
    ));
    let image = folder().join("appliance.img");
    assert_eq!(Image::read(&image).unwrap().features().unwrap(), ["svm", "vmx"]);
    let appliance =
        Appliance::load(&checkout().join("images/library/appliance.toml"), &[]).unwrap();
    let host = appliance.host().build_for(&appliance).unwrap();
    let elf = object::File::parse(host.elf()).unwrap();
    let count = |part| elf.symbols().filter(|symbol| symbol.name().unwrap().contains(part)).count();
    assert_eq!(count(VIRTIO_KIND), 2, "kinds of virtio device: entropy, and its own");
    assert_eq!(LEFT_OUT.map(count), [0; 3]);
    let (_, whole_host) = binary::host();
    for name in LEFT_OUT {
        binary::find(&whole_host, &[name]);
    }

    let mut machine = Qemu::new(&["open", "closed"]).file("-kernel", &image).boot();
    let closed = &mut machine.guest("closed");
    assert_eq!(
        closed.run("example hypercalls"),
        "sum by vmcall: -1\nsum by vmmcall: -1\nprivilege: -1\nunknown number: -1\n\
         doorbell: -1, hello from the guest"
    );
    let absent = closed.run("example tally | tail -n 1; devmem 0xf0000000; test ! -e /dev/vda");
    assert_eq!(absent, "sum: 255, then 255\n0xFFFFFFFF");

    let open = &mut machine.guest("open");
    assert_eq!(
        open.run("example hypercalls"),
        "sum by vmcall: 10\nsum by vmmcall: 1099511627781\nprivilege: 3\nunknown number: -1000\n\
         doorbell: 0, HELLO FROM THE GUEST"
    );
    let tally = open.run("example tally");
    assert_eq!(tally, "added 99, interrupt: 0\nadded 2, interrupt: 1\nsum: 101, then 0");
    let tally = "devmem 0xf0000000 64 0x100000040; devmem 0xf0000000 8 2; devmem 0xf0000000 64";
    assert_eq!(open.run(tally), "0x0000000100000042");
    let sector = "echo $(dd if=/dev/vda skip=2000000001 count=1 2>/dev/null | od -An -N8 -tu4)";
    assert_eq!(open.run(sector), "2000000001 0");
    open.run("! dd if=/dev/zero of=/dev/vda bs=4096 count=1 conv=fsync");

    open.send("devmem 0xf0000000 32 7; reboot -f");
    machine.expect("hardtack: open restarted");
    assert_eq!(machine.guest("open").run("devmem 0xf0000000"), "0x00000000");
}
