//! The allocator of NAT's outside ports.

use hardtack_mmu::{Arena, OutOfMemory};
use hardtack_types::{Random, low16};

/// Mappings use no port below this.
pub const FIRST_PORT: u16 = 1024;
/// How many random ports are tried before a linear search, whose result is easier to guess.
const TRIES: usize = 32;
const WORDS: usize = (1 << u16::BITS) / u64::BITS as usize;

pub struct PortPool {
    /// Bitmaps of the ports that mappings use, and of those that are forwarded.
    mapped: &'static mut [u64; WORDS],
    forwarded: &'static mut [u64; WORDS],
    random: Random,
}

/// The word and the bit of `port`.
fn bit_of(port: u16) -> (usize, u64) {
    (usize::from(port >> 6), 1 << (port & 63))
}

impl PortPool {
    pub fn new(arena: &mut Arena, random: Random) -> Result<Self, OutOfMemory> {
        Ok(Self { mapped: arena.zeroed()?, forwarded: arena.zeroed()?, random })
    }

    /// Keeps mappings off `port` for as long as any other is free.
    pub fn reserve(&mut self, port: u16) {
        let (word, bit) = bit_of(port);
        if let Some(word) = self.forwarded.get_mut(word) {
            *word |= bit;
        }
    }

    pub fn is_mapped(&self, port: u16) -> bool {
        let (word, bit) = bit_of(port);
        self.mapped.get(word).is_some_and(|word| word & bit != 0)
    }

    /// Takes a random port.
    pub fn take(&mut self) -> Option<u16> {
        let port = self.find(u64::MAX).or_else(|| self.find(0))?;
        self.claim(port).map(|()| port)
    }

    /// Takes `port`, if it is free.
    pub fn claim(&mut self, port: u16) -> Option<()> {
        let (word, bit) = bit_of(port);
        let word = self.mapped.get_mut(word).filter(|word| port >= FIRST_PORT && **word & bit == 0);
        word.map(|word| *word |= bit)
    }

    pub fn free(&mut self, port: u16) {
        let (word, bit) = bit_of(port);
        if let Some(word) = self.mapped.get_mut(word) {
            *word &= !bit;
        }
    }

    /// A free port. `avoid` is all ones to keep off forwarded ports, and else zero.
    fn find(&mut self, avoid: u64) -> Option<u16> {
        let Self { mapped, forwarded, random } = self;
        let free = |word: usize| match mapped.get(word).zip(forwarded.get(word)) {
            Some((mapped, forwarded)) if word >= bit_of(FIRST_PORT).0 => {
                !(mapped | forwarded & avoid)
            }
            _ => 0,
        };
        let mut port = 0;
        for _ in 0..TRIES {
            port = u16::from_le_bytes(random.bytes());
            let (word, bit) = bit_of(port);
            if free(word) & bit != 0 {
                return Some(port);
            }
        }
        let word = (bit_of(port).0..WORDS).chain(0..WORDS).find(|&word| free(word) != 0)?;
        Some(low16((word as u64) << 6 | u64::from(free(word).trailing_zeros())))
    }
}
