//! A partition's `size` and `apart_from`.

use hardtack_manifest::trailer::Trailer;
use zerocopy::TryFromBytes;

use crate::support::{TestDir, unpack};

const GUEST: &str = "[guests.a]\nkernel = 'vmlinuz'\ndisks =";

#[test]
fn sizes_are_rounded_up_and_names_become_places() {
    let image = TestDir::new().bake(format!(
        "{GUEST} [{{ partition = 'old' }}, {{ partition = 'left', size = '1025K' }}]
        [guests.b]
        kernel = 'vmlinuz'
        disks = [{{ partition = 'right', size = 'rest', apart_from = 'left' }}]"
    ));
    let trailer = unpack(&image, image.payload().trailer().unwrap());
    let listed = Trailer::try_read_from_bytes(&trailer).unwrap().new_partitions;
    let listed = listed.iter().map(|it| (it.place, it.apart_from, it.takes_rest, it.size.get()));
    assert_eq!(
        Vec::from_iter(listed),
        [([0, 1], [0, 1], false, 2 << 20), ([1, 0], [0, 1], true, 32 << 20)]
    );
}

#[test]
fn what_cannot_be_created_is_refused() {
    let folder = TestDir::new();
    let uuid = "partition = '0FC63DAF-1111-4772-8E79-3D69D8477DE4', size = '1G'";
    for (disk, cause, remedy) in [
        ("serial = 'S1', size = '1G'", "only a `partition`", "remove `size`"),
        (uuid, "named by its UUID", "remove `size`"),
        ("partition = 'p', size = '1G', read_only = true", "read-only", "remove `size`"),
        ("partition = 'p', apart_from = 'q'", "that is created", "add a `size`"),
        ("partition = 'p', size = '1G', apart_from = 'p'", "from itself", "the other"),
        ("partition = 'left', size = '1G', apart_from = 'lift'", "no guest has", "left"),
    ] {
        folder.refuses(format!("{GUEST} [{{ {disk} }}]"), 3, cause, remedy);
    }
    folder.write("root.raw", vec![1; 2 << 20]);
    let disk = "[{ partition = 'p', size = '2M', image = 'root.raw' }]";
    folder.refuses(format!("{GUEST} {disk}"), 3, "need more than that", "\"3M\"");
}
