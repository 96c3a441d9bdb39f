//! Steering a guest from a task that wraps its first vCPU's, as the self-test does.

use hardtack_cpu::{Backend, Platform, Reset, State, Vcpu};

use super::{Activity, Run, VcpuTask};
use crate::exits::Kind;
use crate::guest::reason::Reason;
use crate::{Context, Count};

impl<B: Backend, H> VcpuTask<B, H> {
    /// Whether it is between two boots. The step that ends this has loaded the guest's RAM, and
    /// has not run the guest.
    pub fn is_parked(&self) -> bool {
        self.model.activity == Activity::Parked
    }

    /// How many `hlt` instructions have exited in all its boots.
    pub fn halt_exits(&self) -> u64 {
        self.model.tally.of(Kind::Halt).map_or(0, Count::get)
    }

    /// Replaces the registers with `state`, unchecked.
    pub fn start_from<P>(&mut self, context: &mut Context<B, P>, state: &State) {
        self.vcpu.reset(&mut context.backend, Reset::Init, state);
        self.model.cpuid.follow_cr4(state.cr4);
    }

    /// Stops the guest, if it runs.
    pub fn dismiss(&mut self, platform: &mut impl Platform) {
        Run { vcpu: &mut self.vcpu, model: &mut self.model, platform }.stop(Reason::Dismissed);
    }

    /// Makes a guest that has stopped for good boot again.
    pub fn revive(&mut self) {
        self.model.guest.revive();
    }
}
