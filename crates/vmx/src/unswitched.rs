//! The guest registers that AMD-V's VMCB holds and a VMCS does not. The host uses none of them, so
//! they stay loaded while it runs, like [`Resident`](hardtack_cpu::Resident).

use core::arch::asm;

use hardtack_cpu::spec::dr6;
use hardtack_cpu::{SavedVcpu, msr};

const MSRS: [u32; 5] = [msr::STAR, msr::LSTAR, msr::CSTAR, msr::SFMASK, msr::KERNEL_GS_BASE];

/// One vCPU's system-call MSRs, CR2 and DR6. While they are loaded in the CPU, this copy is stale.
#[derive(Default)]
pub(crate) struct Unswitched {
    msrs: [u64; MSRS.len()],
    cr2: u64,
    dr6: u64,
    loaded: bool,
}

impl Unswitched {
    /// Applies an INIT. The state must not be loaded.
    pub fn init(&mut self, cr2: u64) {
        (self.cr2, self.dr6) = (cr2, dr6::RESET);
    }

    /// In the order of [`SavedVcpu::syscall`]. The state must not be loaded.
    pub fn msrs(&self) -> [u64; MSRS.len()] {
        self.msrs
    }

    /// Takes them from `saved`, unless loading them would fault. The state must not be loaded.
    #[must_use]
    pub fn import_msrs(&mut self, saved: &SavedVcpu) -> bool {
        saved.has_legal_msrs().then(|| self.msrs = saved.syscall).is_some()
    }

    pub fn load(&mut self) {
        self.loaded = true;
        for (number, value) in MSRS.into_iter().zip(self.msrs) {
            // SAFETY: the value is zero, legal or was read from this register, and the host makes no
            // system calls and never runs SWAPGS.
            unsafe { msr::write(number, value) };
        }
        self.set_cr2(self.cr2);
        self.set_dr6(self.dr6);
    }

    pub fn save(&mut self) {
        if self.loaded {
            // SAFETY: every 64-bit CPU has them.
            self.msrs = MSRS.map(|number| unsafe { msr::read(number) });
            (self.cr2, self.dr6, self.loaded) = (self.cr2(), self.dr6(), false);
        }
    }

    pub fn cr2(&self) -> u64 {
        let mut value = self.cr2;
        if self.loaded {
            // SAFETY: reading it has no effect.
            unsafe { asm!("mov {}, cr2", out(reg) value, options(nomem, nostack)) };
        }
        value
    }

    pub fn set_cr2(&mut self, value: u64) {
        self.cr2 = value;
        if self.loaded {
            // SAFETY: the host survives no page fault of its own, so it has no use for CR2.
            unsafe { asm!("mov cr2, {}", in(reg) value, options(nomem, nostack)) };
        }
    }

    pub fn dr6(&self) -> u64 {
        let mut value = self.dr6;
        if self.loaded {
            // SAFETY: reading it has no effect, as an exit clears DR7.GD.
            unsafe { asm!("mov {}, dr6", out(reg) value, options(nomem, nostack)) };
        }
        value
    }

    pub fn set_dr6(&mut self, value: u64) {
        self.dr6 = hardtack_types::low32(value).into();
        if self.loaded {
            // SAFETY: only the upper half can fault, and the host sets no breakpoints.
            unsafe { asm!("mov dr6, {}", in(reg) self.dr6, options(nomem, nostack)) };
        }
    }
}
