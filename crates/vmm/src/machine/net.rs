//! A guest's NIC: virtio-net over a channel to the network service.

use core::sync::atomic::Ordering;

use hardtack_sync::{NetChannel, NetEndpoint};
use hardtack_vdev::virtio::{Fault, Features, Net, NetBackend, VirtioPci};

use super::device::{DeviceIo, PollReason, PowerOn, Status};
use super::virtio::VirtioBackend;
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

pub(crate) struct SwitchPort;

impl VirtioBackend for SwitchPort {
    type Device = Net<Nic>;

    /// Wakes the switch if it waits for the frames that were sent, or for the room that was made.
    fn update(&mut self, net: &mut Net<Nic>, io: &dyn DeviceIo) -> Status {
        let Nic { plug, switch, .. } = net.backend_mut();
        if plug.sender.must_wake() | plug.receiver.must_wake() {
            io.wake(switch);
        }
        Status { deadline: net.deadline(io.now()), ..Status::IDLE }
    }

    fn poll(&mut self, pci: &mut VirtioPci<Net<Nic>>, _: PollReason, io: &dyn DeviceIo) {
        pci.device_mut().waiting(io.now()).for_each(|queue| pci.wake(queue));
    }

    /// The switch then forgets what it learnt in the last boot.
    fn reset(&mut self, net: &mut Net<Nic>, _: &PowerOn) {
        net.backend_mut().plug.state.boots.fetch_add(1, Ordering::Release);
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
