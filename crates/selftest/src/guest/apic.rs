//! A guest's driver for its local APIC, in either mode.

use hardtack_cpu::msr;
use hardtack_types::{join32, low32};

use super::spec::apic::*;
use super::traps::Cpu;
use super::{SeqCst, ops};
use crate::map;

/// The vector that tests use, in priority class 4.
pub const VECTOR: u8 = 0x45;

pub fn enable() {
    write(SVR, SVR_ON);
}

pub fn enable_x2apic() {
    ops::wrmsr(msr::APIC_BASE, ops::rdmsr(msr::APIC_BASE) | BASE_X2APIC);
    Cpu::this().x2apic.store(true, SeqCst);
    enable();
}

/// The register's MSR, in x2APIC mode.
fn as_msr(register: u32) -> Option<u32> {
    Cpu::this().x2apic.load(SeqCst).then_some(msr::X2APIC_FIRST + register / 16)
}

pub fn read(register: u32) -> u32 {
    match as_msr(register) {
        Some(number) => low32(ops::rdmsr(number)),
        None => ops::load(map::APIC + u64::from(register)),
    }
}

pub fn write(register: u32, value: u32) {
    match as_msr(register) {
        Some(number) => ops::wrmsr(number, value.into()),
        None => ops::store(map::APIC + u64::from(register), value),
    }
}

pub fn eoi() {
    write(EOI, 0);
}

pub fn send(destination: u32, command: u32) {
    if let Some(number) = as_msr(ICR) {
        return ops::wrmsr(number, join32(destination, command));
    }
    write(ICR_HIGH, destination << ID_SHIFT);
    write(ICR, command);
}

/// Sends [`VECTOR`], with these other bits of the command.
pub fn interrupt(destination: u32, how: u32) {
    send(destination, how | u32::from(VECTOR));
}

/// How often this vCPU has received [`VECTOR`].
pub fn taken() -> u32 {
    Cpu::this().count(VECTOR)
}
