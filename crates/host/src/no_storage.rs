//! What stands in for the machine's disks in a host that is built without them.

use hardtack_boot::{Cpu, Machine, fatal};
use hardtack_cpu::ApicId;
use hardtack_manifest::{Guest, Payload};
use hardtack_mmu::{Arena, Extent, OutOfMemory};
use hardtack_vmm::{Context, Leases, Poll, Task};

use crate::assemble::{Home, Tenant};
use crate::console::Relay;

pub(crate) enum Storage {}

impl Storage {
    pub fn new(
        _: &Machine,
        _: &Payload,
        guests: &[Guest],
        _: &mut Home,
        _: ApicId,
    ) -> Result<Option<Self>, OutOfMemory> {
        if guests.iter().flat_map(|guest| &guest.disks).any(|disk| disk.target.is_some()) {
            fatal(format_args!(
                "the appliance uses the machine's disks, and this host was built without: turn on \
                 the feature `storage` of the crate hardtack"
            ));
        }
        Ok(None)
    }

    pub fn leases_of(&mut self, _: usize) -> (Leases, heapless::Vec<Extent, 0>) {
        match *self {}
    }

    pub fn into_task(
        self,
        _: &mut Arena,
        _: &[Tenant],
        _: Relay,
    ) -> Result<&'static mut StorageTask, OutOfMemory> {
        match self {}
    }
}

pub(crate) enum StorageTask {}

impl<B> Task<B, Cpu> for StorageTask {
    fn run(&mut self, _: &mut Context<B, Cpu>) -> Poll {
        match *self {}
    }
}
