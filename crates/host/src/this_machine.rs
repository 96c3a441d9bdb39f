//! Which of the appliance's `machines` this is.

use hardtack_manifest::network::{Label, Mac};
use hardtack_manifest::records::{Record, Records};
use hardtack_manifest::trailer::{kind, machine_id};
use hardtack_platform::{Machine, say};

/// The default is a machine that is not listed.
#[derive(Clone, Copy, Default)]
pub(crate) struct ThisMachine<'a> {
    /// Its own record, and those that follow.
    listed: Option<(Record<'a>, Records<'a>)>,
}

impl<'a> ThisMachine<'a> {
    /// Finds `machine`, whose NICs have these `macs`, in the trailer's `records`.
    pub fn find(records: Records<'a>, machine: &Machine, macs: &[Mac]) -> Self {
        if !cfg!(feature = "machines") {
            return Self::default();
        }
        Self::by_ids(records, machine.uuid, &machine.firmware.serial, macs)
    }

    fn by_ids(
        mut records: Records<'a>,
        uuid: Option<[u8; 16]>,
        serial: &str,
        macs: &[Mac],
    ) -> Self {
        let is_it = |(record, _): &(Record, _)| match (record.kind, record.key) {
            (kind::MACHINE, [machine_id::UUID, id @ ..]) => uuid.is_some_and(|own| own == id),
            (kind::MACHINE, [machine_id::SERIAL, id @ ..]) => {
                id.eq_ignore_ascii_case(serial.as_bytes())
            }
            (kind::MACHINE, [machine_id::MAC, id @ ..]) => macs.iter().any(|own| own.0 == id),
            _ => false,
        };
        let all = core::iter::from_fn(|| Some((records.next()?, records)));
        Self { listed: all.filter(is_it).min_by_key(|(record, _)| record.key.first().copied()) }
    }

    /// Empty if it has none.
    pub fn name(self) -> Label {
        self.listed.iter().flat_map(|(record, _)| record.value).copied().collect()
    }

    /// The value of each of its records of this `kind` whose key is `index`.
    pub fn values(self, kind: u8, index: u8) -> impl Iterator<Item = &'a [u8]> {
        let own = self.listed.into_iter().flat_map(|(_, rest)| rest);
        let own = own.take_while(|record| record.kind != kind::MACHINE);
        own.filter(move |it| it.kind == kind && it.key == [index]).map(|record| record.value)
    }

    /// Says which it is, if the trailer's `records` list any.
    pub fn announce(self, mut records: Records) {
        match (self.listed, self.name()) {
            _ if !cfg!(feature = "machines") || records.all(|it| it.kind != kind::MACHINE) => {}
            (None, _) => say(format_args!("machine: not in `machines`, so it has the defaults")),
            (_, name) if name.is_empty() => say(format_args!("machine: in `machines`")),
            (_, name) => say(format_args!("machine: {name}")),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_uuid_counts_before_a_serial_number_and_that_before_a_mac() {
        let machine = |key: &'static [u8], name: &'static str| {
            let own = Record { kind: kind::STRING, key: &[3], value: name.as_bytes() };
            [Record { kind: kind::MACHINE, key, ..own }, own]
        };
        let all =
            [machine(&[2; 7], "mac"), machine(b"\x01SN1", "serial"), machine(&[0; 17], "uuid")];
        let all = Vec::from_iter(all.as_flattened().iter().flat_map(|it| it.bytes().unwrap()));
        let find = |uuid, serial, mac| {
            let found = ThisMachine::by_ids(Records(&all), uuid, serial, &[Mac::HOST, Mac(mac)]);
            assert_eq!(Vec::from_iter(found.values(kind::STRING, 3)).concat(), *found.name());
            found.name().to_string()
        };
        assert_eq!(find(Some([0; 16]), "SN1", [2; 6]), "uuid");
        assert_eq!(find(Some([1; 16]), "sn1", [2; 6]), "serial");
        assert_eq!([find(None, "", [2; 6]), find(None, "SN12", [4; 6])], ["mac", ""]);
    }
}
