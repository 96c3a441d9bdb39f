//! The flash under any commands, by turns with OVMF's.

use hardtack_harness::Input;
use hardtack_types::{GuestPhysAddr, to_usize};
use hardtack_vdev::flash::{BLOCK, Effect, Flash};

use super::fw_cfg::Memory;

const BASE: u64 = 0x8000;
const LEN: usize = 2 * BLOCK;

/// The flash changes just the bytes that it reports, and the guest reads what it holds.
pub fn harness(input: &mut Input) {
    let (mut array, mut model, rom) = ([0x5a; LEN], [0x5a; LEN], Memory::default());
    let mut flash = Flash::new(GuestPhysAddr(BASE), &mut array);
    flash.power_on(&rom);
    while input.more() {
        for _ in 0..input.below(8) {
            let offset = to_usize(input.mostly(&[0, 1, BLOCK as u64, LEN as u64 - 1]));
            let value = input.mostly(&[0x10, 0x20, 0x50, 0x70, 0xd0, 0xff]) as u8;
            if let Effect::Changed(bytes) = flash.write(offset, value, &rom) {
                input.reach("an erase", bytes.len() == BLOCK);
                model[bytes.clone()].copy_from_slice(&flash.array()[bytes]);
            }
            assert!(flash.array() == model);
        }
        // This ends any command, and is data to none.
        flash.write(LEN, 0xff, &rom);

        // OVMF's probe, and then its write.
        let (offset, value) = (input.below(LEN), input.u8());
        let mut write = |command| {
            let effect = flash.write(offset, command, &rom);
            (effect, rom.get(BASE + offset as u64, 1)[0])
        };
        assert_eq!(write(0x50), (Effect::None, model[offset]));
        assert_eq!(write(0x70), (Effect::None, 0));
        write(0x10);
        assert_eq!(write(model[offset]).0, Effect::None);
        assert_eq!(write(0x70), (Effect::None, 0x80));
        write(0x10);
        write(value);
        assert_eq!(write(0xff), (Effect::Finished, value));
        model[offset] = value;
    }
    assert!(rom.get(BASE - 1, LEN + 2) == [&[0], &model[..], &[0]].concat());
}

#[test]
fn any_guest_is_survived_and_ovmf_finds_a_flash() {
    hardtack_harness::check(harness, 30, &["an erase"]);
}
