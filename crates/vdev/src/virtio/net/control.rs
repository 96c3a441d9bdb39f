//! The control queue (5.1.6.5). Its one command sets how many pairs of queues are in use.

use hardtack_types::GuestRam;
use virtio_spec::net::Ctrl;
use virtio_spec::net::ctrl::Mq;

use super::{FRAME_COST, Net, NetBackend};
use crate::virtio::spec::{NET_ERR, NET_OK};
use crate::virtio::{Chain, Fault, Pass};

impl<W: NetBackend> Net<W> {
    pub(super) fn control(&mut self, pass: &mut Pass<impl GuestRam>) -> Result<(), Fault> {
        while let Some(mut chain) = pass.pop()? {
            let pairs = requested_pairs(&mut chain, pass.ram);
            let pairs = pairs.filter(|pairs| (1..=self.negotiated_pairs).contains(pairs));
            chain.write(pass.ram, &[if pairs.is_some() { NET_OK } else { NET_ERR }])?;
            pass.budget.spend(FRAME_COST);
            pass.complete(chain)?;
            if let Some(pairs) = pairs {
                self.active_pairs = pairs;
                self.backend.set_pairs(pairs);
            }
        }
        Ok(())
    }
}

/// The argument of `VIRTIO_NET_CTRL_MQ_VQ_PAIRS_SET`, if that is the command.
fn requested_pairs(chain: &mut Chain, ram: &impl GuestRam) -> Option<u8> {
    let mut request = [0; 4];
    chain.read(ram, &mut request).ok()?;
    let [class, command, low, high] = request;
    let is_known = [class, command] == [Ctrl::Mq as u8, Mq::VqPairsSet as u8];
    u16::from_le_bytes([low, high]).try_into().ok().filter(|_| is_known)
}
