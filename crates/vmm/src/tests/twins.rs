//! Fuzzes the handover with twins. Both guests do the same, and one is saved and restored on the way, which
//! must change nothing that it can see. A damaged record must not panic or hang the host that reads it.

use std::time::Duration;

use hardtack_cpu::spec::gpr;
use hardtack_cpu::{Exit, PortAccess};
use hardtack_harness::Input;
use hardtack_manifest::layout::{IO_APIC, port, slot};
use hardtack_types::Width::{Byte, Dword};

use super::rig::{EOI, ICR, Rig, bar, config_space};
use crate::{Fate, Parts};

/// The 8259s, the 8254, the RTC, the UART, the PM registers that start nothing, and PCI's address.
const PORTS: [u16; 22] = [
    0x20,
    0x21,
    0xa0,
    0xa1,
    0x4d0,
    0x40,
    0x42,
    0x43,
    0x61,
    0x70,
    0x71,
    port::COM1,
    port::COM1 + 1,
    port::COM1 + 2,
    port::COM1 + 3,
    port::COM1 + 4,
    port::COM1 + 5,
    port::COM1 + 7,
    port::PM1_CONTROL - 4,
    port::PM1_CONTROL - 2,
    0xcf8,
    0xcfc,
];
/// The x2APIC's TPR, timer, LINT0 and self-IPI; the TSC and its deadline; the PAT, kvmclock's and an inert one.
const MSRS: [u32; 13] = [
    0x808,
    0x832,
    0x835,
    0x838,
    0x839,
    0x83e,
    0x83f,
    0x10,
    0x6e0,
    0x277,
    0x4b56_4d01,
    0x4b56_4d04,
    0x17a,
];

pub(super) fn two_vcpus(parts: &mut Parts, _: &mut hardtack_mmu::Arena) {
    parts.config.cpus = 2;
}

pub(super) fn booted() -> Rig {
    let mut rig = Rig::boot(two_vcpus);
    rig.enable_both_vcpus().start_virtio(slot::RNG, 1);
    rig
}

/// Has the guest do one thing, and returns all that it saw.
pub(super) fn act(rig: &mut Rig, input: &mut Input) -> Vec<u64> {
    let windows = [
        bar(slot::RNG),
        bar(slot::RNG) + 0x3000,
        config_space(slot::RNG) + 0x3c,
        bar(slot::WATCHDOG),
        IO_APIC.0,
    ];
    let at = input.pick(&windows) + 4 * input.below(6_u64);
    let (port, msr) = (input.pick(&PORTS), input.pick(&MSRS));
    rig.on(input.below(2));
    match input.below(12) {
        0..3 => rig.port_out(port, Byte, input.u8().into()),
        3 => _ = rig.port_in(port, Byte),
        4 | 5 => rig.write_msr(msr, input.below(0x6_0000)),
        6 => _ = rig.exit(Exit::ReadMsr, &[(gpr::RCX, msr.into())]),
        7 => rig.store(at, Dword, input.below(0x100)),
        8 => _ = rig.load(at),
        9 => rig.write_msr(ICR, input.below(2_u64) << 32 | u64::from(input.u8())),
        10 => rig.write_msr(EOI, 0),
        _ => rig.host.advance(Duration::from_micros(input.below(20_000))),
    }
    let mut seen = Vec::new();
    for vcpu in 0..2 {
        seen.extend(rig.on(vcpu).interrupts().into_iter().map(u64::from));
        seen.extend(rig.vcpu().state.registers);
        seen.push(std::mem::take(&mut rig.vcpu().exceptions).len() as u64);
    }
    seen
}

/// The harness.
pub fn harness(input: &mut Input) {
    let (mut steady, mut old, mut new) = (booted(), booted(), Rig::new(two_vcpus));
    let scripts = [(); 2].map(|()| input.bytes(700));
    let [before, after] = [&scripts[0], &scripts[1]];
    let mut in_step = |twin: &mut Rig, script| {
        let (mut first, mut second) = (Input::new(script), Input::new(script));
        while first.more() {
            assert_eq!(act(twin, &mut first), act(&mut steady, &mut second));
        }
    };
    in_step(&mut old, before);
    old.pause();

    let mut record = old.record();
    let is_damaged = input.flag() && input.mangle(&mut record);
    let fate = new.take_over(&old, record);
    new.settle();
    let goes_on = new.log() == "web goes on, after a pause of 0 ms\n";
    if !is_damaged {
        assert_eq!((fate, goes_on), (Some(Fate::Paused), true));
        return in_step(&mut new, after);
    }
    input.reach(if goes_on { "damage that goes unnoticed" } else { "a refusal" }, true);
    let script = &mut Input::new(after);
    while script.more() {
        let access = PortAccess {
            port: script.pick(&PORTS),
            width: Byte,
            write: script.flag(),
            string: false,
        };
        new.on(script.below(2)).vcpu().script.push_back(Exit::Port(access));
        new.wait(Duration::from_micros(script.number() % (1 << 40)));
    }
}

#[test]
fn a_handover_changes_nothing_and_no_record_harms_the_host() {
    hardtack_harness::check(harness, 60, &["damage that goes unnoticed", "a refusal"]);
}
