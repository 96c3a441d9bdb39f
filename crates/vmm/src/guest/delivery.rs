//! Carrying interrupts to a guest's vCPUs.

use core::sync::atomic::Ordering;

use hardtack_cpu::Platform;
use hardtack_types::{Instant, Vector, low8};
use hardtack_vdev::chipset::Chipset;
use hardtack_vdev::lapic::Address;
use hardtack_vdev::message::{DeliveryMode, Destination, Message, Trigger};
use hardtack_vdev::msi::Msi;

use super::{Guest, Peer};

/// Marks a vector in [`Guest::extint`].
const PENDING: u32 = 1 << 8;

impl Peer {
    #[inline]
    fn address(&self) -> Address {
        self.address.load(Ordering::Acquire).into()
    }

    pub fn publish(&self, address: Address) {
        self.address.store(address.into(), Ordering::Release);
    }
}

impl Guest {
    /// The vector that the 8259s hold out.
    #[inline]
    pub(crate) fn extint(&self) -> Option<Vector> {
        let word = self.extint.load(Ordering::Acquire);
        (word != 0).then_some(Vector(low8(word.into())))
    }
}

/// Sends on behalf of one vCPU, which must answer its own doorbell before its next entry.
pub(crate) struct Courier<'a, P> {
    pub guest: &'a Guest,
    pub sender: &'a Peer,
    pub platform: &'a P,
}

impl<P: Platform> Courier<'_, P> {
    #[inline]
    pub fn wake(&self, peer: &Peer) {
        if peer.waker.bell.ring() && !core::ptr::eq(peer, self.sender) {
            self.platform.kick(peer.waker.cpu);
        }
    }

    #[inline]
    pub fn send(&self, message: Message) {
        let matches = |peer: &&Peer| peer.address().matches(&message.destination);
        // An APIC's ID is its vCPU's index unless the guest has changed it.
        if let Destination::Physical(id) = message.destination
            && let Some(peer) = self.guest.peers.get(id as usize).filter(matches)
        {
            return self.post(peer, message);
        }
        let matching = self.guest.peers.iter().filter(matches);
        if message.mode != DeliveryMode::LowestPriority {
            return matching.for_each(|peer| self.post(peer, message));
        }
        // The vector picks, as in recent chipsets, which keeps each interrupt on one CPU.
        let mut willing = matching.filter(|peer| peer.address().is_enabled());
        let choice = usize::from(message.vector.0).checked_rem(willing.clone().count());
        choice.and_then(|nth| willing.nth(nth)).inspect(|peer| self.post(peer, message));
    }

    pub fn send_msi(&self, msi: Msi) {
        Message::from_msi(msi).inspect(|&message| self.send(message));
    }

    #[inline]
    fn post(&self, peer: &Peer, message: Message) {
        match message.mode {
            DeliveryMode::Fixed | DeliveryMode::LowestPriority => {
                let (vector, level) = (message.vector, message.trigger == Trigger::Level);
                if !level && peer.posted.post(vector, || self.platform.notify(peer.waker.cpu)) {
                    return;
                }
                peer.mailbox.post_vector(vector, level);
            }
            DeliveryMode::Nmi => peer.mailbox.post_nmi(),
            DeliveryMode::Init => peer.mailbox.post_init(),
            DeliveryMode::StartUp => peer.mailbox.post_startup(message.vector.0),
            // There is no system management mode, and the 8259s are wired to LINT0 alone.
            DeliveryMode::Smi | DeliveryMode::ExtInt => return,
        }
        self.wake(peer);
    }

    /// Lets `act` use the chipset, and sets `due` to its next deadline, which the sender keeps.
    pub fn chipset<R>(&self, due: &mut Instant, act: impl FnOnce(&mut Chipset) -> R) -> R {
        let mut chipset = self.guest.chipset.lock();
        let result = act(&mut chipset);
        *due = self.follow(&chipset);
        result
    }

    /// Tells the first vCPU what the 8259s hold out now, and returns the chipset's deadline.
    #[inline(never)]
    fn follow(&self, chipset: &Chipset) -> Instant {
        let extint = chipset.pic_pending().map_or(0, |vector| PENDING | u32::from(vector.0));
        // Only the holder of the lock writes it.
        if self.guest.extint.load(Ordering::Relaxed) != extint {
            self.guest.extint.store(extint, Ordering::Release);
            self.guest.peers.first().inspect(|first| self.wake(first));
        }
        chipset.deadline()
    }
}
