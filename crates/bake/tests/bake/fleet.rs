//! `requires`, secrets and `machines`.

use hardtack_manifest::CHUNK;
use hardtack_manifest::records::Records;
use hardtack_manifest::trailer::{Trailer, kind};
use zerocopy::TryFromBytes;

use crate::support::{TestDir, unpack};

/// A record's kind, key and value.
type OwnedRecord = (u8, Vec<u8>, Vec<u8>);

fn trailer(text: &str) -> (Trailer, Vec<OwnedRecord>) {
    let image = TestDir::new().bake(text);
    let bytes = unpack(&image, image.payload().trailer().unwrap());
    let records = Records(bytes.get(CHUNK..).unwrap_or_default());
    let records = records.map(|it| (it.kind, it.key.into(), it.value.into()));
    (*Trailer::try_ref_from_prefix(&bytes).unwrap().0, records.collect())
}

#[test]
fn requires_is_an_after() {
    let text = "guests.a = { kernel = 'vmlinuz', requires = 'c', after = 'b' }
        guests.b.kernel = 'vmlinuz'\nguests.c.kernel = 'vmlinuz'";
    assert_eq!(trailer(text).0.requires[..2], [0b100, 0]);
    let folder = TestDir::new();
    assert_eq!(folder.bake(text).payload().guests().next().unwrap().supervision.after, 0b110);
    folder.refuses(format!("{text}\nguests.c.requires = 'a'"), 4, "in a circle", "remove one");
}

#[test]
fn a_guest_is_listed_with_only_the_secrets_that_it_names() {
    let (trailer, records) = trailer(
        "guests.a.kernel = 'vmlinuz'
        guests.b = { kernel = 'vmlinuz', credentials.pw = { generate = 'db' } }",
    );
    let start = b"io.systemd.credential.binary:pw=";
    assert!(trailer.has_state() && records.len() == 2);
    assert_eq!(records[0], (kind::SECRET, b"\x01\x03db".into(), start.into()));
    assert_eq!((records[1].0, &records[1].1[..]), (kind::STRINGS, &[1][..]));
}

#[test]
fn a_machine_is_known_by_any_of_three_ids() {
    let (_, records) = trailer(
        "guests.a = { kernel = 'vmlinuz', net = true }
        machines.52-54-00-12-34-5A.name = 'one'
        machines.00112233-4455-6677-8899-aabbccddeeff = {}
        machines.cz1-23 = {}",
    );
    let uuid = [&[0][..], &0x33221100_5544_7766_8899_aabbccddeeff_u128.to_be_bytes()].concat();
    let ids = Vec::from_iter(records.iter().map(|it| &it.1[..]));
    assert_eq!(ids, [&[2, 0x52, 0x54, 0, 0x12, 0x34, 0x5a][..], &uuid, b"\x01CZ1-23"]);
}

#[test]
fn mistakes_are_named() {
    let folder = TestDir::new();
    for (keys, cause, remedy) in [
        ("credentials.a = { generate = 'a/b' }", "a secret cannot be named", "ASCII"),
        ("credentials.a = { generate = 'a', secret = 'b' }", "both", "keep one"),
        (
            "credentials.a.generate = 'a'\ndisks = { partition = 'hardtack-state' }",
            "host's own",
            "label",
        ),
        ("[machines.'52:54:00:12:34']", "names no machine", "a MAC such as"),
        ("[machines.00112233-4455-6677-8899-aabbccddeef]", "names no machine", "UUID"),
        ("[machines.abc]\n[machines.ABC]", "listed twice", "merge"),
        ("[machines.a]\nnetworks.defualt.address = 'dhcp'", "no network", "default"),
        ("net = true\n[machines.a]\nnetworks.default.gateway = '192.0.2.1'", "static", "add one"),
        ("[machines.a]\nguests.nobody.env.A = 1", "no guest `nobody`", ""),
    ] {
        folder.refuses_keys(keys, cause, remedy);
    }
}
