//! What stands in for the networks in a host that is built without them.

use hardtack_boot::{Cpu, Machine, fatal};
use hardtack_cpu::ApicId;
use hardtack_manifest::Payload;
use hardtack_mmu::{Arena, Extent, OutOfMemory};
use hardtack_vmm::{BuildError, Context, Nics, Poll, Task};

use crate::assemble::{Home, Tenant};
use crate::console::Relay;

pub(crate) enum Networks {}

impl Networks {
    pub fn new(
        _: &Machine,
        payload: &Payload,
        _: &mut Home,
        _: &mut Relay,
        _: ApicId,
    ) -> Result<Option<Self>, BuildError> {
        if payload.host().networks.is_some() {
            fatal(format_args!(
                "the appliance has networks, and this host was built without: turn on the feature \
                 `network` of the crate hardtack"
            ));
        }
        Ok(None)
    }

    pub fn nics_of(&mut self, _: usize) -> (Nics, heapless::Vec<Extent, 0>) {
        match *self {}
    }

    pub fn into_task(
        self,
        _: &mut Arena,
        _: &[Tenant],
        _: Relay,
    ) -> Result<&'static mut NetworkTask, OutOfMemory> {
        match self {}
    }
}

pub(crate) enum NetworkTask {}

impl<B> Task<B, Cpu> for NetworkTask {
    fn run(&mut self, _: &mut Context<B, Cpu>) -> Poll {
        match *self {}
    }
}
