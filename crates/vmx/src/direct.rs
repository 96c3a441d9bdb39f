//! The direct profile, in which the guest has its CPU's own APIC.
//!
//! Without external-interrupt exiting, the guest's RFLAGS.IF masks physical interrupts, and without
//! the TPR shadow or CR8 exiting its CR8 is the physical TPR. NMIs still exit. With virtual NMIs a
//! guest cannot block them, so the profile needs those.

use hardtack_cpu::Vcpu;
use hardtack_cpu::direct::DirectAccess;
use hardtack_cpu::spec::rflags;
use x86::vmx::vmcs::guest;

use crate::VmxVcpu;
use crate::features::{Controls, Feature};
use crate::instructions::{vmread, vmwrite};
use crate::spec::{Pin, Primary, activity};
use crate::vmcs::Field;

/// The features that would stand between the guest and the APIC.
pub(crate) const UNUSED: Feature = Feature::TPR_SHADOW
    .union(Feature::VIRTUAL_INTERRUPTS)
    .union(Feature::POSTED)
    .union(Feature::TIMER);

/// The controls that the profile clears, always or at times.
pub(crate) const PIN: u32 = Pin::EXTERNAL_INTERRUPT_EXITING.bits();
pub(crate) const PRIMARY: u32 = CR8_EXITING | Primary::HLT_EXITING.bits();
const CR8_EXITING: u32 = Primary::CR8_LOAD_EXITING.union(Primary::CR8_STORE_EXITING).bits();

pub(crate) fn relax(controls: &mut Controls) {
    controls.pin &= !PIN;
    controls.primary &= !CR8_EXITING;
}

impl VmxVcpu {
    #[cold]
    pub(crate) fn change_direct_access(&mut self, access: DirectAccess) {
        self.direct = Some(access);
        access.msrs().for_each(|(msr, is_open)| self.msr_bitmap.set_allowed(msr, is_open));
        self.vmcs.set_bits(Field::Primary, Primary::HLT_EXITING.bits(), !access.halt);
    }

    /// After an exit: ends a halt that the exit came in. Returns whether that had interrupts off, in
    /// which case it is made to look like the exit of a `hlt` that has no length.
    ///
    /// # Safety
    /// The VMCS must be current.
    #[inline(always)]
    pub(crate) unsafe fn end_halt(&mut self) -> bool {
        if vmread(guest::ACTIVITY_STATE) != activity::HLT {
            return false;
        }
        // SAFETY: the caller's promise.
        unsafe { vmwrite(guest::ACTIVITY_STATE, activity::ACTIVE) };
        self.vmcs.set_cached(Field::InstructionLength, 0);
        self.rflags() & rflags::IF == 0
    }
}
