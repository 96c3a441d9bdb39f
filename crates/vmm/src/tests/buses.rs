use hardtack_manifest::layout::{irq, port, slot};
use hardtack_types::Width::{Byte, Dword};
use hardtack_types::{GuestPhysAddr, GuestRam};

use super::rig::{EOI, IO_CPU, Rig, SECOND, bar, config_space};
use crate::device::{Access, Device};

const ABSENT: u64 = 0xffff_ffff;

/// Keeps what was written, plus the offset, and interrupts while that is not zero.
#[derive(Default)]
struct Latch(u64);

impl Device for Latch {
    fn read(&mut self, _: &Access) -> u64 {
        self.0
    }

    fn write(&mut self, access: &Access, value: u64) {
        self.0 = value + access.offset;
    }

    fn reset(&mut self) {
        self.0 = 0;
    }

    fn is_interrupting(&self) -> bool {
        self.0 != 0
    }
}

#[test]
fn what_is_absent_reads_as_all_ones() {
    let mut rig = Rig::plain();
    rig.port_out(0x700, Dword, 0);
    rig.store(0xf000_0000, Dword, 0);
    assert_eq!([rig.port_in(0x700, Dword), rig.load(0xf000_0000)], [ABSENT; 2]);
    assert_eq!(rig.load(config_space(slot::FIRST_DISK)), ABSENT);
}

#[test]
fn ecam_and_the_ports_show_the_same_functions() {
    let mut rig = Rig::plain();
    for (slot, id) in [(0, 0x0008_1b36), (slot::RNG, 0x1044_1af4), (slot::WATCHDOG, 0x25ab_8086)] {
        rig.port_out(0xcf8, Dword, 1 << 31 | u64::from(slot) << 11);
        assert_eq!([rig.port_in(0xcfc, Dword), rig.load(config_space(slot))], [id; 2]);
    }
}

#[test]
fn a_bar_answers_where_the_guest_has_moved_it_until_the_next_boot() {
    const MOVED: u64 = 0xd000_0000;
    let mut rig = Rig::plain();
    for slot in [slot::RNG, slot::WATCHDOG] {
        let value = rig.load(bar(slot));
        assert_ne!(value, ABSENT);
        rig.store(config_space(slot) + 0x10, Dword, MOVED);
        assert_eq!([rig.load(bar(slot)), rig.load(MOVED)], [ABSENT, value]);
        rig.port_out(0xcf9, Byte, 6);
        rig.wait(SECOND);
        rig.wait(SECOND);
        assert_eq!([rig.load(bar(slot)), rig.load(MOVED)], [value, ABSENT]);
    }
}

#[test]
fn the_serial_port_is_the_console() {
    let mut rig = Rig::plain();
    rig.enable_interrupts().route(irq::COM1, 0x34);
    rig.port_out(port::COM1 + 4, Byte, 0x08);
    rig.port_out(port::COM1 + 1, Byte, 1);
    rig.print("hi");
    assert_eq!(Vec::from_iter(std::iter::from_fn(|| rig.channel.output.pop())), b"hi");
    assert!(rig.host.kicks.lock().unwrap().contains(&IO_CPU));

    assert!(rig.channel.input.push(b"y") && rig.wakers[0].bell.ring());
    assert_eq!((rig.interrupts(), rig.port_in(port::COM1, Byte)), (vec![0x34], b'y'.into()));
}

#[test]
fn a_virtio_request_completes_with_a_level_triggered_interrupt() {
    let mut rig = Rig::plain();
    rig.enable_interrupts().route(irq::pci(slot::RNG), 0x8000 | 0x41);
    rig.start_virtio(slot::RNG, 1);
    rig.submit(slot::RNG, 0, &[(0x2_0000, 8, true)]);
    assert_eq!((rig.completed(0), rig.interrupts()), (1, vec![0x41]));
    assert_ne!(rig.guest.memory().load_u64(GuestPhysAddr(0x2_0000)), Ok(0));

    rig.write_msr(EOI, 0);
    assert_eq!(rig.interrupts(), [0x41], "the line is high until the ISR is read");
    rig.load(bar(slot::RNG) + 0x800);
    rig.write_msr(EOI, 0);
    assert_eq!(rig.interrupts(), []);
}

#[test]
fn custom_devices_get_their_accesses_their_line_and_a_reset() {
    let mut rig = Rig::boot(|parts, _| {
        parts.attach = |board| {
            board.ports(0x700..=0x703, Some(5), Latch::default())?;
            board.memory(0xf000_0000..=0xf000_0fff, None, Latch::default())
        };
    });
    rig.enable_interrupts().route(5, 0x35);
    rig.port_out(0x702, Byte, 0x1ff);
    rig.store(0xf000_0ffc, Dword, 4);
    assert_eq!([rig.port_in(0x700, Dword), rig.load(0xf000_0000)], [0x101, 0x1000]);
    assert_eq!([rig.port_in(0x704, Dword), rig.load(0xf000_1000)], [ABSENT; 2]);
    assert_eq!(rig.interrupts(), [0x35]);

    rig.port_out(0xcf9, Byte, 6);
    rig.settle();
    assert_eq!([rig.port_in(0x700, Dword), rig.load(0xf000_0000)], [0; 2]);
}
