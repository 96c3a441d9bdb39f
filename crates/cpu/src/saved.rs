//! All that a backend holds of a vCPU, as vendor-neutral plain data. Internal to Hardtack's crates.

use hardtack_types::snapshot::{Archive, Snapshot};
use hardtack_types::{high32, snapshot};

use crate::State;
use crate::cpuid::{self, EXTENDED};
use crate::resident::{AREA, Registers};

/// A vCPU between two instructions. An interrupt that is only on offer is no part of it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "each is named by its register")]
pub struct SavedVcpu {
    /// SS has the privilege level.
    pub state: State,
    pub dr6: u64,
    pub dr7: u64,
    /// The causes of a #DB that an interrupt shadow holds back, as DR6 would show them.
    pub pending_debug: u64,
    pub pat: u64,
    /// STAR, LSTAR, CSTAR, SFMASK and KERNEL_GS_BASE.
    pub syscall: [u64; 5],
    /// SYSENTER's CS, ESP and EIP.
    pub sysenter: [u64; 3],
    pub shadow: Shadow,
    pub event: PendingEvent,
    /// The guest is in its NMI handler.
    pub blocks_nmis: bool,
    pub resident: Registers,
    /// An XSAVE area in the standard form.
    pub xsave: [u8; AREA],
}

/// What holds interrupts back for one instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "each is named by its instruction")]
pub enum Shadow {
    None,
    Sti,
    MovSs,
}

/// What the next entry would deliver.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PendingEvent {
    /// Nothing.
    None,
    /// An interrupt that has been acknowledged.
    Interrupt(u8),
    /// An exception, and its error code.
    Exception(u8, Option<u32>),
}

impl Default for SavedVcpu {
    fn default() -> Self {
        Self {
            state: State::default(),
            dr6: 0,
            dr7: 0,
            pending_debug: 0,
            pat: 0,
            syscall: [0; _],
            sysenter: [0; _],
            shadow: Shadow::None,
            event: PendingEvent::None,
            blocks_nmis: false,
            resident: Registers::default(),
            xsave: [0; _],
        }
    }
}

impl SavedVcpu {
    /// Whether the host can write its system-call MSRs without a fault.
    pub fn has_legal_msrs(&self) -> bool {
        let unused =
            u64::BITS.saturating_sub((cpuid::host(EXTENDED + 8, 0).eax >> 8 & 0xff).max(48));
        let is_canonical = |at: u64| (at << unused).cast_signed() >> unused == at.cast_signed();
        let [_star, lstar, cstar, sfmask, kernel_gs_base] = self.syscall;
        high32(sfmask) == 0 && [lstar, cstar, kernel_gs_base].into_iter().all(is_canonical)
    }
}

snapshot!(SavedVcpu {
    state,
    dr6,
    dr7,
    pending_debug,
    pat,
    syscall,
    sysenter,
    shadow,
    event,
    blocks_nmis,
    resident,
    xsave
});

impl Snapshot for Shadow {
    fn visit(&mut self, archive: &mut Archive) {
        archive.one_of(self, &[Self::None, Self::Sti, Self::MovSs]);
    }
}

impl Snapshot for PendingEvent {
    fn visit(&mut self, archive: &mut Archive) {
        let (vector, code) = archive.pass(match *self {
            Self::None => (0, None),
            Self::Interrupt(vector) => (vector, None),
            Self::Exception(vector, code) => (vector, code),
        });
        archive.one_of(self, &[Self::None, Self::Interrupt(vector), Self::Exception(vector, code)]);
    }
}
