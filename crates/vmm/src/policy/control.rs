//! Which values of CR4, EFER and the PAT a guest may load. Any other is its #GP.

use hardtack_cpu::cpuid;
use hardtack_cpu::spec::{cr0, cr4, efer};
use hardtack_emulate::Paging;

use super::cpuid::Cpuid;

const CR3_PCID: u64 = 0xfff;

/// A bit that CPUID did not offer could turn on registers that nobody switches.
pub fn allows_cr4(offered: &Cpuid, now: Paging, value: u64) -> bool {
    let always = cr4::TSD | cr4::DE | cr4::PSE | cr4::PAE | cr4::MCE | cr4::PGE | cr4::PCE;
    let optional = [
        (cpuid::VME, cr4::VME | cr4::PVI),
        (cpuid::UMIP, cr4::UMIP),
        (cpuid::FSGSBASE, cr4::FSGSBASE),
        (cpuid::PCID, cr4::PCIDE),
        (cpuid::XSAVE, cr4::OSXSAVE),
        (cpuid::SMEP, cr4::SMEP),
        (cpuid::SMAP, cr4::SMAP),
        (cpuid::PKU, cr4::PKE),
    ];
    let optional = optional.into_iter().filter(|(feature, _)| offered.has(*feature));
    let legal = optional.fold(always | cr4::OSFXSR | cr4::OSXMMEXCPT, |all, (_, bits)| all | bits);
    let long = now.efer & efer::LMA != 0;
    let enables_pcids = value & !now.cr4 & cr4::PCIDE != 0;
    value & !legal == 0
        && (!long || value & cr4::PAE != 0)
        && (!enables_pcids || long && now.cr3 & CR3_PCID == 0)
}

pub fn allows_efer(offered: &Cpuid, now: Paging, value: u64) -> bool {
    let auto_ibrs = if offered.has(cpuid::AUTO_IBRS) { efer::AUTO_IBRS } else { 0 };
    let legal = efer::SCE | efer::LME | efer::LMA | efer::NXE | auto_ibrs;
    value & !legal == 0 && (now.cr0 & cr0::PG == 0 || (value ^ now.efer) & efer::LME == 0)
}

pub fn allows_pat(value: u64) -> bool {
    value.to_le_bytes().into_iter().all(|kind| matches!(kind, 0 | 1 | 4..=7))
}

#[cfg(test)]
mod tests {
    use hardtack_cpu::cpuid::Leaf;

    use super::*;
    use crate::policy::cpuid::tests::{everything, table};

    const LONG: Paging =
        Paging { cr0: cr0::PG | cr0::PE, cr3: 0x1000, cr4: cr4::PAE, efer: efer::LME | efer::LMA };

    fn legal_bits(allows: impl Fn(u64) -> bool) -> u64 {
        (0..64).map(|bit| 1 << bit).filter(|&bit| allows(bit)).sum()
    }

    #[test]
    fn cr4_takes_only_what_cpuid_offered() {
        let (rich, poor) = (table(&everything), table(&|_, _| Leaf::default()));
        assert_eq!(legal_bits(|bit| allows_cr4(&rich, LONG, cr4::PAE | bit)), 0x77_0fff);
        assert_eq!(legal_bits(|bit| allows_cr4(&poor, LONG, cr4::PAE | bit)), 0x7fc);
    }

    #[test]
    fn cr4_respects_the_paging_mode() {
        let (offered, pcids) = (table(&everything), cr4::PAE | cr4::PCIDE);
        assert!(!allows_cr4(&offered, LONG, 0));
        assert!(!allows_cr4(&offered, Paging { cr3: 0x1008, ..LONG }, pcids));
        assert!(!allows_cr4(&offered, Paging::default(), pcids));
        assert!(allows_cr4(&offered, Paging { cr3: 0x1008, cr4: pcids, ..LONG }, pcids));
    }

    #[test]
    fn efer_hides_svm_and_keeps_its_mode_under_paging() {
        let offered = table(&everything);
        assert_eq!(legal_bits(|bit| allows_efer(&offered, Paging::default(), bit)), 0xd01);
        assert!(!allows_efer(&offered, LONG, efer::SCE));
    }

    #[test]
    fn the_pat_has_no_reserved_type() {
        assert!(allows_pat(hardtack_cpu::spec::PAT_RESET));
        assert!(!allows_pat(2 << 56) && !allows_pat(8));
    }
}
