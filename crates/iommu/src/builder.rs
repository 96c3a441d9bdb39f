//! Writes DMAR and IVRS tables and PCI hierarchies, for tests.

use crate::topology::{Address, Function, Kind};

/// A requester ID from `bus:device.function`.
pub fn id(text: &str) -> u16 {
    let parts =
        Vec::from_iter(text.split([':', '.']).map(|it| u16::from_str_radix(it, 16).unwrap()));
    parts[0] << 8 | parts[1] << 3 | parts[2]
}

pub fn at(text: &str) -> Address {
    Address { segment: 0, number: id(text) }
}

pub fn device(address: &str) -> Function {
    Function {
        address: at(address),
        id: (0x1234, 0x5678),
        revision: 0,
        class: [2, 0],
        kind: Kind::Endpoint,
        buses: 0..=0,
        has_acs: false,
        pages: heapless::Vec::new(),
    }
}

pub fn bridge(address: &str, kind: Kind, buses: core::ops::RangeInclusive<u8>) -> Function {
    Function { class: [6, 4], kind, buses, ..device(address) }
}

fn table(head: &[u8], records: &[Vec<u8>]) -> Vec<u8> {
    let mut bytes = [&[0; 36], head].concat();
    bytes.resize(48, 0);
    [bytes, records.concat()].concat()
}

fn record(kind: [u8; 2], body: &[&[u8]]) -> Vec<u8> {
    let body = body.concat();
    [&kind[..], &u16::try_from(body.len() + 4).unwrap().to_le_bytes(), &body].concat()
}

pub mod dmar {
    use super::{id, record, table};

    pub const ENDPOINT: u8 = 1;
    pub const BRIDGE: u8 = 2;
    pub const IO_APIC: u8 = 3;
    pub const HPET: u8 = 4;

    pub fn dmar(flags: u8, records: &[Vec<u8>]) -> Vec<u8> {
        table(&[38, flags], records)
    }

    /// `path` is an address, then `/device.function` for each step down.
    pub fn scope(kind: u8, number: u8, path: &str) -> Vec<u8> {
        let mut bytes = vec![kind, 0, 0, 0, number, id(&path[..7]).to_be_bytes()[0]];
        for step in path[3..].split('/') {
            let [_, slot] = id(&format!("0:{step}")).to_be_bytes();
            bytes.extend([slot >> 3, slot & 7]);
        }
        bytes[1] = bytes.len().try_into().unwrap();
        bytes
    }

    pub fn scopes(kind: u8, paths: &[&str]) -> Vec<u8> {
        paths.iter().flat_map(|path| scope(kind, 0, path)).collect()
    }

    pub fn drhd(address: u64, includes_all: bool, scopes: &[Vec<u8>]) -> Vec<u8> {
        record([0, 0], &[&[includes_all.into(), 0, 0, 0], &address.to_le_bytes(), &scopes.concat()])
    }

    pub fn rmrr(first: u64, last: u64, paths: &[&str]) -> Vec<u8> {
        let scopes = scopes(ENDPOINT, paths);
        record([1, 0], &[&[0; 4], &first.to_le_bytes(), &last.to_le_bytes(), &scopes])
    }

    /// A record of no concern: which root ports allow devices to cache translations.
    pub fn atsr(paths: &[&str]) -> Vec<u8> {
        record([2, 0], &[&[0; 4], &scopes(BRIDGE, paths)])
    }
}

pub mod ivrs {
    use super::{id, record, table};

    pub fn ivrs(info: u32, records: &[Vec<u8>]) -> Vec<u8> {
        table(&info.to_le_bytes(), records)
    }

    pub fn ivhd(
        [kind, flags]: [u8; 2],
        address: u64,
        features: u64,
        entries: &[Vec<u8>],
    ) -> Vec<u8> {
        let copy = [features.to_le_bytes(), [0; 8]].concat();
        let copy = if kind == 0x10 { &[][..] } else { &copy };
        let own = [2, 0, 0x40, 0];
        record([kind, flags], &[&own, &address.to_le_bytes(), &[0; 8], copy, &entries.concat()])
    }

    pub fn ivmd([kind, flags]: [u8; 2], ids: [&str; 2], start: u64, bytes: u64) -> Vec<u8> {
        let [first, last] = ids.map(|it| id(it).to_le_bytes());
        record([kind, flags], &[&first, &last, &[0; 8], &start.to_le_bytes(), &bytes.to_le_bytes()])
    }

    fn entry(kind: u8, address: &str, settings: u8) -> Vec<u8> {
        [&[kind][..], &id(address).to_le_bytes(), &[settings]].concat()
    }

    pub fn select(address: &str, settings: u8) -> Vec<u8> {
        entry(2, address, settings)
    }

    pub fn range(first: &str, last: &str) -> Vec<u8> {
        [entry(3, first, 0), entry(4, last, 0)].concat()
    }

    pub fn alias_range(first: &str, last: &str, alias: &str) -> Vec<u8> {
        [entry(0x43, first, 0), entry(0, alias, 0), entry(4, last, 0)].concat()
    }

    pub fn padding() -> Vec<u8> {
        vec![0; 4]
    }

    pub fn io_apic(number: u8, address: &str, settings: u8) -> Vec<u8> {
        [entry(0x48, "0:0.0", settings), entry(number, address, 1)].concat()
    }

    pub fn hpet(address: &str) -> Vec<u8> {
        [entry(0x48, "0:0.0", 0), entry(0, address, 2)].concat()
    }

    pub fn acpi_device(address: &str, settings: u8, hid: &[u8; 8], uid: &str) -> Vec<u8> {
        let uid = [&[2, uid.len().try_into().unwrap()], uid.as_bytes()].concat();
        [entry(0xf0, address, settings), hid.into(), vec![0; 8], uid].concat()
    }
}
