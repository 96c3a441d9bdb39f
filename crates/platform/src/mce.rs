//! Machine checks (Intel SDM vol. 3, chapter 17; AMD APM vol. 2, chapter 9).

use core::fmt;

use hardtack_cpu::msr;
use hardtack_types::low32;

use crate::apic::LocalApic;
use crate::cpu_registers::{CpuRegisters, ThisCpu};
use crate::fatal::fatal;

const MCG_CTL: u32 = 0x17b;
/// In MCG_CAP.
const HAS_MCG_CTL: u64 = 1 << 8;
/// The offsets of MCi_STATUS and MCi_ADDR from a bank's MCi_CTL.
const STATUS: u32 = 1;
const ADDRESS: u32 = 2;
const VALID: u64 = 1 << 63;

/// The banks, by their first MSR.
fn banks(cpu: &impl CpuRegisters) -> impl Iterator<Item = u32> {
    let count = low32(cpu.read(msr::MCG_CAP).unwrap_or(0) & 0xff).min(32);
    (msr::MC0_CTL..).step_by(4).take(count as usize)
}

/// Has `cpu` report every kind of error. What its banks hold from before this boot is cleared, or
/// a later report would blame it.
pub(crate) fn enable(cpu: &impl CpuRegisters) {
    if cpu.read(msr::MCG_CAP).is_some_and(|capabilities| capabilities & HAS_MCG_CTL != 0) {
        cpu.write(MCG_CTL, u64::MAX);
    }
    for bank in banks(cpu) {
        cpu.write(bank, u64::MAX);
        cpu.write(bank | STATUS, 0);
    }
}

/// Reports a machine check. It is fatal, as no guest's data can be trusted.
pub(crate) fn machine_check() -> ! {
    let details = fmt::from_fn(|f| {
        banks(&ThisCpu).zip(0u32..).try_for_each(|(first, bank)| {
            let [status, address] =
                [STATUS, ADDRESS].map(|offset| msr::try_read(first | offset).unwrap_or(0));
            if status & VALID == 0 {
                return Ok(());
            }
            write!(f, "\nbank {bank}: status {status:#x} address {address:#x}")
        })
    });
    let cpu = LocalApic::current().id().0;
    fatal(format_args!(
        "machine check on APIC ID {cpu}: the hardware is at fault; look at the firmware's event \
         log{details}"
    ))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cpu_registers::fake::FakeCpu;

    #[test]
    fn every_bank_reports_and_starts_empty_and_so_does_the_global_control_if_there_is_one() {
        for (capabilities, global) in [(0x102, u64::MAX), (0x002, 0)] {
            let msrs = [(0x179, capabilities), (0x17b, 0), (0x404, 0), (0x405, VALID), (0x408, 0)];
            let cpu = FakeCpu::new(&[], &msrs);
            enable(&cpu);
            let values = [0x17b, 0x404, 0x405, 0x408].map(|msr| cpu.read(msr).unwrap());
            assert_eq!(values, [global, u64::MAX, 0, 0]);
        }
    }
}
