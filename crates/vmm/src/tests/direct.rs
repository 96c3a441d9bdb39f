//! A guest with direct interrupts, and its device task.

use std::mem::take;

use hardtack_cpu::direct::DirectAccess;
use hardtack_cpu::spec::rflags;
use hardtack_cpu::{Exit, msr};
use hardtack_manifest::layout::{LOCAL_APIC, irq, port};
use hardtack_types::Width::{Byte, Dword};

use super::rig::{ICR, Rig, SECOND};
use crate::Poll;

fn kicks_of_the_vcpu(rig: &Rig) -> usize {
    take(&mut *rig.host.kicks.lock().unwrap()).into_iter().filter(|&cpu| cpu == 0).count()
}

fn last_write(rig: &Rig) -> (u32, u64) {
    *rig.host.apic_writes.lock().unwrap().last().unwrap()
}

/// In x2APIC mode, and past its first halt.
fn idle_guest(rig: &mut Rig) {
    rig.enable_interrupts().exit(Exit::Halt, &[]);
    rig.settle();
    assert_eq!(rig.vcpu().access, DirectAccess::ALL);
}

#[test]
fn an_ipi_goes_to_the_cpu_of_a_vcpu_and_to_no_other() {
    let mut rig = Rig::direct(|parts, _| parts.config.cpus = 2);
    rig.enable_interrupts().start_second_vcpu().enable_interrupts();
    let runs = rig.vcpu().runs;
    rig.vcpu().script.extend([Exit::WriteMsr; 2]);
    rig.write_msr(ICR, 0x41);
    assert_eq!(rig.vcpu().runs, runs + 1, "the fast path sends it");
    for command in [99 << 32 | 0x42, 0xffff_ffff << 32 | 0x43, 0x244, 0x0f] {
        rig.write_msr(ICR, command);
    }
    assert_eq!(*rig.host.raised.lock().unwrap(), [(0, 0x41), (0, 0x41), (0, 0x41), (0, 0x43)]);
}

#[test]
fn a_device_interrupts_without_its_vcpus_leaving_the_guest() {
    let mut rig = Rig::direct(|_, _| ());
    rig.enable_interrupts().route(irq::TIMER_PIN, 0x30);
    [(0x43, 0x34), (0x40, 0xa9), (0x40, 4)]
        .into_iter()
        .for_each(|(at, it)| rig.port_out(at, Byte, it));
    rig.route(irq::COM1, 0x34);
    rig.port_out(port::COM1 + 4, Byte, 8);
    rig.port_out(port::COM1 + 1, Byte, 1);
    rig.settle();
    kicks_of_the_vcpu(&rig);

    rig.host.advance(SECOND / 999);
    assert!(rig.channel.input.push(b"x"));
    let _ = rig.guest.machine.interrupts.delegation().unwrap().task.waker.bell.ring();
    rig.serve_devices();
    assert_eq!(*rig.host.raised.lock().unwrap(), [(0, 0x34), (0, 0x30)]);
    assert_eq!(kicks_of_the_vcpu(&rig), 0);
}

#[test]
fn a_silent_guest_is_probed_rarely_and_then_its_halt_is_noticed() {
    let mut rig = Rig::direct(|_, _| ());
    idle_guest(&mut rig);
    kicks_of_the_vcpu(&rig);
    let Some(Poll::Sleep(due)) = rig.serve_devices() else { panic!("it has no work") };
    assert_eq!(due.since(rig.host.now()).as_secs(), 25);

    rig.vcpu().state.rflags &= !rflags::IF;
    rig.host.advance(26 * SECOND);
    rig.serve_devices();
    assert_eq!(kicks_of_the_vcpu(&rig), 1);
    rig.settle();
    assert!(!rig.vcpu().access.halt);
    rig.exit(Exit::Halt, &[]);
    rig.settle();
    assert!(rig.log().starts_with("web stopped: every CPU halted"));
}

#[test]
fn a_stop_that_the_device_task_finds_has_a_crash_report_and_a_next_boot() {
    let mut rig = Rig::direct(|parts, _| parts.config.supervision.boot_deadline = Some(SECOND));
    for _ in 0..2 {
        rig.wait(2 * SECOND);
        let log = rig.log();
        assert!(
            log.starts_with("web stopped: it was not ready") && log.contains("vCPU 0: rip"),
            "{log}"
        );
        if !log.contains("restarted") {
            rig.host.advance(SECOND);
            rig.settle();
            assert_eq!(rig.log(), "web restarted\n");
        }
    }
}

#[test]
fn a_moved_tsc_has_its_deadlines_translated() {
    let mut rig = Rig::direct(|_, _| ());
    idle_guest(&mut rig);
    rig.host.advance(SECOND);
    rig.write_msr(msr::TSC, 500);
    rig.write_msr(msr::TSC_DEADLINE, 700);
    assert_eq!(last_write(&rig), (msr::TSC_DEADLINE, rig.host.now().as_nanos() + 200));
    assert!(!rig.vcpu().access.tsc_deadline);
}

#[test]
fn an_xapic_has_no_msr_and_counts_at_a_gigahertz() {
    let mut rig = Rig::direct(|_, _| ());
    rig.store(LOCAL_APIC.0 + 0x380, Dword, 4000);
    assert_eq!((last_write(&rig), rig.load(LOCAL_APIC.0 + 0x380)), ((0x838, 100), 4000));
    assert!(!rig.vcpu().access.x2apic && !rig.vcpu().access.eoi);
}
