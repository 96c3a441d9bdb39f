//! Copying the resident registers to and from a [`SavedVcpu`].

use hardtack_types::{high32, snapshot};
use zerocopy::{FromBytes, IntoBytes};

use super::{ExtendedState, Resident};
use crate::SavedVcpu;
use crate::cpuid::{self, EXTENDED};
use crate::spec::xcr0;

/// Places in an XSAVE area (Intel SDM vol. 1, 10.5.1 and 13.4.2).
const MXCSR: usize = 24;
const HEADER: usize = 512;
/// Every CPU with nested paging has MXCSR's low half.
const MXCSR_BITS: u32 = 0xffff;
/// AMD's misaligned SSE mode: its bit in MXCSR, and in ECX of CPUID 8000_0001.
const MISALIGNED_MASK: u32 = 1 << 17;
const HAS_MISALIGNED: u32 = 1 << 7;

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

/// The bits of MXCSR that this CPU has.
fn mxcsr_mask() -> u32 {
    let has_misaligned = cpuid::host(EXTENDED + 1, 0).ecx & HAS_MISALIGNED != 0;
    MXCSR_BITS | if has_misaligned { MISALIGNED_MASK } else { 0 }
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
