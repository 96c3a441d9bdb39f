use std::time::Duration;

use hardtack_cpu::spec::rflags;
use hardtack_cpu::{Exit, msr};
use hardtack_types::Width::Byte;

use super::rig::{EOI, ICR, Rig, SECOND};
use crate::Poll;

const LVT_TIMER: u32 = 0x832;

fn two_vcpus() -> Rig {
    let mut rig = Rig::boot(|parts, _| parts.config.cpus = 2);
    assert_eq!(rig.on(1).vcpu().runs, 0, "it runs before its start-up IPI");
    rig.on(0).enable_interrupts().start_second_vcpu();
    assert_eq!(rig.vcpu().state.cs.base, 0x9000);
    rig.enable_interrupts();
    rig
}

#[test]
fn an_ipi_kicks_a_halted_vcpu_once_and_wakes_it() {
    let mut rig = two_vcpus();
    rig.exit(Exit::Halt, &[]);
    assert!(matches!(rig.settle(), Poll::Sleep(_)));
    rig.host.kicks.lock().unwrap().clear();
    rig.on(0).write_msr(ICR, 1 << 32 | 0x40);
    rig.write_msr(ICR, 1 << 32 | 0x50);
    assert_eq!(*rig.host.kicks.lock().unwrap(), [1]);

    assert_eq!(rig.on(1).interrupts(), [0x50], "the lower one waits for an EOI");
    rig.write_msr(EOI, 0);
    assert_eq!((rig.interrupts(), rig.on(0).interrupts()), (vec![0x40], vec![]));
}

#[test]
fn only_an_nmi_reaches_a_vcpu_with_interrupts_off() {
    let mut rig = two_vcpus();
    rig.vcpu().state.rflags &= !rflags::IF;
    rig.on(0).write_msr(ICR, 1 << 32 | 0x40);
    rig.write_msr(ICR, 1 << 32 | 0x400);
    assert_eq!((rig.on(1).interrupts(), rig.vcpu().nmis), (vec![], 1));
}

#[test]
fn a_guest_that_stays_in_a_shadow_gets_ever_longer_to_leave_it() {
    let mut rig = two_vcpus();
    for taken in 1..=2 {
        rig.on(1).vcpu().is_in_shadow = true;
        rig.on(0).write_msr(ICR, 1 << 32 | 0x400);
        let intervals = [(); 8].map(|()| {
            rig.on(1).step();
            rig.timer().since(rig.host.now()).as_micros() / 100
        });
        assert_eq!(intervals, [1, 2, 4, 8, 16, 32, 64, 64]);
        rig.vcpu().is_in_shadow = false;
        rig.step();
        assert_eq!(rig.vcpu().nmis, taken);
    }
}

#[test]
fn the_tsc_deadline_sets_the_hosts_timer_and_never_fires_early() {
    let mut rig = Rig::plain();
    rig.enable_interrupts().write_msr(LVT_TIMER, 2 << 17 | 0xec);
    rig.write_msr(msr::TSC_DEADLINE, 1_000_000_000);
    let due = rig.timer();
    assert!((0..10).contains(&(due.as_nanos() - 1_000_000_000)), "{due:?}");
    rig.exit(Exit::Halt, &[]);
    assert_eq!(rig.wait(SECOND - Duration::from_nanos(10)), Poll::Sleep(due));
    assert_eq!(rig.interrupts(), []);
    rig.wait(Duration::from_nanos(20));
    assert_eq!(rig.interrupts(), [0xec]);
}

#[test]
fn an_armed_deadline_follows_a_write_to_the_tsc() {
    let mut rig = Rig::plain();
    rig.enable_interrupts().write_msr(LVT_TIMER, 2 << 17 | 0xec);
    rig.write_msr(msr::TSC_DEADLINE, 2_000_000_000);
    rig.wait(SECOND);
    rig.write_msr(msr::TSC, 0);
    rig.wait(SECOND * 3 / 2);
    assert_eq!(rig.interrupts(), [], "the TSC has not reached it");
    rig.write_msr(msr::TSC, 2_000_000_000);
    assert_eq!(rig.interrupts(), [0xec]);
}

#[test]
fn the_8254_ticks_through_the_8259_at_the_chipsets_deadline() {
    let mut rig = Rig::plain();
    let pic = [(0x20, 0x11), (0x21, 0x30), (0x21, 4), (0x21, 1), (0x21, 0xfe)];
    let a_millisecond = [(0x43, 0x34), (0x40, 0xa9), (0x40, 0x04)];
    for (port, value) in pic.into_iter().chain(a_millisecond) {
        rig.port_out(port, Byte, value);
    }
    rig.vcpu().state.rflags |= rflags::IF;
    // Setting the mode may itself make an edge.
    rig.interrupts();
    rig.port_out(0x20, Byte, 0x20);
    assert_eq!((rig.interrupts(), rig.timer().as_nanos().div_ceil(100_000)), (vec![], 10));
    rig.wait(Duration::from_millis(1));
    assert_eq!(rig.interrupts(), [0x30]);
}
