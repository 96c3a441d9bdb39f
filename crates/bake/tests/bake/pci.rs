//! A guest's `pci`.

use hardtack_manifest::trailer::Trailer;
use zerocopy::TryFromBytes;

use crate::support::{TestDir, unpack};

#[test]
fn functions_are_named_as_lspci_names_them() {
    let folder = TestDir::new();
    assert_eq!(
        folder.bake("guests.a = { kernel = 'vmlinuz', pci = [] }").payload().trailer(),
        None
    );
    let image = folder.bake(
        "[guests.a]\nkernel = 'vmlinuz'\npci = '0000:01:00.0'
        [guests.b]\nkernel = 'vmlinuz'\npci_isolation = 'unchecked'
        pci = ['8086:125C', ' 8086:125c', '0001:A0:1f.7', '52-54-00-12-34-56']",
    );
    let trailer =
        Trailer::try_read_from_bytes(&unpack(&image, image.payload().trailer().unwrap())).unwrap();
    let items =
        Vec::from_iter(trailer.pci.iter().map(|it| format!("{} {}", it.guest, it.selector)));
    assert_eq!(
        items,
        ["0 01:00.0", "1 8086:125c", "1 8086:125c", "1 0001:a0:1f.7", "1 52:54:00:12:34:56"]
    );
    assert_eq!(trailer.unchecked_isolation, 0b10);
}

#[test]
fn what_can_have_no_owner_or_two_is_refused() {
    let folder = TestDir::new();
    folder.sh("truncate -s 1M disk");
    let nine_disks = format!("pci = '01:00.0'\ndisks = {:?}", ["disk"; 9]);
    for (keys, line, cause, remedy) in [
        ("pci = '01:00'", 3, "names no PCI function", "lspci -nn"),
        ("pci = '01:20.0'", 3, "names no PCI function", "lspci -nn"),
        ("pci = ['01:00.0', '0000:01:00.0']", 3, "a has 01:00.0 already", "once"),
        (
            "pci = '01:00.0'\nnet = true\n[networks.default]\nnic = '01:00.0'",
            3,
            "NIC of the network default",
            "`nic`",
        ),
        ("pci = '52:54:00:12:34:56'\n[host]\ndrivers = ['nvme']", 5, "by its MAC", "intel"),
        (&nine_disks, 4, "can have 8 disks", "remove"),
    ] {
        folder.refuses(format!("[guests.a]\nkernel = 'vmlinuz'\n{keys}"), line, cause, remedy);
    }
}
