//! The fixed devices under any sequence of register accesses and any passage of time.
//!
//! None asks for the CPU again at once, every deadline is an interrupt, and a guest can quiet each.

use hardtack_harness::{Input, check};
use hardtack_types::Width::{self, Byte, Dword, Qword, Word};
use hardtack_types::{GuestPhysAddr, Instant, Vector};
use hardtack_vdev::chipset::Chipset;
use hardtack_vdev::ioapic::IoApic;
use hardtack_vdev::kvmclock::WallClock;
use hardtack_vdev::lapic::{Effect, Lapic};
use hardtack_vdev::message::{Message, Trigger};
use hardtack_vdev::msi::Msi;
use hardtack_vdev::pci::{ConfigAddress, ConfigPorts, HostBridge};
use hardtack_vdev::pic::Pic;
use hardtack_vdev::pit::{Line, Pit};
use hardtack_vdev::rtc::Rtc;
use hardtack_vdev::uart::Uart;
use hardtack_vdev::watchdog::Watchdog;

use super::ram::{self, Ram};

const DEVICES: [fn(&mut Input); 9] =
    [chipset, lapic, ioapic, pic, pit, rtc, uart, watchdog, addresses];

pub(crate) fn harness(input: &mut Input) {
    input.pick(&DEVICES)(input);
}

fn width(input: &mut Input) -> Width {
    input.pick(&[Byte, Dword, Word, Qword])
}

/// Moves `now` on by anything from nothing to weeks.
fn wait(input: &mut Input, now: &mut Instant) {
    let most = input.pick(&[1, 2000, 2000, 2_000_000, 2_000_000, 3_000_000_000, 1 << 52]);
    *now = Instant::from_nanos(now.as_nanos() + input.below(most));
}

fn chipset(input: &mut Input) {
    let ports = Vec::from_iter((0..0xd00).filter(|&port| Chipset::claims(port)));
    let (mut chipset, mut now) = (Chipset::new(input.number()), Instant::ZERO);
    if input.flag() {
        chipset.prepare_for_firmware();
    }
    while input.more() {
        let (mut messages, width) = (0, width(input));
        let send = &mut |_| messages += 1;
        match input.below(8) {
            0..3 => _ = chipset.write_port(input.pick(&ports), width, input.u32(), now, send),
            3 => {
                let read = chipset.read_port(input.pick(&ports), width, now, send);
                assert!(read.is_none_or(|value| u64::from(value) <= width.mask()));
            }
            4 => {
                chipset.write_ioapic(0, Dword, input.below(0x48), now, send);
                chipset.write_ioapic(0x10, Dword, input.number(), now, send);
            }
            5 => chipset.set_isa_irq(input.below(40), input.flag(), send),
            6 => chipset.set_pci_irq(input.below(40), input.flag(), send),
            _ => match chipset.pic_pending() {
                Some(vector) => chipset.pic_acknowledge(vector, send),
                None if input.flag() => chipset.press_power_button(send),
                None => chipset.eoi(Vector(input.u8()), send),
            },
        }
        wait(input, &mut now);
        chipset.advance(now, send);
        assert!(chipset.deadline() > now && messages <= 32, "{messages} messages");
        input.reach("a timer's message", messages != 0 && chipset.deadline() != Instant::NEVER);
    }
}

fn lapic(input: &mut Input) {
    let (mut lapic, mut now) = (Lapic::new(input.below(3)), Instant::ZERO);
    while input.more() {
        wait(input, &mut now);
        let usual = [0x0f, 0x08, 0x30, 0x32, 0x37, 0x38, 0x3e, input.below(0x48)];
        let register = input.pick(&usual);
        let (offset, msr) = (u64::from(register) * 16, 0x800 + register);
        let value = if input.flag() { input.number() } else { input.below(0x8_0000) };
        let mut effect = Effect::None;
        match input.below(13) {
            0..3 => effect = lapic.write_mmio(offset, Dword, value, now),
            3..5 => effect = lapic.write_msr(msr, value, now).unwrap_or(effect),
            5 => {
                let (offset, width) = (input.below(0x1000), width(input));
                assert!(lapic.read_mmio(offset, width, now) <= width.mask());
                effect = lapic.write_mmio(offset, width, value, now);
            }
            6 => _ = lapic.set_base(input.mostly(&[0xfee0_0800, 0xfee0_0c00, 0x800, 0])),
            7 => lapic.set_tsc_deadline(value, Instant::from_nanos(input.number())),
            8 => lapic.accept(Vector(value as u8), input.pick(&[Trigger::Edge, Trigger::Level])),
            9 => lapic.acknowledge(lapic.pending().unwrap_or(Vector(value as u8))),
            10 if input.once_in(8) => lapic.init(),
            11 => _ = lapic.read_msr(msr, now),
            _ => effect = lapic.eoi(),
        }
        if let Effect::Send(message) = effect {
            input.reach("an IPI to itself", lapic.address().matches(&message.destination));
        }
        lapic.advance(now);
        assert!(lapic.deadline() > now);

        // What it offers the CPU follows from what its registers show (SDM vol. 3, 12.8.3).
        let mut copy = lapic.clone();
        let mut read = |register: u32| match copy.read_msr(0x800 + register, now) {
            Ok(value) => value,
            Err(_) => copy.read_mmio(u64::from(register) * 16, Dword, now),
        };
        let [in_service, requested] = [0x10, 0x20].map(|first| {
            let highest = |word: u32| Some(32 * word + read(first + word).checked_ilog2()?);
            (0..8).rev().find_map(highest).unwrap_or(0) as u8
        });
        let outranks = requested >> 4 > (in_service >> 4).max(lapic.cr8());
        let expected = (outranks && lapic.is_present()).then_some(Vector(requested));
        assert!(!lapic.is_present() || copy.pending() == expected);
        input.reach("a nested interrupt", expected.is_some() && in_service != 0);
    }
}

fn ioapic(input: &mut Input) {
    let mut ioapic = IoApic::default();
    while input.more() {
        ioapic.write(0, Dword, input.below(0x48), &mut drop);
        let (offset, width) = (input.mostly(&[0x10, 0x10, 0, 0x40]), width(input));
        ioapic.write(offset, width, input.number(), &mut drop);
        assert!(ioapic.read(offset, width) <= width.mask());
        let pin = input.below(32);
        let is_masked = ioapic.is_masked(pin);
        ioapic.set_pin(pin, input.flag(), &mut |_| assert!(!is_masked));
    }
}

fn pic(input: &mut Input) {
    let mut pic = Pic::default();
    while input.more() {
        let (port, line) = (input.pick(&[0x20, 0x21, 0xa0, 0xa1, 0x4d0, 0x4d1]), input.below(18));
        pic.write(port, input.u8());
        pic.read(port);
        pic.set_line(line, true);
        pic.set_line(line, false);
        if let Some(vector) = pic.pending().filter(|_| input.flag()) {
            pic.acknowledge(vector);
        }
        let mut copy = pic.clone();
        let taken = std::iter::from_fn(|| copy.pending().map(|vector| copy.acknowledge(vector)));
        assert!(taken.take(16).count() < 16, "acknowledges do not drain the edges");
    }
}

fn pit(input: &mut Input) {
    let (mut pit, mut now) = (Pit::default(), Instant::ZERO);
    while input.more() {
        let port = input.pick(&[0x40, 0x40, 0x41, 0x42, 0x43, 0x61]);
        pit.write(port, input.u8() & input.pick(&[0xff, 3]), now);
        wait(input, &mut now);
        pit.read(port, now);
        pit.advance(input.pick(&[Line::Ready, Line::Busy]), now);
        assert!(pit.deadline() > now);
        assert!(
            pit.deadline() == Instant::NEVER || pit.clone().advance(Line::Ready, pit.deadline())
        );
    }
}

fn rtc(input: &mut Input) {
    let (mut rtc, mut now) = (Rtc::new(input.mostly(&[1_798_761_590])), Instant::ZERO);
    while input.more() {
        rtc.write(0x70, if input.once_in(5) { input.u8() } else { input.below(14) }, now);
        rtc.write(0x71, input.u8(), now);
        wait(input, &mut now);
        rtc.read(0x71, now);
        if input.once_in(16) {
            let date = rtc.date_at(now).unwrap_or_default();
            rtc.reset(date);
            now = Instant::ZERO;
            assert_eq!((rtc.date_at(now), rtc.interrupt()), (Some(date), false));
        }
        assert!(rtc.deadline() > now);
        if rtc.deadline() != Instant::NEVER {
            let mut then = rtc.clone();
            then.advance(rtc.deadline());
            assert!(then.interrupt());
            input.reach("the RTC's interrupt", true);
        }
    }
}

fn uart(input: &mut Input) {
    let mut uart = Uart::default();
    while input.more() {
        match input.below(3) {
            0 => _ = uart.read(input.below(9)),
            1 => _ = uart.write(input.below(9), input.u8()),
            _ => uart.receive(input.u8()),
        }
    }
    _ = uart.write(3, 0x03);
    [2, 5, 6, 0].repeat(40).into_iter().for_each(|offset| _ = uart.read(offset));
    assert!(!uart.interrupt(), "a handler cannot quiet the line");
}

fn watchdog(input: &mut Input) {
    const CONTROL: u16 = 0x68;
    let (mut dog, mut now) = (Watchdog::new(input.flag()), Instant::ZERO);
    while input.more() {
        let (width, control, deadline) =
            (width(input), dog.read_config(CONTROL, Byte), dog.deadline());
        let value = input.mostly(&[0, 2, 3, 0x100, 0xf_ffff]);
        if input.flag() {
            let register = input.mostly(&[0x60, CONTROL.into(), 0x10, 4]) as u16;
            dog.write_config(register, width, value, now);
            assert!(dog.read_config(register, width) <= width.mask());
        } else {
            let (keys, offset) =
                (input.pick(&[[0x80, 0x86], [0x80, 0], [0, 0x86]]), input.below(4) * 4);
            // This ends any sequence of keys that is under way.
            dog.write_bar(8, Word, 0, now);
            keys.into_iter().for_each(|key| dog.write_bar(12, Word, key, now));
            dog.write_bar(offset, width, value, now);
            assert!(
                keys == [0x80, 0x86] || dog.deadline() == deadline,
                "it is fed without its keys"
            );
            input.reach("a fed watchdog", dog.deadline() != deadline);
        }
        assert!(control & 1 == 0 || dog.read_config(CONTROL, Byte) == control, "its lock opens");
        assert!(dog.deadline() == Instant::NEVER || dog.deadline().since(now).as_secs() <= 2061);
        assert!(dog.offset_of(GuestPhysAddr(input.number())).is_none_or(|offset| offset < 16));
        wait(input, &mut now);
    }
}

/// Where a guest's addresses lead: those of PCI's registers, of a message and of its clock.
fn addresses(input: &mut Input) {
    let (mut ports, ram) = (ConfigPorts::default(), Ram::new());
    while input.more() {
        let by_port = ports.write(0xcf8 + input.below(8), width(input), input.number());
        for address in [by_port, ConfigAddress::from_ecam(input.number())].into_iter().flatten() {
            assert!(address.slot < 32 && address.register < 0x1000);
            let width = width(input);
            assert!(HostBridge.read_config(address.register, width) <= width.mask());
        }

        let address = input.mostly(&[0xfee0_0000]) ^ input.below(0x20_0000);
        let message = Message::from_msi(Msi { address, data: input.u32() });
        assert!(message.is_none() || address >> 20 == 0xfee);

        let at = input.mostly(&[0, 2, ram::SIZE - 12, ram::SIZE - 8]);
        ram.granted.replace([(at, 12)].into());
        let fits = at.is_multiple_of(4) && at <= ram::SIZE - 12;
        let clock = WallClock::new(std::time::Duration::from_secs(input.number()));
        assert_eq!(clock.publish(&ram, GuestPhysAddr(at)).is_ok(), fits);
        assert!(!fits || ram.word(at).is_multiple_of(2), "the version is left odd");
    }
}

#[test]
fn no_sequence_of_accesses_spins_or_sticks() {
    let goals = [
        "a timer's message",
        "an IPI to itself",
        "a nested interrupt",
        "the RTC's interrupt",
        "a fed watchdog",
    ];
    check(harness, 800, &goals);
}
