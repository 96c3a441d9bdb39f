//! The watchdogs that firmware seldom describes. The registers are those that Linux's `lpc_ich`,
//! `i2c-i801`, `iTCO_wdt` and `sp5100_tco` use.

use core::time::Duration;

use hardtack_mmu::Extent;
use hardtack_types::Width::{self, Byte, Dword, Word};

use super::script::Write::{All, Only};
use super::script::{Bits, Watchdog, Write, run};
use crate::pci::Function;
use crate::register::Register;

/// Intel's TCO watchdog, from ICH6 on.
mod tco {
    pub const VENDOR: u16 = 0x8086;
    /// Until Broadwell it is in 00:1f.0, and from Skylake on in 00:1f.4.
    pub const LPC: u16 = 0x1f << 3;
    pub const SMBUS: u16 = LPC | 4;
    pub const SMBUS_CLASS: [u8; 3] = [0x0c, 0x05, 0x00];
    /// The LPC bridges of Bay Trail, Avoton and Braswell, whose watchdog differs.
    pub const ATOMS: [u16; 6] = [0x0f1c, 0x1f38, 0x1f39, 0x1f3a, 0x1f3b, 0x229c];

    pub const PM_BASE: u8 = 0x40;
    pub const PM_PORTS: u16 = 0xff80;
    pub const IN_PM_PORTS: u16 = 0x60;
    pub const ROOT_COMPLEX: u8 = 0xf0;
    pub const ROOT_COMPLEX_ENABLED: u32 = 1;
    pub const ROOT_COMPLEX_ADDRESS: u32 = 0xffff_c000;
    pub const GENERAL_CONTROL: u16 = 0x3410;
    pub const GENERAL_NO_REBOOT: u32 = 1 << 5;
    pub const BASE: u8 = 0x50;
    pub const DECODE: u8 = 0x54;
    pub const DECODED: u32 = 1 << 8;

    pub const RELOAD: u16 = 0x00;
    pub const STATUS: u16 = 0x06;
    pub const RESET_THE_MACHINE: u32 = 1 << 1;
    pub const CONTROL: u16 = 0x08;
    /// From Cannon Lake on.
    pub const NO_REBOOT: u32 = 1 << 0;
    /// Writing a one inverts it.
    pub const NMI_NOW: u32 = 1 << 8;
    pub const HALT: u32 = 1 << 11;
    pub const TIMER: u16 = 0x12;
    pub const TICK_MILLIS: u32 = 600;
    pub const TICKS: core::ops::RangeInclusive<u32> = 4..=0x3ff;
}

/// AMD's FCH watchdog, from Zen on.
mod fch {
    pub const SMBUS: (u16, u16) = (0x1022, 0x790b);
    pub const REVISION: u8 = 0x08;
    pub const ZEN: u8 = 0x51;

    pub const PAGE: u64 = 0xfed8_0000;
    pub const DECODE: u16 = 0x300;
    pub const DECODED: u32 = 1 << 7;
    /// Two bits for the length of a tick, and two that disable it.
    pub const SETUP: u16 = 0x303;
    pub const SETUP_BITS: u32 = 0b1111;
    pub const IN_SECONDS: u32 = 0b0011;
    pub const CONTROL: u16 = 0xb00;
    pub const RUN: u32 = 1 << 0;
    pub const FIRED: u32 = 1 << 1;
    pub const POWER_OFF: u32 = 1 << 2;
    pub const DISABLED: u32 = 1 << 3;
    pub const RELOAD: u32 = 1 << 7;
    pub const COUNT: u16 = 0xb04;
}

fn bits(at: Register, width: Width, mask: u32, value: u32) -> Bits {
    Bits { at, width, mask, value }
}

/// The watchdog that `function` has, if it is known to have one. `map` makes registers reachable.
pub(crate) fn probe(
    map: impl Fn(Extent) -> bool,
    function: Function,
    timeout: Duration,
) -> Option<Watchdog> {
    let (vendor, device) = function.id();
    match (vendor, function.number) {
        _ if function.segment != 0 => None,
        (tco::VENDOR, tco::LPC) if !tco::ATOMS.contains(&device) => {
            let ports =
                Some(function.read16(tco::PM_BASE) & tco::PM_PORTS).filter(|&at| at != 0)?;
            let root = function.read32(tco::ROOT_COMPLEX);
            (root & tco::ROOT_COMPLEX_ENABLED != 0 && root != u32::MAX).then_some(())?;
            let general = Register::Memory((root & tco::ROOT_COMPLEX_ADDRESS).into());
            let allow = bits(general.plus(tco::GENERAL_CONTROL), Dword, tco::GENERAL_NO_REBOOT, 0);
            intel(Register::Port(ports).plus(tco::IN_PM_PORTS), Some(Only(allow)), timeout)
        }
        (tco::VENDOR, tco::SMBUS) if function.class() == tco::SMBUS_CLASS => {
            let ports = function.read16(tco::BASE) & !1;
            (function.read32(tco::DECODE) & tco::DECODED != 0 && ports != 0).then_some(())?;
            intel(Register::Port(ports), None, timeout)
        }
        _ if (vendor, device) == fch::SMBUS && function.read8(fch::REVISION) >= fch::ZEN => {
            amd(map, timeout)
        }
        _ => None,
    }
}

/// `allow` clears NO_REBOOT on chipsets that have that bit outside the TCO's registers. Some TCOs
/// count down twice before they reset the machine.
fn intel(base: Register, allow: Option<Write>, timeout: Duration) -> Option<Watchdog> {
    let ticks = u32::try_from(timeout.as_millis()).ok()?.div_ceil(tco::TICK_MILLIS);
    let ticks = Some(ticks.max(*tco::TICKS.start())).filter(|ticks| tco::TICKS.contains(ticks))?;
    let word = |register, mask, value| bits(base.plus(register), Word, mask, value);
    let control = tco::HALT | tco::NMI_NOW | allow.map_or(tco::NO_REBOOT, |_| 0);
    let (feed, fired) = (word(tco::RELOAD, 1, 1), tco::RESET_THE_MACHINE);
    let start = [
        Only(word(tco::TIMER, *tco::TICKS.end(), ticks)),
        All(feed),
        Only(word(tco::CONTROL, control, 0)),
    ];
    Some(Watchdog {
        name: "Intel's TCO",
        timeout,
        start: start.into_iter().chain(allow).collect(),
        feed: [All(feed)].into(),
        stop: [Only(word(tco::CONTROL, tco::HALT | tco::NMI_NOW, tco::HALT))].into(),
        fired: Some(word(tco::STATUS, fired, fired)),
        clear_fired: [All(word(tco::STATUS, fired, fired))].into(),
    })
}

fn amd(map: impl Fn(Extent) -> bool, timeout: Duration) -> Option<Watchdog> {
    let seconds = u16::try_from(timeout.as_secs()).ok()?;
    let at = |register| Register::Memory(fch::PAGE).plus(register);
    let control = |mask, value| bits(at(fch::CONTROL), Dword, mask, value);
    at(fch::CONTROL).pages(4).filter(|&pages| map(pages))?;
    run(&[
        Only(bits(at(fch::DECODE), Byte, fch::DECODED, fch::DECODED)),
        Only(bits(at(fch::SETUP), Byte, fch::SETUP_BITS, fch::IN_SECONDS)),
    ]);
    let start = [
        All(bits(at(fch::COUNT), Dword, u16::MAX.into(), seconds.into())),
        Only(control(fch::RUN | fch::POWER_OFF, fch::RUN)),
    ];
    control(fch::DISABLED, 0).is_set().then(|| Watchdog {
        name: "AMD's FCH",
        timeout,
        start: start.into(),
        feed: [Only(control(fch::RELOAD, fch::RELOAD))].into(),
        stop: [Only(control(fch::RUN, 0))].into(),
        fired: Some(control(fch::FIRED, fch::FIRED)),
        clear_fired: [Only(control(fch::FIRED, fch::FIRED))].into(),
    })
}
