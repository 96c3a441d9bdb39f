//! The self-test's own hypercalls.

use hardtack_types::{GuestPhysAddr, GuestRam};
use hardtack_vmm::hypercall::{Call, FIRST, Hypercalls, Page};

/// Returns [`mix`] of the arguments.
pub const MIX: u64 = FIRST;
/// Returns the caller's privilege level.
pub const PRIVILEGE: u64 = FIRST + 1;
/// Returns the word of RAM at the first argument, as the host sees it.
pub const PEEK: u64 = FIRST + 2;
pub const UNUSED: u64 = FIRST + 3;

/// A hash that depends on every bit of the arguments, and on their order.
pub fn mix(arguments: [u64; 4]) -> u64 {
    arguments.into_iter().fold(0, |sum, argument| sum.rotate_left(7).wrapping_add(argument))
}

pub struct Calls;

impl Hypercalls for Calls {
    fn call(call: &Call) -> Option<u64> {
        match call.number {
            MIX => Some(mix(call.arguments)),
            PRIVILEGE => Some(call.privilege.into()),
            PEEK => call.memory.load_u64(GuestPhysAddr(call.arguments[0])).ok(),
            _ => None,
        }
    }

    /// Makes the page's second dword the complement of its first.
    fn doorbell(page: &Page) {
        let mut question = [0; 4];
        let read = page.read(0, &mut question);
        let _in_page = read.and_then(|()| page.publish(4, !u32::from_le_bytes(question)));
    }
}
