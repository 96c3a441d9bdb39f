//! The host's local APIC (Intel SDM vol. 3, chapter 11), as an x2APIC where it can be one and
//! the firmware does not object.

use core::sync::atomic::{AtomicU32, AtomicU64, Ordering};

use hardtack_cpu::{ApicId, PostedInterruptDescriptor, cpuid, msr};
use hardtack_mmu::Extent;
use hardtack_types::{PAGE_SIZE, join32, low32, to_usize};

use crate::cpu_registers::{CpuRegisters, ThisCpu};
use crate::nmi_kick;

/// The host's vectors, beside [`PostedInterruptDescriptor::NOTIFICATION`]. No other module picks
/// one. The serial port and the power button share the first.
pub(crate) const IO_VECTOR: u8 = 0x20;
pub(crate) const FIRST_DEVICE_VECTOR: u8 = 0x21;
pub(crate) const LAST_DEVICE_VECTOR: u8 = 0x3f;
/// Those for the devices that guests own.
pub const GUEST_VECTORS: core::ops::Range<u8> = 0x40..0xf0;
/// The last that goes to `trap`.
pub(crate) const LAST_TRAP: u8 =
    if cfg!(feature = "passthrough") { GUEST_VECTORS.end - 1 } else { LAST_DEVICE_VECTOR };
const WAKE_VECTOR: u32 = 0xf0;
pub(crate) const TIMER_VECTOR: u8 = 0xf2;
const SPURIOUS_VECTOR: u32 = 0xff;

const ID: u32 = 0x20;
const VERSION: u32 = 0x30;
const TASK_PRIORITY: u32 = 0x80;
pub(crate) const EOI: u32 = 0xb0;
const SPURIOUS: u32 = 0xf0;
const IN_SERVICE: u32 = 0x100;
const LVT_CMCI: u32 = 0x2f0;
const COMMAND: u32 = 0x300;
const COMMAND_HIGH: u32 = 0x310;
const LVT_TIMER: u32 = 0x320;
const LVT_THERMAL: u32 = 0x330;
const LVT_COUNTERS: u32 = 0x340;
const LVT_LINT0: u32 = 0x350;
const LVT_LINT1: u32 = 0x360;
const LVT_ERROR: u32 = 0x370;
const INITIAL_COUNT: u32 = 0x380;
const CURRENT_COUNT: u32 = 0x390;
const DIVIDE: u32 = 0x3e0;

const BASE_BOOT_CPU: u64 = 1 << 8;
const BASE_X2APIC: u64 = 1 << 10;
const BASE_ENABLE: u64 = 1 << 11;
const BASE_ADDRESS: u64 = 0x000f_ffff_ffff_f000;
pub(crate) const SOFTWARE_ENABLE: u32 = 1 << 8;
/// The number of LVT_THERMAL among the entries.
const THERMAL_ENTRY: u32 = 5;
pub(crate) const DELIVERY_MODE: u32 = 7 << 8;
pub(crate) const SMI: u32 = 2 << 8;
const NMI: u32 = 4 << 8;
const INIT: u32 = 5 << 8;
const STARTUP: u32 = 6 << 8;
const SENDING: u32 = 1 << 12;
const ASSERT: u32 = 1 << 14;
pub(crate) const MASKED: u32 = 1 << 16;
pub(crate) const PERIODIC: u32 = 1 << 17;
pub(crate) const TSC_DEADLINE_MODE: u32 = 2 << 17;
const ALL_OTHERS: u32 = 3 << 18;
const DIVIDE_BY_ONE: u32 = 0xb;

/// Whether xAPIC mode is locked out, and the bit of ARCH_CAPABILITIES that says that it can be.
const XAPIC_DISABLE_STATUS: u32 = 0xbd;
const HAS_XAPIC_DISABLE: u64 = 1 << 21;
/// The highest APIC ID that an xAPIC can send to.
pub(crate) const LAST_XAPIC: ApicId = ApicId(0xfe);

/// The thermal LVT entry of every CPU: masked, unless the firmware takes that interrupt as an SMI.
static THERMAL: AtomicU32 = AtomicU32::new(MASKED | SPURIOUS_VECTOR);
/// The xAPIC's page, or zero in x2APIC mode, for the interrupt stub.
pub(crate) static XAPIC: AtomicU64 = AtomicU64::new(0);

/// Whether the boot CPU, whose APIC ID is `id`, is to be in x2APIC mode: if that is `wanted`, or if
/// xAPIC mode cannot be used.
fn uses_x2apic(cpu: &impl CpuRegisters, wanted: bool, id: ApicId) -> bool {
    let is_set = |msr, bit: u64| cpu.read(msr).is_some_and(|value| value & bit != 0);
    let is_locked =
        || is_set(msr::ARCH_CAPABILITIES, HAS_XAPIC_DISABLE) && is_set(XAPIC_DISABLE_STATUS, 1);
    cpu.has(cpuid::X2APIC) && (wanted || id > LAST_XAPIC || is_locked())
}

/// The APIC of whichever CPU uses it.
#[derive(Clone, Copy)]
pub struct LocalApic {
    xapic: u64,
}

impl LocalApic {
    /// The APIC as [`Self::init`] left it.
    #[inline]
    pub fn current() -> Self {
        Self { xapic: XAPIC.load(Ordering::Relaxed) }
    }

    /// Whether every CPU is in x2APIC mode.
    pub fn is_x2apic() -> bool {
        Self::current().xapic == 0
    }

    /// Chooses the mode for every CPU, and sets the boot CPU's up.
    pub fn init(wants_x2apic: bool) -> Self {
        let base = ThisCpu.read(msr::APIC_BASE).unwrap_or(0);
        if !uses_x2apic(&ThisCpu, wants_x2apic, Self::current().id()) {
            XAPIC.store(base & BASE_ADDRESS, Ordering::Relaxed);
        }
        let this = Self::current();
        this.enter_mode(&ThisCpu);
        if this.last_entry() >= THERMAL_ENTRY && this.read(LVT_THERMAL) & DELIVERY_MODE == SMI {
            THERMAL.store(this.read(LVT_THERMAL), Ordering::Relaxed);
        }
        this.reset();
        this
    }

    /// Sets a secondary CPU's APIC up like the boot CPU's.
    pub(crate) fn init_secondary() -> Self {
        let this = Self::current();
        this.enter_mode(&ThisCpu);
        this.reset();
        this
    }

    /// An x2APIC is reached by way of an xAPIC, and left by turning it off (SDM 11.12.5).
    fn enter_mode(self, cpu: &impl CpuRegisters) {
        const MODE: u64 = BASE_ENABLE | BASE_X2APIC;
        if self.xapic == 0 {
            cpu.change(msr::APIC_BASE, BASE_ENABLE, BASE_ENABLE);
            return cpu.change(msr::APIC_BASE, MODE, MODE);
        }
        if cpu.read(msr::APIC_BASE).is_some_and(|base| base & BASE_X2APIC != 0) {
            cpu.change(msr::APIC_BASE, MODE, 0);
        }
        cpu.change(msr::APIC_BASE, MODE, BASE_ENABLE);
    }

    /// The number of the last entry of its local vector table.
    fn last_entry(self) -> u32 {
        self.read(VERSION) >> 16 & 0xff
    }

    /// Enables the APIC, with nothing in service and every source masked but NMIs and the
    /// firmware's.
    pub(crate) fn reset(self) {
        const OFF: u32 = MASKED | SPURIOUS_VECTOR;
        let base = ThisCpu.read(msr::APIC_BASE).unwrap_or(0);
        self.write(SPURIOUS, SOFTWARE_ENABLE | SPURIOUS_VECTOR);
        self.write(TASK_PRIORITY, 0);
        let thermal = THERMAL.load(Ordering::Relaxed);
        let optional = [(LVT_COUNTERS, OFF), (LVT_THERMAL, thermal), (LVT_CMCI, OFF)];
        let optional = optional.into_iter().take(self.last_entry().saturating_sub(3) as usize);
        for (entry, value) in
            [(LVT_TIMER, OFF), (LVT_LINT0, OFF), (LVT_ERROR, OFF)].into_iter().chain(optional)
        {
            self.write(entry, value);
        }
        self.write(LVT_LINT1, if base & BASE_BOOT_CPU != 0 { NMI } else { NMI | MASKED });
        self.write(DIVIDE, DIVIDE_BY_ONE);
        // A kernel that left by kexec may have been in the middle of interrupts.
        self.end_all_interrupts();
    }

    pub(crate) fn end_all_interrupts(self) {
        for word in (IN_SERVICE..).step_by(0x10).take(8) {
            (0..self.read(word).count_ones()).for_each(|_| self.send_eoi());
        }
    }

    /// The page to map, unless it is an x2APIC.
    pub(crate) fn page(self) -> Option<Extent> {
        (self.xapic != 0)
            .then(|| Extent::covering(self.xapic..self.xapic.saturating_add(PAGE_SIZE)))
    }

    /// Whether an IPI can address `cpu`.
    pub(crate) fn reaches(self, cpu: ApicId) -> bool {
        self.xapic == 0 || cpu <= LAST_XAPIC
    }

    /// Its ID.
    pub fn id(self) -> ApicId {
        // Before `init` there is no telling the mode, so ask the CPU.
        match cpuid::host(0xb, 0) {
            leaf if self.xapic == 0 && leaf.ebx != 0 => ApicId(leaf.edx),
            _ if self.xapic == 0 => ApicId(cpuid::host(1, 0).ebx >> 24),
            _ => ApicId(self.read(ID) >> 24),
        }
    }

    pub(crate) fn send_eoi(self) {
        self.write(EOI, 0);
    }

    /// Lets the timer interrupt, by TSC deadline or by one-shot count.
    pub(crate) fn start_timer(self, by_deadline: bool) {
        self.write(INITIAL_COUNT, 0);
        let mode = if by_deadline { TSC_DEADLINE_MODE } else { 0 };
        self.write(LVT_TIMER, u32::from(TIMER_VECTOR) | mode);
        // A deadline that overtakes the change of mode is ignored (SDM 11.5.4.1).
        core::sync::atomic::fence(Ordering::SeqCst);
    }

    /// Starts the one-shot timer, or with zero stops it.
    #[inline]
    pub(crate) fn set_count(self, count: u32) {
        self.write(INITIAL_COUNT, count);
    }

    pub(crate) fn count(self) -> u32 {
        self.read(CURRENT_COUNT)
    }

    #[inline]
    pub(crate) fn kick(self, cpu: ApicId) {
        if !nmi_kick::is_lent(cpu) {
            self.send(cpu, WAKE_VECTOR);
        } else if nmi_kick::claim_kick(cpu) {
            self.send(cpu, NMI);
        }
    }

    /// Raises a guest's `vector` on `cpu`, if that has lent its APIC.
    #[inline(always)]
    pub fn raise_direct(self, cpu: ApicId, vector: u8) {
        if nmi_kick::is_lent(cpu) {
            self.send(cpu, vector.into());
        }
    }

    #[inline]
    pub(crate) fn notify(self, cpu: ApicId) {
        self.send(cpu, PostedInterruptDescriptor::NOTIFICATION.0.into());
    }

    /// Raises one of the [`GUEST_VECTORS`] on `cpu`, as a device would. This is for the self-test.
    pub fn raise_guest_vector(self, cpu: ApicId, vector: u8) {
        if GUEST_VECTORS.contains(&vector) {
            self.send(cpu, vector.into());
        }
    }

    /// Like [`Self::kick`], for the NMI handler, which may run between the two ICR writes of an
    /// IPI.
    pub(crate) fn kick_from_nmi(self, cpu: ApicId) {
        let destination = (self.xapic != 0).then(|| self.read(COMMAND_HIGH));
        self.kick(cpu);
        if let Some(destination) = destination {
            self.write(COMMAND_HIGH, destination);
        }
    }

    /// Raises the task priority, so that no interrupt but an NMI ends a deep sleep.
    pub(crate) fn ignore_interrupts(self) {
        self.write(TASK_PRIORITY, 0xff);
    }

    pub(crate) fn send_nmi(self, cpu: ApicId) {
        self.send(cpu, NMI);
    }

    pub(crate) fn nmi_others(self) {
        self.send(ApicId(0), NMI | ALL_OTHERS);
    }

    pub(crate) fn send_init(self, cpu: ApicId) {
        self.send(cpu, INIT);
    }

    pub(crate) fn send_startup(self, cpu: ApicId, page: u8) {
        self.send(cpu, STARTUP | u32::from(page));
    }

    #[inline]
    fn send(self, ApicId(cpu): ApicId, command: u32) {
        if self.xapic == 0 {
            // SAFETY: the APIC is an x2APIC. Writing its MSRs does not wait for earlier stores,
            // hence the fences (SDM 11.12.3).
            unsafe {
                core::arch::asm!("mfence", "lfence", options(nostack, preserves_flags));
                msr::write(msr::X2APIC_FIRST | COMMAND >> 4, join32(cpu, command | ASSERT));
            }
            return;
        }
        (0..100_000).find(|_| self.read(COMMAND) & SENDING == 0);
        self.write(COMMAND_HIGH, cpu << 24);
        self.write(COMMAND, command | ASSERT);
    }

    fn register(self, offset: u32) -> *mut u32 {
        core::ptr::with_exposed_provenance_mut(to_usize(self.xapic | u64::from(offset)))
    }

    #[inline]
    fn read(self, offset: u32) -> u32 {
        // SAFETY: `init` set the mode that `xapic` tells, and every address space maps its page.
        unsafe {
            match self.xapic {
                0 => low32(msr::read(msr::X2APIC_FIRST | offset >> 4)),
                _ => self.register(offset).read_volatile(),
            }
        }
    }

    #[inline]
    fn write(self, offset: u32, value: u32) {
        // SAFETY: as in `read`.
        unsafe {
            match self.xapic {
                0 => msr::write(msr::X2APIC_FIRST | offset >> 4, value.into()),
                _ => self.register(offset).write_volatile(value),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cpu_registers::fake::FakeCpu;

    #[test]
    fn x2apic_mode_is_left_unless_it_is_wanted_or_the_only_one() {
        let cpu =
            |status| FakeCpu::new(&[], &[(0x10a, 1 << 21), (0xbd, status)]).with(cpuid::X2APIC);
        assert!(uses_x2apic(&cpu(0), true, ApicId(0)) && !uses_x2apic(&cpu(0), false, ApicId(0)));
        assert!(uses_x2apic(&cpu(1), false, ApicId(0)) && uses_x2apic(&cpu(0), false, ApicId(256)));
        assert!(!uses_x2apic(&FakeCpu::new(&[], &[]), true, ApicId(0)));
    }

    #[test]
    fn modes_change_only_in_the_steps_that_the_cpu_allows() {
        const PAGE: u64 = 0xfee0_0000;
        for (from, xapic, to, steps) in
            [(0xc00, PAGE, 0x800, 2), (0, 0, 0xc00, 2), (0x800, 0, 0xc00, 1), (0xc00, 0, 0xc00, 0)]
        {
            let cpu = FakeCpu::new(&[], &[(msr::APIC_BASE, PAGE | from)]);
            LocalApic { xapic }.enter_mode(&cpu);
            assert_eq!(
                (cpu.read(msr::APIC_BASE), cpu.writes.take().len()),
                (Some(PAGE | to), steps)
            );
        }
    }
}
