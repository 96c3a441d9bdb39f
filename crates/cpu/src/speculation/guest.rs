//! The speculation controls that a guest gets for its own mitigations: each one that the hardware
//! has and that is passed through, and no other. They do not depend on the host's mitigations being
//! on.

use super::spec::{Capabilities, feature, pred_cmd, spec_ctrl};
use super::{MitigationPlan, Vendor, vulnerabilities};
use crate::cpuid::{AUTO_IBRS, Feature, Leaf};

/// The registers that go with [`MitigationPlan::guest_cpuid`]. Each write must reach the hardware,
/// and a write of any other bit raises #GP in the guest.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct GuestControls {
    /// The valid bits of SPEC_CTRL. With none, there is no such MSR.
    pub spec_ctrl: u64,
    /// The valid bits of PRED_CMD. With none, there is no such MSR.
    pub pred_cmd: u64,
    /// Whether there is a FLUSH_CMD, whose one valid bit is bit 0.
    pub flush_cmd: bool,
    /// What ARCH_CAPABILITIES reads as, if there is one.
    pub arch_capabilities: Option<u64>,
    /// Whether EFER bit 21 is valid.
    pub auto_ibrs: bool,
}

const SPEC_CTRL_BITS: &[(Feature, u64)] = &[
    (feature::IBRS_IBPB, spec_ctrl::IBRS),
    (feature::AMD_IBRS, spec_ctrl::IBRS),
    (feature::STIBP, spec_ctrl::STIBP),
    (feature::AMD_STIBP, spec_ctrl::STIBP),
    (feature::SSBD, spec_ctrl::SSBD),
    (feature::AMD_SSBD, spec_ctrl::SSBD),
    (feature::PSFD, spec_ctrl::PSFD),
    (feature::AMD_PSFD, spec_ctrl::PSFD),
    (feature::IPRED_CTRL, spec_ctrl::IPRED_DIS),
    (feature::RRSBA_CTRL, spec_ctrl::RRSBA_DIS),
    (feature::DDPD_U, spec_ctrl::DDPD_U),
    (feature::BHI_CTRL, spec_ctrl::BHI_DIS_S),
];

const PRED_CMD_BITS: &[(Feature, u64)] = &[
    (feature::IBRS_IBPB, pred_cmd::IBPB),
    (feature::AMD_IBPB, pred_cmd::IBPB),
    (feature::SBPB, pred_cmd::SBPB),
];

const OTHER_CONTROLS: &[Feature] = &[feature::L1D_FLUSH, feature::ARCH_CAPABILITIES, AUTO_IBRS];

/// CPUID bits that only describe the hardware, and control nothing.
const INFORMATIONAL_BITS: &[Feature] = &[
    feature::MD_CLEAR,
    feature::MCDT_NO,
    feature::IBRS_ALWAYS_ON,
    feature::STIBP_ALWAYS_ON,
    feature::IBRS_PREFERRED,
    feature::IBRS_SAME_MODE,
    feature::SSB_NO,
    feature::BTC_NO,
    feature::IBPB_RET,
    feature::VERW_CLEAR,
    feature::IBPB_BRTYPE,
    feature::SRSO_NO,
    feature::SRSO_USER_KERNEL_NO,
    feature::TSA_SQ_NO,
    feature::TSA_L1_NO,
    feature::TSA_FILL_NO,
];

/// Hidden from guests. Two enumerate MSRs that the host keeps to itself, and the third concerns
/// only a nested hypervisor.
const WITHHELD: Capabilities =
    Capabilities::TSX_CTRL.union(Capabilities::GDS_CTRL).union(Capabilities::SKIP_L1DFL_VMENTRY);

impl MitigationPlan {
    /// The controls that a guest on this CPU gets.
    pub fn guest(&self) -> GuestControls {
        let cpu = &self.identity;
        let valid = |bits: &[(Feature, u64)]| {
            bits.iter().filter(|(feature, _)| cpu.has(*feature)).fold(0, |all, (_, bit)| all | bit)
        };
        let mut capabilities =
            Capabilities::from_bits_truncate(cpu.readings.arch_capabilities).difference(WITHHELD);
        if !cpu.has_ibrs() {
            capabilities.remove(Capabilities::IBRS_ALL);
        }
        // No hardware sets this bit. Without it, a guest assumes that it is affected.
        if cpu.vendor == Vendor::Intel
            && !cpu.virtualized()
            && !vulnerabilities::has_its_within_a_guest(cpu)
        {
            capabilities.insert(Capabilities::ITS_NO);
        }
        GuestControls {
            spec_ctrl: valid(SPEC_CTRL_BITS),
            pred_cmd: valid(PRED_CMD_BITS),
            flush_cmd: cpu.has(feature::L1D_FLUSH),
            arch_capabilities: cpu.has(feature::ARCH_CAPABILITIES).then_some(capabilities.bits()),
            auto_ibrs: cpu.has(AUTO_IBRS),
        }
    }

    /// The speculation bits to set in a guest's CPUID result for a leaf: this CPU's own, and those
    /// that its model and microcode imply. They lie in leaves 7 (subleaves 0 and 2), 0x80000008 and
    /// 0x80000021, which the guest's highest leaf and subleaf must reach.
    pub fn guest_cpuid(&self, leaf: u32, subleaf: u32) -> Leaf {
        let controls = SPEC_CTRL_BITS.iter().chain(PRED_CMD_BITS).map(|(feature, _)| feature);
        let mut answer = Leaf::default();
        for &feature in controls.chain(OTHER_CONTROLS).chain(INFORMATIONAL_BITS) {
            if (feature.leaf, feature.subleaf) == (leaf, subleaf) && self.identity.has(feature) {
                answer.set(feature, true);
            }
        }
        answer
    }
}
