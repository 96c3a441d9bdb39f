//! Steering a guest from a task that wraps its first vCPU's, as the self-test does.

use hardtack_cpu::{Backend, Platform, Reset, State, Vcpu};

use super::{Activity, VcpuTask};
use crate::Context;
use crate::guest::life::Reason;

impl<B: Backend, H> VcpuTask<B, H> {
    /// Whether it is between two boots. The step that ends this has loaded the guest's RAM, and
    /// has not run the guest.
    pub fn is_parked(&self) -> bool {
        self.model.activity == Activity::Parked
    }

    /// How many `hlt` instructions have exited in this boot.
    pub fn halt_exits(&self) -> u64 {
        self.model.halt_exits
    }

    /// Replaces the registers with `state`, unchecked.
    pub fn start_from<P>(&mut self, context: &mut Context<B, P>, state: &State) {
        self.vcpu.reset(&mut context.backend, Reset::Init, state);
        self.model.cpuid.follow_cr4(state.cr4);
    }

    /// Stops the guest, if it runs.
    pub fn dismiss(&mut self, platform: &impl Platform) {
        let witness = (self.model.index, self.vcpu.state());
        self.model.guest.stop(platform, Reason::Dismissed, Some(witness));
    }

    /// Makes a guest that has stopped for good boot again, with no pause.
    pub fn revive(&mut self) {
        if let Some(leader) = &mut self.leader {
            leader.last_start = None;
            self.model.guest.revive();
        }
    }
}
