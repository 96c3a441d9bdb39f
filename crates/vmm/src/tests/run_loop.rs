use std::time::Duration;

use hardtack_cpu::spec::{cr4, gpr};
use hardtack_cpu::{Exception, Exit, PortAccess, msr};
use hardtack_manifest::Hypercalls;
use hardtack_types::{Instant, Width};

use super::rig::{Rig, SECOND};
use crate::Poll;
use crate::hypercall::{FIRST, FORBIDDEN, INVALID, REGISTER_PAGE, RING};

#[test]
fn frequent_exits_stay_in_the_fast_path_and_all_are_counted() {
    let mut rig = Rig::plain();
    let read =
        |port| Exit::Port(PortAccess { port, width: Width::Byte, write: false, string: false });
    let (runs, rip) = (rig.vcpu().runs, rig.vcpu().state.rip);
    rig.vcpu().script.extend([Exit::Cpuid, read(0x3fd), read(0x21), Exit::Cpuid, read(0x700)]);
    rig.step();
    assert_eq!((rig.vcpu().runs - runs, rig.vcpu().state.rip - rip), (1, 5));
    let counts = Vec::from_iter(rig.channel.vitals.exits());
    assert!(counts.contains(&("cpuid", 2)) && counts.contains(&("port", 3)), "{counts:?}");
}

#[test]
fn cpuid_names_the_hypervisor() {
    let mut rig = Rig::plain();
    rig.exit(Exit::Cpuid, &[(gpr::RAX, 0x4000_0000)]);
    assert_eq!(&rig.register(gpr::RBX).to_le_bytes()[..4], b"KVMK");
}

#[test]
fn what_the_policy_refuses_is_a_fault_and_does_not_advance() {
    let mut rig = Rig::plain();
    rig.exit(Exit::ReadMsr, &[(gpr::RCX, 0x1234)]);
    rig.write_msr(msr::PAT, 2);
    rig.exit(Exit::WriteCr4(1 << 13), &[]);
    rig.exit(Exit::WriteCr8(16), &[]);
    assert_eq!(rig.vcpu().exceptions, [Exception::GeneralProtection; 4]);
    assert_eq!(rig.vcpu().state.rip, 0);
    rig.exit(Exit::WriteCr4(cr4::PAE), &[]);
    assert_eq!((rig.vcpu().state.cr4, rig.vcpu().state.rip), (cr4::PAE, 1));
}

#[test]
#[cfg(all(feature = "firmware", feature = "storage"))]
fn with_firmware_the_tsc_and_its_adjustment_move_together() {
    let read = |rig: &mut Rig, number: u32| {
        rig.exit(Exit::ReadMsr, &[(gpr::RCX, number.into())]);
        (rig.register(gpr::RDX) << 32 | rig.register(gpr::RAX)).cast_signed()
    };
    let both = |rig: &mut Rig| [msr::TSC, msr::TSC_ADJUST].map(|number| read(rig, number));
    let mut rig = Rig::new(|parts, _| super::flash::add_uefi(parts));
    rig.wait(SECOND);
    rig.exit(Exit::Cpuid, &[(gpr::RAX, 7), (gpr::RCX, 0)]);
    assert_eq!(rig.register(gpr::RBX) & 2, 2);
    rig.wait(SECOND);
    let [tsc, adjustment] = both(&mut rig);
    assert_eq!(adjustment, 0);
    rig.write_msr(msr::TSC_ADJUST, 1000);
    assert_eq!(both(&mut rig), [tsc + 1000, 1000]);
    rig.write_msr(msr::TSC, 30);
    assert_eq!(both(&mut rig), [30, 30 - tsc]);
}

#[test]
fn a_directly_booted_guest_has_no_tsc_adjustment() {
    let mut rig = Rig::plain();
    rig.exit(Exit::Cpuid, &[(gpr::RAX, 7), (gpr::RCX, 0)]);
    assert_eq!(rig.register(gpr::RBX) & 2, 0);
    rig.exit(Exit::ReadMsr, &[(gpr::RCX, msr::TSC_ADJUST.into())]);
    rig.write_msr(msr::TSC_ADJUST, 0);
    assert_eq!(rig.vcpu().exceptions, [Exception::GeneralProtection; 2]);
}

#[test]
fn a_hypercall_reaches_the_appliance_only_from_whom_it_allows() {
    let mut rig = Rig::boot(|parts, _| parts.config.hypercalls = Hypercalls::Kernel);
    for (privilege, result) in [(0, 42), (3, FORBIDDEN & 0xffff_ffff)] {
        rig.vcpu().state.cs.selector = privilege;
        rig.exit(Exit::Hypercall, &[(gpr::RAX, FIRST), (gpr::RBX, 40), (gpr::RCX, 2)]);
        assert_eq!(rig.register(gpr::RAX), result);
    }
}

#[test]
fn the_next_boot_has_no_hypercall_page() {
    let mut rig = Rig::boot(|parts, _| parts.config.hypercalls = Hypercalls::Kernel);
    let call = |rig: &mut Rig, number| {
        rig.exit(Exit::Hypercall, &[(gpr::RAX, number), (gpr::RBX, 0x5000)]);
        rig.register(gpr::RAX)
    };
    assert_eq!([call(&mut rig, REGISTER_PAGE), call(&mut rig, RING)], [0; 2]);
    rig.port_out(0xcf9, Width::Byte, 6);
    rig.settle();
    assert_eq!(call(&mut rig, RING), INVALID & 0xffff_ffff);
}

#[test]
fn an_idle_guest_needs_no_timer() {
    let mut rig = Rig::plain();
    rig.enable_interrupts().exit(Exit::Halt, &[]);
    assert_eq!((rig.timer(), rig.step()), (Instant::NEVER, Poll::Sleep(Instant::NEVER)));
}

#[test]
fn spinning_yields_and_a_bus_lock_is_throttled() {
    let mut rig = Rig::plain();
    rig.wait(SECOND);
    assert_eq!(rig.exit(Exit::Spinning, &[]), Poll::Yield);
    let resume = rig.host.now().after(Duration::from_micros(100));
    assert_eq!(rig.exit(Exit::BusLock, &[]), Poll::Nap(resume));
}

#[test]
fn an_instruction_that_is_not_emulated_stops_a_kernel_and_faults_a_process() {
    const FLD: [u8; 2] = [0xd9, 0x03];
    let mut rig = Rig::plain();
    rig.vcpu().state.cs.selector = 3;
    rig.mmio(&FLD, 0xf000_0000, false);
    assert_eq!(rig.vcpu().exceptions, [Exception::InvalidOpcode]);
    rig.vcpu().state.cs.selector = 0;
    rig.mmio(&FLD, 0xf000_0000, false);
    rig.settle();
    assert!(rig.log().starts_with("web stopped: an instruction that is not emulated"));
}
