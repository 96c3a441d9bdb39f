//! VMRUN's consistency checks (15.5.1, 15.20, 15.25.4), in software. The CPU reports only
//! VMEXIT_INVALID, and these name the field at fault.

use hardtack_cpu::spec::{attribute, cr0, cr4, efer, vector};

use crate::spec::{NESTED_PAGING, event, exit};
use crate::vmcb::Fields;

/// CR4 bits that no AMD CPU defines.
const CR4_RESERVED: u64 = !0x00f7_1fff;
/// EFER bits that no AMD CPU defines.
const EFER_RESERVED: u64 = !0x0036_fd01;

/// The first rule that `vmcb` breaks, on a CPU with `physical_bits` of address.
pub(crate) fn broken_rule(vmcb: &Fields, physical_bits: u32) -> Option<&'static str> {
    let long = vmcb.efer & efer::LME != 0 && vmcb.cr0 & cr0::PG != 0;
    let both = attribute::LONG | attribute::BIG;
    let beyond = |address: u64| address >> physical_bits != 0;
    let memory_type = |byte| matches!(byte, 0 | 1 | 4..=7);
    let rules = [
        (vmcb.efer & efer::SVME == 0, "EFER.SVME is clear"),
        (vmcb.cr0 & (cr0::CD | cr0::NW) == cr0::NW, "CR0.NW is set without CR0.CD"),
        (vmcb.cr0 >> 32 != 0, "CR0 has bits above 31"),
        (long && beyond(vmcb.cr3), "CR3 has bits beyond the physical address width"),
        (vmcb.cr4 & CR4_RESERVED != 0, "CR4 has a reserved bit"),
        (vmcb.dr6 >> 32 != 0, "DR6 has bits above 31"),
        (vmcb.dr7 >> 32 != 0, "DR7 has bits above 31"),
        (vmcb.efer & EFER_RESERVED != 0, "EFER has a reserved bit"),
        (long && vmcb.cr4 & cr4::PAE == 0, "EFER.LME and CR0.PG are set without CR4.PAE"),
        (long && vmcb.cr0 & cr0::PE == 0, "EFER.LME and CR0.PG are set without CR0.PE"),
        (long && vmcb.cs.attributes & both == both, "CS.L and CS.D are both set in long mode"),
        (!vmcb.intercepts(exit::VMRUN), "VMRUN is not intercepted"),
        (beyond(vmcb.iopm_base | vmcb.msrpm_base), "a permission map lies beyond physical memory"),
        (!is_injectable(vmcb.event_inj), "the injected event has an illegal type or vector"),
        (vmcb.asid == 0, "the ASID is zero"),
        (vmcb.nested_control != NESTED_PAGING, "nested paging is not the only mode that is on"),
        (beyond(vmcb.nested_cr3), "the nested CR3 has bits beyond the physical address width"),
        (!vmcb.pat.to_le_bytes().into_iter().all(memory_type), "the PAT has a reserved type"),
    ];
    rules.into_iter().find_map(|(broken, rule)| broken.then_some(rule))
}

fn is_injectable(event: u64) -> bool {
    let number = hardtack_types::low8(event);
    match event & (event::VALID | event::TYPE) ^ event::VALID {
        event::INTERRUPT | event::NMI | event::SOFTWARE => true,
        event::EXCEPTION => number < vector::EXTERNAL && number != vector::NMI,
        _ => event & event::VALID == 0,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Model;

    #[test]
    fn each_mistake_is_named() {
        type Mistake = fn(&mut Fields);
        let mistakes: [(Mistake, &str); 18] = [
            (|v| v.efer &= !efer::SVME, "SVME"),
            (|v| v.cr0 |= cr0::NW, "CR0.NW"),
            (|v| v.cr0 |= 1 << 32, "CR0 has"),
            (|v| v.cr3 = 1 << 50, "CR3 has"),
            (|v| v.cr4 |= 1 << 13, "CR4 has"),
            (|v| v.dr6 |= 1 << 63, "DR6"),
            (|v| v.dr7 |= 1 << 32, "DR7"),
            (|v| v.efer |= 1 << 9, "EFER has"),
            (|v| v.cr4 &= !cr4::PAE, "without CR4.PAE"),
            (|v| v.cr0 &= !cr0::PE, "without CR0.PE"),
            (|v| v.cs.attributes |= attribute::BIG, "CS.L"),
            (|v| v.intercepts[4] = 0, "VMRUN"),
            (|v| v.msrpm_base = 1 << 48, "permission map"),
            (|v| v.event_inj = event::VALID | event::EXCEPTION | 2, "injected event"),
            (|v| v.asid = 0, "ASID"),
            (|v| v.nested_control = 3, "nested paging"),
            (|v| v.nested_cr3 = 1 << 48, "nested CR3"),
            (|v| v.pat = 0x0200, "PAT"),
        ];
        for (mistake, expected) in mistakes {
            let mut model = Model::new(0);
            let vmcb = model.vcpu.vmcb.fields_mut();
            vmcb.asid = 1;
            assert_eq!(broken_rule(vmcb, 48), None);
            mistake(vmcb);
            let rule = broken_rule(vmcb, 48).unwrap();
            assert!(rule.contains(expected), "{rule} is not about {expected}");
        }
    }
}
