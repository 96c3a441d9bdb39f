//! The pipes and the bounce buffer between a disk's user and its drive.

use hardtack_mmu::{Access, Arena, Dma, DmaMap, DmaRange, Extent, OutOfMemory};
use hardtack_platform::DISK_BELL;
use hardtack_storage::{BOUNCE_SLOTS, Client, Grant, IO_CHUNK, Limits, Pipes};
use hardtack_sync::{Receiver, Sender};
use hardtack_vmm::{BlockChannel, Waker};

use super::grants::Granted;
use crate::guest::BuiltGuest;
use crate::services::service::Setup;

/// The service's end of one block channel.
pub struct HostEnd {
    pub drive: usize,
    /// It is no guest's index if the channel is the host's own.
    pub guest: usize,
    pub grant: Grant,
    limits: Limits,
    bounce: DmaRange,
    pub requests: Receiver,
    /// Sends completions.
    pub answers: Sender,
}

impl HostEnd {
    /// Makes the channel of a disk, and returns both ends. A guest's address space gets its pages.
    pub fn open(
        setup: &mut Setup,
        disk: &Granted,
        limits: Limits,
    ) -> Result<(Self, BlockChannel), OutOfMemory> {
        let (&Granted { guest, drive, grant, preload, .. }, pool) = (disk, &setup.machine.pool);
        let pipes = Arena::new(pool).zeroed::<Pipes>()?;
        let mut buffer =
            Dma::new(&mut Arena::new(pool), preload.len().max(BOUNCE_SLOTS * IO_CHUNK))?;
        buffer.write(0, preload);
        let (shared, bounce) = (Extent::holding(pipes), buffer.range());
        setup.io.map(shared, Access::Data)?;
        match setup.specs.get_mut(guest) {
            Some(spec) => spec.shared_pages.extend([shared, pages_of(bounce)]),
            None => setup.io.map(pages_of(bounce), Access::Data)?,
        }
        let ((sender, requests), (answers, receiver)) =
            (pipes.requests.split(), pipes.answers.split());
        let (task, shape) = (Waker { bell: &DISK_BELL, cpu: setup.cpu }, grant.shape);
        let user = BlockChannel { sender, receiver, bounce: buffer, task, shape, limits };
        Ok((Self { drive, guest, grant, limits, bounce, requests, answers }, user))
    }

    /// What its drive has to reach: the bounce buffer, and the guest's RAM unless all data bounces.
    pub fn dma_targets(&self, guests: &[BuiltGuest]) -> impl Iterator<Item = Extent> {
        let guest = guests.get(self.guest).filter(|_| self.limits.spans != 0);
        let ram = guest.into_iter().flat_map(|it| it.guest.memory().regions()).map(|it| it.extent);
        ram.chain([pages_of(self.bounce)])
    }

    /// Once the `guests` have their RAM.
    pub fn into_client(self, guests: &[BuiltGuest]) -> Client {
        let Self { guest, grant, limits, bounce, requests, answers, .. } = self;
        let ram = guests.get(guest).map_or_else(DmaMap::empty, |it| DmaMap::of(it.guest.memory()));
        Client { guest, grant, ram, bounce, limits, requests, answers }
    }
}

fn pages_of(range: DmaRange) -> Extent {
    Extent::covering(range.start().get()..range.end())
}
