//! A guest's NIC: virtio-net over a channel to the network service.

use core::sync::atomic::Ordering;

use hardtack_sync::{NetChannel, NetEndpoint, Receiver, RxEndpoint};
#[cfg(any(test, feature = "handover"))]
use hardtack_types::snapshot::{Archive, Snapshot};
use hardtack_types::{Instant, low8};
use hardtack_vdev::virtio::{
    AdaptivePolling, Fault, Features, MAX_MULTIQUEUE, Net, NetBackend, VirtioPci,
};

use super::device::{DeviceIo, PollReason, PowerOn, Status};
use super::virtio::{VirtioBackend, owner, prepare_poll, serve};
use crate::scheduler::Waker;

/// What the host provides for one NIC.
pub struct Nic {
    /// The guest's end of the channel.
    pub plug: NetEndpoint,
    /// The network service, at the other end.
    pub switch: Waker,
    /// The NIC's MAC address.
    pub mac: [u8; 6],
    /// The MTU of its network.
    pub mtu: u16,
}

/// A NIC's channels for its receive queues after the first. Internal to Hardtack's crates.
pub type RxQueues = heapless::Vec<RxEndpoint<Receiver>, { MAX_MULTIQUEUE as usize - 1 }>;

/// A NIC with a pipe for each receive queue. Its transmit queues share one.
pub(crate) struct MultiqueueNic {
    nic: Nic,
    more: RxQueues,
    selected: u8,
}

impl MultiqueueNic {
    pub fn new(nic: Nic, more: RxQueues) -> Self {
        Self { nic, more, selected: 0 }
    }

    fn receiver(&mut self, pair: u8) -> &mut Receiver {
        let queue = self.more.get_mut(usize::from(pair).wrapping_sub(1));
        queue.map_or(&mut self.nic.plug.receiver, |queue| &mut queue.pipe)
    }
}

type Function = VirtioPci<Net<MultiqueueNic>>;

fn pair_of(queue: u16) -> u8 {
    low8((queue >> 1).into())
}

/// A pair's receive queue and transmit queue (virtio 1.2, 5.1.2).
fn queues_of(pair: u8) -> [u16; 2] {
    [Net::<Nic>::RECEIVE, Net::<Nic>::TRANSMIT].map(|which| u16::from(pair) << 1 | which)
}

/// Whether the caller takes the signals of a pair's receive queue, or was the last to serve it.
fn receives(pci: &mut Function, pair: u8) -> bool {
    let listener = pci.device_mut().backend_mut().receiver(pair).listener(0);
    pci.acts_for(listener) || pci.is_server_of(queues_of(pair)[0])
}

/// The polling state of a transmit queue, if the caller is polling that.
fn polled(pci: &mut Function, queue: u16) -> Option<&mut AdaptivePolling> {
    let is_own = pci.is_server_of(queue);
    let polling = pci.device_mut().polling_of(pair_of(queue))?;
    (is_own && polling.deadline() != Instant::NEVER).then_some(polling)
}

pub(crate) struct SwitchPort;

impl VirtioBackend for SwitchPort {
    type Device = Net<MultiqueueNic>;

    /// Wakes the switch if it waits for the frames that were sent, or for the room that was made.
    fn update(&mut self, pci: &mut Function, io: &dyn DeviceIo) -> Status {
        let (now, mut deadline, mut next_poll) = (io.now(), Instant::NEVER, Instant::NEVER);
        let mut must_wake = pci.device_mut().backend_mut().nic.plug.sender.must_wake();
        for pair in 0..pci.device_mut().pairs() {
            let [_, transmit] = queues_of(pair);
            // Moderation needs a timer only once it holds a frame back. That frame signals.
            let ends = pci.device_mut().deadline_of(pair, now);
            if ends != Instant::NEVER
                && receives(pci, pair)
                && pci.device_mut().backend_mut().receiver(pair).peek().is_some()
            {
                deadline = deadline.min(ends);
            }
            next_poll =
                next_poll.min(polled(pci, transmit).map_or(Instant::NEVER, |it| it.deadline()));
            must_wake |= pci.device_mut().backend_mut().receiver(pair).must_wake();
        }
        if must_wake {
            io.wake(&pci.device_mut().backend_mut().nic.switch);
        }
        Status {
            deadline: deadline.min(next_poll),
            is_polling: next_poll != Instant::NEVER,
            ..Status::IDLE
        }
    }

    /// Only one vCPU hears of room to send, so it wakes every queue that waits for that.
    fn poll(&mut self, pci: &mut Function, reason: PollReason, io: &dyn DeviceIo) {
        let now = io.now();
        for pair in 0..pci.device_mut().pairs() {
            let [receive, transmit] = queues_of(pair);
            for queue in receives(pci, pair).then_some(receive).into_iter().chain([transmit]) {
                if pci.device_mut().is_waiting(queue, now) {
                    pci.wake(queue);
                }
            }
            if let Some(polling) = polled(pci, transmit) {
                prepare_poll(polling, reason);
                pci.wake(transmit);
            }
        }
    }

    fn serve(&mut self, pci: &mut Function, queue: u16, io: &dyn DeviceIo) {
        let (pair, owner) = (pair_of(queue), owner(pci, queue, io));
        let net = pci.device_mut();
        if pair >= net.pairs() {
            return serve(pci, io);
        }
        if queue == queues_of(pair)[0] {
            net.backend_mut().receiver(pair).set_listener(0, owner);
            return serve(pci, io);
        }
        net.backend_mut().nic.plug.sender.set_listener(owner);
        let start = io.now();
        serve(pci, io);
        if let Some(polling) = pci.device_mut().polling_of(pair) {
            polling.end_pass(start, io.now());
        }
    }

    /// The switch then forgets what it learnt in the last boot.
    fn reset(&mut self, net: &mut Self::Device, _: &PowerOn) {
        net.backend_mut().nic.plug.state.boots.fetch_add(1, Ordering::Release);
    }

    #[cfg(any(test, feature = "handover"))]
    fn visit(&mut self, net: &mut Self::Device, archive: &mut Archive) {
        net.visit(archive);
    }
}

impl NetBackend for MultiqueueNic {
    const RECORD: usize = Nic::RECORD;

    fn send(
        &mut self,
        len: usize,
        fill: impl FnOnce(&mut [u8]) -> Result<(), Fault>,
    ) -> Result<bool, Fault> {
        self.nic.send(len, fill)
    }

    fn peek(&mut self) -> Option<&[u8]> {
        self.receiver(self.selected).peek().map(|record| &*record)
    }

    fn pop(&mut self) {
        self.receiver(self.selected).pop();
    }

    fn note_overrun(&mut self) {
        self.nic.note_overrun();
    }

    fn expect(&mut self, features: Features) {
        self.nic.expect(features);
    }

    fn max_pairs(&self) -> u8 {
        low8(self.more.len() as u64).saturating_add(1)
    }

    /// A queue that comes into use drops the frames that were left when it last went out of use.
    fn set_pairs(&mut self, pairs: u8) {
        for (pair, RxEndpoint { pipe, is_enabled }) in (1..=u8::MAX).zip(&mut self.more) {
            if pair < pairs && !is_enabled.load(Ordering::Relaxed) {
                while pipe.pop() {}
            }
            is_enabled.store(pair < pairs, Ordering::Release);
        }
    }

    fn select(&mut self, pair: u8) {
        self.selected = pair;
    }
}

impl NetBackend for Nic {
    const RECORD: usize = NetChannel::RECORD;

    fn send(
        &mut self,
        len: usize,
        fill: impl FnOnce(&mut [u8]) -> Result<(), Fault>,
    ) -> Result<bool, Fault> {
        self.plug.sender.send(len, fill)
    }

    fn peek(&mut self) -> Option<&[u8]> {
        self.plug.receiver.peek().map(|record| &*record)
    }

    fn pop(&mut self) {
        self.plug.receiver.pop();
    }

    #[cold]
    fn note_overrun(&mut self) {
        let _has_room = self.plug.sender.send(NetChannel::OVERRUN, |_| Ok::<_, Fault>(()));
    }

    /// The switch adds nothing while there are no features, so the queue runs dry.
    fn expect(&mut self, features: Features) {
        let NetEndpoint { receiver, state, .. } = &mut self.plug;
        state.features.store(0, Ordering::SeqCst);
        while receiver.pop() {}
        state.features.store(features.bits().to_ne().try_into().unwrap_or(0), Ordering::Release);
    }
}
