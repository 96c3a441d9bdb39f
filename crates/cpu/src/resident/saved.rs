//! Copying the resident registers to and from a [`SavedVcpu`].

use core::arch::asm;

use hardtack_types::{high32, snapshot};
use zerocopy::{FromBytes, IntoBytes};

use super::{ExtendedState, Resident, SaveArea};
use crate::SavedVcpu;
use crate::spec::xcr0;

/// Places in an XSAVE area (Intel SDM vol. 1, 10.5.1 and 13.4.2).
const MXCSR: usize = 24;
const HEADER: usize = 512;
/// What an MXCSR_MASK of zero stands for.
const OLDEST_MXCSR_MASK: u32 = 0xffbf;

/// Those that are not in the XSAVE area.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Registers {
    pub xcr0: u64,
    pub pkru: u32,
    pub breakpoints: [u64; 4],
    pub tsc_aux: u64,
    pub spec_ctrl: u64,
}

snapshot!(Registers { xcr0, pkru, breakpoints, tsc_aux, spec_ctrl });

fn field<T: FromBytes>(area: &[u8], at: usize) -> T {
    area.get(at..)
        .and_then(|rest| T::read_from_prefix(rest).ok())
        .map_or_else(T::new_zeroed, |it| it.0)
}

#[doc(hidden)]
impl Resident {
    /// Copies state that is not loaded.
    pub fn export(&self, to: &mut SavedVcpu) {
        let Self { area, xcr0, pkru, breakpoints, tsc_aux, spec_ctrl, loaded: _ } = self;
        to.resident = Registers {
            xcr0: *xcr0,
            pkru: *pkru,
            breakpoints: *breakpoints,
            tsc_aux: *tsc_aux,
            spec_ctrl: *spec_ctrl,
        };
        to.xsave.copy_from_slice(area.as_bytes());
    }

    /// Replaces state that is not loaded, unless loading it on `cpu`, which is this one, would fault
    /// (SDM vol. 1, 13.8.1). Only the bits `spec_ctrl_mask` of SPEC_CTRL are kept.
    #[must_use]
    pub fn import(&mut self, from: &SavedVcpu, cpu: ExtendedState, spec_ctrl_mask: u64) -> bool {
        let Registers { xcr0, pkru, breakpoints, tsc_aux, spec_ctrl } = from.resident;
        let [in_use, reserved @ ..] = field::<[u64; 8]>(&from.xsave, HEADER);
        let is_legal = (xcr0 == xcr0::X87 || cpu.allows(xcr0))
            && in_use & !cpu.components == 0
            && reserved == [0; 7]
            && field::<u32>(&from.xsave, MXCSR) & !mxcsr_mask() == 0
            && high32(tsc_aux) == 0;
        if is_legal {
            self.area.as_mut_bytes().copy_from_slice(&from.xsave);
            (self.xcr0, self.pkru, self.breakpoints) = (xcr0, pkru, breakpoints);
            (self.tsc_aux, self.spec_ctrl) = (tsc_aux, spec_ctrl & spec_ctrl_mask);
        }
        is_legal
    }
}

/// The bits of MXCSR that this CPU has (SDM vol. 1, 11.6.6).
fn mxcsr_mask() -> u32 {
    let mut area: SaveArea = zerocopy::FromZeros::new_zeroed();
    // SAFETY: every 64-bit CPU has the instruction, and the area is aligned and large enough.
    unsafe { asm!("fxsave64 [{}]", in(reg) &raw mut area, options(nostack, preserves_flags)) };
    let [_, mask] = field::<[u32; 2]>(area.as_bytes(), MXCSR);
    if mask == 0 { OLDEST_MXCSR_MASK } else { mask }
}

#[cfg(test)]
mod tests {
    use hardtack_mmu::{Arena, FramePool};

    use super::*;

    #[test]
    fn only_what_the_cpu_would_load_is_imported() {
        let pool = FramePool::over(vec![0; 1 << 16].leak());
        let mut resident = Resident::new(&mut Arena::new(&pool)).unwrap();
        let cpu = ExtendedState { components: 0b111, tsc_aux: true, spec_ctrl: true };
        let (mut good, mut back) = (SavedVcpu::default(), SavedVcpu::default());
        good.resident =
            Registers { xcr0: 7, pkru: 1, breakpoints: [2, 3, 4, 5], tsc_aux: 6, spec_ctrl: 4 };
        (good.xsave[HEADER], good.xsave[MXCSR], good.xsave[600]) = (0b110, 0x80, 9);
        assert!(resident.import(&good, cpu, 7));

        let faults: [fn(&mut SavedVcpu); 6] = [
            |it| it.resident.xcr0 = 0b101,
            |it| it.resident.xcr0 = 0xe7,
            |it| it.resident.tsc_aux = 1 << 32,
            |it| it.xsave[HEADER] = 0x20,
            |it| it.xsave[HEADER + 15] = 0x80,
            |it| it.xsave[MXCSR + 3] = 1,
        ];
        for spoil in faults {
            let mut bad = good.clone();
            spoil(&mut bad);
            assert!(!resident.import(&bad, cpu, 7));
        }
        resident.export(&mut back);
        assert_eq!(back, good);
    }
}
