//! Automatic receive steering (virtio 1.2, 5.1.6.5.6): which of a guest's receive queues a flow
//! goes to.
//!
//! A flow that the guest starts comes back on the pair that it left by, and any other goes by its
//! hash. It then stays on that queue, and so in order. Only after a pause does it follow its socket
//! to the pair that the guest has moved that to.

use core::time::Duration;

use hardtack_mmu::{Arena, OutOfMemory};
use hardtack_types::{Instant, low8};

use crate::packet::{Body, Packet};
use crate::spec::{Fields, ipv4, ipv6, tcp};

/// A pause after which the guest's driver is taken to have handled all that a flow brought.
const PAUSE: Duration = Duration::from_millis(100);
/// 2^32 over the golden ratio, for Fibonacci hashing.
const GOLDEN_RATIO: u32 = 0x9e37_79b9;

/// Flows with the same bucket share a queue.
#[derive(Clone, Copy)]
struct Bucket {
    queue: u8,
    /// Until when it stays on that queue.
    held_until: Instant,
}

/// A bucket for each value of a hash's top byte, or none for a NIC with one queue.
#[derive(Default)]
pub struct Steering(&'static mut [Bucket]);

impl Steering {
    pub fn new(arena: &mut Arena) -> Result<Self, OutOfMemory> {
        let unused = Bucket { queue: u8::MAX, held_until: Instant::ZERO };
        arena.collect((0..=u8::MAX).map(|_| unused)).map(Self)
    }

    /// Which of the first `count` queues is to receive `packet`.
    pub fn receive(&mut self, packet: &Packet, count: u8, now: Instant) -> u8 {
        let index = bucket_of(packet);
        let Some(bucket) = self.0.get_mut(usize::from(index)) else { return 0 };
        if bucket.queue >= count {
            bucket.queue = index.checked_rem(count).unwrap_or(0);
        }
        bucket.held_until = now.after(PAUSE);
        bucket.queue
    }

    /// The guest has sent `packet` by `pair`. No flow leaves a queue unless that `is_drained`.
    pub fn transmit(
        &mut self,
        packet: &Packet,
        pair: u8,
        now: Instant,
        is_drained: impl FnOnce(u8) -> bool,
    ) {
        if let Some(bucket) = self.0.get_mut(usize::from(bucket_of(packet)))
            && bucket.queue != pair
            && now >= bucket.held_until
            && is_drained(bucket.queue)
        {
            bucket.queue = pair;
        }
    }
}

/// A hash of the addresses and of TCP's ports, which is the same in both directions. UDP's ports
/// are left out, as its fragments lack them and would overtake its whole datagrams.
fn bucket_of(packet: &Packet) -> u8 {
    let (addresses, inner) = match packet.body {
        Body::Ipv4(inner) => (ipv4::SOURCE..ipv4::HEADER, inner),
        Body::Ipv6(inner) => (ipv6::SOURCE..ipv6::HEADER, inner),
        Body::Arp(_) | Body::Other => return 0,
    };
    let has_ports = inner.protocol == Some(tcp::PROTOCOL) && !inner.is_fragment;
    let ports = if has_ports { packet.ports().map(u32::from) } else { [0; 2] };
    let words =
        addresses.step_by(size_of::<u32>()).map(|at| u32::from_be_bytes(packet.ip().field(at)));
    let sum = words.chain(ports).fold(0, u32::wrapping_add);
    low8((sum.wrapping_mul(GOLDEN_RATIO) >> (u32::BITS - u8::BITS)).into())
}
