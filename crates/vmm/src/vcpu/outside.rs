//! A vCPU's accesses to the appliance's own devices.

use hardtack_cpu::{Platform, Vcpu};
use hardtack_types::Width;

use super::Run;
use crate::device::Access;
use crate::guest::outside::Space;

impl<V: Vcpu, P: Platform> Run<'_, V, P> {
    /// Writes `value`, or without one reads. Where no device is, a read gives all ones.
    #[inline(never)]
    pub(super) fn outside(
        &mut self,
        space: Space,
        at: u64,
        width: Width,
        value: Option<u64>,
    ) -> u64 {
        let guest = self.model.guest;
        let Some(mapped) = guest.outside.iter().find(|mapped| mapped.has(space, at)) else {
            return u64::MAX;
        };
        let (offset, mut state) = (at.wrapping_sub(*mapped.range.start()), mapped.state.lock());
        let access = Access::new(
            offset,
            width,
            self.model.clock.at(self.platform.read_tsc()),
            &guest.memory,
        );
        let result = match value {
            Some(value) => {
                state.device.write(&access, value & width.mask());
                0
            }
            None => state.device.read(&access) & width.mask(),
        };
        let level = state.device.is_interrupting();
        if let Some(line) = mapped.line
            && core::mem::replace(&mut state.interrupting, level) != level
        {
            self.set_isa_irq(line, level);
        }
        result
    }
}
