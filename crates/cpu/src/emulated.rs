//! The state that only an emulated instruction changes.

use crate::{Resident, SegmentState};

/// Internal to Hardtack's crates. The instruction emulator's access to a [`Vcpu`](crate::Vcpu).
pub trait Emulated {
    /// Sets RIP, and RFLAGS to a value that differs only in RF and the status flags.
    fn jump(&mut self, rip: u64, rflags: u64);

    /// Sets ES, CS, SS, DS, FS, GS, LDTR or TR, by its index in that list. The privilege level
    /// stays.
    fn load_segment(&mut self, index: u8, segment: SegmentState);

    /// Starts an interrupt shadow, which blocks interrupts for one instruction, as a load of SS
    /// does.
    fn begin_shadow(&mut self);

    /// Like [`Vcpu::raise`](crate::Vcpu::raise), for any fault but #PF.
    fn fault(&mut self, vector: u8, code: Option<u32>);

    /// The guest's vector registers and PKRU.
    fn resident(&mut self) -> &mut Resident;
}
