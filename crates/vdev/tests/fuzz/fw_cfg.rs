//! fw_cfg against a model: an item is a stream of its bytes and then of zeros.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;

use hardtack_harness::Input;
use hardtack_manifest::layout::rom;
use hardtack_types::Width::{Byte, Dword, Qword, Word};
use hardtack_types::{GuestPhysAddr, GuestRam, NotRam};
use hardtack_vdev::fw_cfg::{FwCfg, MAX_TRANSFER};

const REQUEST: u64 = 0x1000;
const BUFFER: u64 = 0x2000;
const RAM_END: u64 = 0x4_0000;
const ITEM: u64 = rom::RANGE.start + 0x1000;
const KEY: u16 = 0x20;

/// Low RAM and the ROM.
#[derive(Default)]
pub(super) struct Memory {
    bytes: RefCell<HashMap<u64, u8>>,
    written: Cell<usize>,
}

impl Memory {
    fn addresses(at: GuestPhysAddr, len: usize) -> Result<std::ops::Range<u64>, NotRam> {
        let end = at.0.checked_add(len as u64).ok_or(NotRam)?;
        let is_in_rom = rom::RANGE.start <= at.0 && end <= rom::RANGE.end;
        (end <= RAM_END || is_in_rom).then_some(at.0..end).ok_or(NotRam)
    }

    pub(super) fn get(&self, at: u64, len: usize) -> Vec<u8> {
        let mut bytes = vec![0; len];
        self.read(GuestPhysAddr(at), &mut bytes).unwrap();
        bytes
    }
}

impl GuestRam for Memory {
    fn read(&self, at: GuestPhysAddr, into: &mut [u8]) -> Result<(), NotRam> {
        let bytes = self.bytes.borrow();
        Self::addresses(at, into.len())?
            .zip(into)
            .for_each(|(at, byte)| *byte = bytes.get(&at).copied().unwrap_or(0));
        Ok(())
    }

    fn write(&self, at: GuestPhysAddr, from: &[u8]) -> Result<(), NotRam> {
        self.bytes.borrow_mut().extend(Self::addresses(at, from.len())?.zip(from.iter().copied()));
        self.written.set(self.written.get() + from.len());
        Ok(())
    }

    fn load_u64(&self, at: GuestPhysAddr) -> Result<u64, NotRam> {
        let mut bytes = [0; 8];
        self.read(at, &mut bytes).map(|()| u64::from_le_bytes(bytes))
    }

    fn load_u16(&self, _: GuestPhysAddr) -> Result<u16, NotRam> {
        unreachable!("fw_cfg has no rings")
    }

    fn store_u16(&self, _: GuestPhysAddr, _: u16) -> Result<(), NotRam> {
        unreachable!("fw_cfg has no rings")
    }

    fn load_u32(&self, _: GuestPhysAddr) -> Result<u32, NotRam> {
        unreachable!("fw_cfg has no rings")
    }

    fn store_u32(&self, _: GuestPhysAddr, _: u32) -> Result<(), NotRam> {
        unreachable!("fw_cfg has no rings")
    }
}

/// Runs a request, and returns whether it succeeded.
fn dma(device: &mut FwCfg, memory: &Memory, control: u32, length: u32, address: u64) -> bool {
    let request = [&control.to_be_bytes()[..], &length.to_be_bytes(), &address.to_be_bytes()];
    memory.write(GuestPhysAddr(REQUEST), &request.concat()).unwrap();
    memory.written.set(0);
    device.write(4, Dword, 0, memory);
    device.write(8, Dword, (REQUEST as u32).swap_bytes().into(), memory);
    assert!(memory.written.get() <= MAX_TRANSFER as usize + 4);
    memory.get(REQUEST, 4) == [0; 4]
}

/// A guest that does anything, by turns with one that reads an item.
pub fn harness(input: &mut Input) {
    let (mut device, memory, item) = (FwCfg::default(), Memory::default(), input.bytes(600));
    let entry = rom::item_entry(KEY).unwrap();
    let install = || {
        memory.write(entry, &((item.len() as u64) << 32 | ITEM).to_le_bytes()).unwrap();
        memory.write(GuestPhysAddr(ITEM), &item).unwrap();
    };
    while input.more() {
        // Anything at all, with any entry.
        memory.write(entry, &input.number().to_le_bytes()).unwrap();
        let (offset, width) = (input.below(12), input.pick(&[Byte, Word, Dword, Qword]));
        assert_eq!(device.read(offset, width, &memory) & !width.mask(), 0);
        device.write(offset, width, input.mostly(&[KEY.into()]), &memory);
        let control = u32::from(input.mostly(&[KEY.into()]) as u16) << 16 | u32::from(input.u8());
        let (length, address) = (input.mostly(&[9]) as u32, input.mostly(&[BUFFER]));
        let is_done = dma(&mut device, &memory, control, length, address);
        input.reach("a refusal", !is_done);

        // After that, a sound driver gets the item.
        install();
        device.write(0, Word, KEY.into(), &memory);
        let mut stream = item.iter().copied().chain(std::iter::repeat(0));
        let (skip, len) = (input.below(300u32), input.below(600u32));
        assert_eq!(device.read(1, Byte, &memory), u64::from(stream.next().unwrap()));
        assert!(dma(&mut device, &memory, 4, skip, 0) && dma(&mut device, &memory, 2, len, BUFFER));
        let expected = Vec::from_iter(stream.skip(skip as usize).take(len as usize));
        assert_eq!(memory.get(BUFFER, len as usize), expected);
        input.reach("a long read", expected.get(256).is_some_and(|&byte| byte != 0));
        assert!(!dma(&mut device, &memory, 16, 1, BUFFER), "nothing is writable");
    }
    assert_eq!(
        [4, 8].map(|at| (device.read(at, Dword, &memory) as u32).to_le_bytes()).concat(),
        b"QEMU CFG"
    );
}

#[test]
fn any_guest_is_survived_and_a_sound_one_gets_its_item() {
    hardtack_harness::check(harness, 100, &["a refusal", "a long read"]);
}
