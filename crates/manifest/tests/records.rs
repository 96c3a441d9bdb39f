//! Lists of records, whatever their bytes.

use hardtack_harness::{Input, check};
use hardtack_manifest::records::{Record, Records, append};

/// What is read encodes to the bytes that it came from, and appending keeps it.
pub(crate) fn harness(input: &mut Input) {
    let mut list = vec![0; input.below(64)];
    for _ in 0..input.below(5) {
        let (key, value) = (input.bytes(8), input.bytes(24));
        let (record, before) =
            (Record { kind: input.u8().max(1), key: &key, value: &value }, list.clone());
        let added = append(&mut list, record).map(|()| record);
        assert!(Records(&list).eq(Records(&before).chain(added)));
        input.reach("full", added.is_none());
    }
    input.mangle(&mut list);
    let mut encoded = Vec::new();
    for record in Records(&list) {
        encoded.extend(record.bytes().unwrap());
    }
    assert!(list.starts_with(&encoded));
    input.reach("two", Records(&list).count() > 1);
}

#[test]
fn no_list_is_misread() {
    check(harness, 1000, &["full", "two"]);
}
