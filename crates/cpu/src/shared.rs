//! Internal to Hardtack's crates. The parts of setting a CPU up that both backends do alike.

use core::fmt;

use crate::speculation::MitigationPlan;
use crate::{ExtendedState, msr};

/// The MSRs that a guest reads and writes without an exit, on a CPU with this `plan`.
pub fn passthrough_msrs(plan: &MitigationPlan, cpu: ExtendedState) -> impl Iterator<Item = u32> {
    let guest = plan.guest();
    let optional = [
        cpu.tsc_aux.then_some(msr::TSC_AUX),
        (guest.spec_ctrl != 0 && plan.host_spec_ctrl() == 0).then_some(msr::SPEC_CTRL),
        (guest.pred_cmd != 0).then_some(msr::PRED_CMD),
        guest.flush_cmd.then_some(msr::FLUSH_CMD),
    ];
    msr::GUEST_OWNED.into_iter().chain(optional.into_iter().flatten())
}

/// Continues a banner with the names of the `features` that are in use, and then with the rest.
pub fn write_features(f: &mut fmt::Formatter<'_>, features: &[(&str, bool)]) -> fmt::Result {
    for (wanted, mut separator) in [(true, ", "), (false, "; without ")] {
        for (name, _) in features.iter().filter(|(_, in_use)| *in_use == wanted) {
            write!(f, "{separator}{name}")?;
            separator = ", ";
        }
    }
    Ok(())
}
