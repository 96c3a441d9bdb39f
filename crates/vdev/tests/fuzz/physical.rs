//! A real PCI function that records what is done to it.

use std::sync::{Mutex, MutexGuard};

use hardtack_types::{Width, low32};
use hardtack_vdev::passthrough::{Bar, Physical};

pub struct State {
    pub config: [u8; 4096],
    /// Each write of configuration space: its register, length and value.
    pub writes: Vec<(u16, u16, u32)>,
    /// Each write in a BAR: the BAR, offset, length and value.
    pub stores: Vec<(usize, u64, u64, u64)>,
    /// What else was done, in order.
    pub events: Vec<&'static str>,
}

pub struct Model {
    pub bars: [Option<Bar>; 6],
    pub is_alone_on_its_bus: bool,
    state: Mutex<State>,
}

/// The offsets of an I210's capabilities.
pub const PM: u16 = 0x40;
pub const MSI: u16 = 0x50;
pub const MSIX: u16 = 0x70;
pub const EXPRESS: u16 = 0xa0;
/// Its MSI-X table has five entries, at the start of this BAR.
pub const TABLE_BAR: usize = 3;

impl Model {
    pub fn new(dwords: &[(u16, u32)], bars: [Option<Bar>; 6]) -> Self {
        let state = State { config: [0; _], writes: vec![], stores: vec![], events: vec![] };
        let this = Self { bars, is_alone_on_its_bus: false, state: Mutex::new(state) };
        dwords.iter().for_each(|&(at, value)| this.set(at, value));
        this
    }

    /// Laid out as Intel's I210 is: its extended capabilities are AER, a serial number and TPH.
    pub fn i210() -> Self {
        let dwords = [
            (0x00, 0x1533_8086),
            (0x04, 0x0018_0407),
            (0x08, 0x0200_0003),
            (0x0c, 0x0080_0010),
            (0x30, 0xf700_0000),
            (0x34, 0x40),
            (0x3c, 0x010b),
            (PM, 0xc823_5001),
            (PM + 4, 0x2008),
            (MSI, 0x0180_7005),
            (MSIX, 0x0004_a011),
            (MSIX + 4, 3),
            (MSIX + 8, 0x2003),
            (EXPRESS, 0x0002_0010),
            (EXPRESS + 4, 0x1000_8cc2),
            (EXPRESS + 8, 0x2030),
            (0x100, 0x1402_0001),
            (0x140, 0x1a01_0003),
            (0x1a0, 0x0001_0017),
        ];
        let bar = |size, flags| Some(Bar { size, flags });
        Self::new(&dwords, [bar(1 << 20, 0), None, bar(32, 1), bar(0x4000, 0), None, None])
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    pub fn set(&self, at: u16, value: u32) {
        self.state().config[at.into()..][..4].copy_from_slice(&value.to_le_bytes());
    }
}

impl Physical for Model {
    fn bars(&self) -> [Option<Bar>; 6] {
        self.bars
    }

    fn read_config(&self, register: u16) -> u32 {
        assert!(register.is_multiple_of(4));
        u32::from_le_bytes(*self.state().config[register.into()..].first_chunk().unwrap())
    }

    fn write_config(&self, register: u16, width: Width, value: u32) {
        let len = u16::from(width.bytes());
        assert!(register >= 0x40 && register + len <= 0x100 && register % 4 + len <= 4);
        self.state().writes.push((register, len, value & low32(width.mask())));
    }

    fn read_bar(&self, _: usize, offset: u64, _: Width) -> u64 {
        offset
    }

    fn write_bar(&self, bar: usize, offset: u64, width: Width, value: u64) {
        self.state().stores.push((bar, offset, width.bytes().into(), value));
    }

    fn set_master(&self, is_master: bool) {
        self.state().events.push(if is_master { "master" } else { "no master" });
    }

    fn can_reset_bus(&self) -> bool {
        self.is_alone_on_its_bus
    }

    fn reset_bus(&self, is_asserted: bool) {
        self.state().events.push(if is_asserted { "bus down" } else { "bus up" });
    }

    fn restore(&self) {
        self.state().events.push("restore");
    }
}
