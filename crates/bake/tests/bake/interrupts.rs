//! A guest's `interrupts`.

use hardtack_manifest::trailer::Trailer;
use zerocopy::TryFromBytes;

use crate::support::{TestDir, unpack};

#[test]
fn only_direct_interrupts_are_recorded() {
    let folder = TestDir::new();
    let virtual_one = "guests.a = { kernel = 'vmlinuz', interrupts = 'virtual' }";
    assert_eq!(folder.bake(virtual_one).payload().trailer(), None);
    let image = folder
        .bake(format!("{virtual_one}\nguests.b = {{ kernel = 'vmlinuz', interrupts = 'direct' }}"));
    let trailer = unpack(&image, image.payload().trailer().unwrap());
    assert_eq!(Trailer::try_read_from_bytes(&trailer).unwrap().direct_interrupts, 0b10);
}

#[test]
fn shared_cores_and_other_words_are_refused() {
    let (folder, guest) = (TestDir::new(), "[guests.a]\nkernel = 'vmlinuz'\ninterrupts =");
    folder.refuses(
        format!("{guest} 'direct'\n[host]\ncores = 'shared'"),
        3,
        "cores of the guest's own",
        "own",
    );
    folder.refuses(format!("{guest} 'posted'"), 3, "posted", "direct");
}
