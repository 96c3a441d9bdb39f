//! The entropy device (5.4), and a generator to feed it.

use hardtack_types::GuestRam;
use rand_chacha::ChaCha20Rng;
use rand_chacha::rand_core::{Rng as _, SeedableRng};

use super::{Device, Fault, Id, Pass};

/// The most bytes that one request gets. A device may fill less than it is offered (5.4.6.2).
const REQUEST_LIMIT: usize = 256;
/// Making a random byte takes about as long as copying this many.
const BYTE_COST: usize = 16;

/// A source of bytes that a guest cannot predict.
pub trait Entropy {
    /// Fills all of `bytes`.
    fn fill(&mut self, bytes: &mut [u8]);
}

/// The ChaCha20 key stream: as unpredictable as its seed.
pub struct ChaCha20(ChaCha20Rng);

impl ChaCha20 {
    /// The stream whose key is `seed`.
    pub fn new(seed: [u8; 32]) -> Self {
        Self(ChaCha20Rng::from_seed(seed))
    }

    /// A generator seeded from this one, whose state tells nothing of this one's.
    #[must_use]
    pub fn fork(&mut self) -> Self {
        Self(ChaCha20Rng::from_rng(&mut self.0))
    }
}

impl Entropy for ChaCha20 {
    fn fill(&mut self, bytes: &mut [u8]) {
        self.0.fill_bytes(bytes);
    }
}

/// virtio-rng. A reset does not rewind its source, so each boot gets fresh bytes.
pub struct Rng<E> {
    entropy: E,
}

impl<E: Entropy> Rng<E> {
    /// A device that hands out `entropy`'s bytes.
    pub fn new(entropy: E) -> Self {
        Self { entropy }
    }
}

impl<E: Entropy> Device for Rng<E> {
    const ID: Id = Id::Rng;
    const QUEUES: u16 = 1;

    fn serve(&mut self, _queue: u16, pass: &mut Pass<impl GuestRam>) -> Result<(), Fault> {
        let mut buffer = [0; REQUEST_LIMIT];
        while let Some(mut chain) = pass.pop()? {
            let (bytes, _) = buffer.split_at_mut(chain.writable().min(REQUEST_LIMIT));
            self.entropy.fill(bytes);
            pass.budget.spend(bytes.len().saturating_mul(BYTE_COST));
            chain.write(pass.ram, bytes)?;
            pass.complete(chain)?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::virtio::driver::*;

    fn next<const N: usize>(entropy: &mut ChaCha20) -> [u8; N] {
        let mut bytes = [0; N];
        entropy.fill(&mut bytes);
        bytes
    }

    /// RFC 8439, A.1, test vector 1.
    #[test]
    fn the_generator_is_chacha20() {
        let start = u128::from_be_bytes(next(&mut ChaCha20::new([0; 32])));
        assert_eq!(start, 0x76b8_e0ad_a0f1_3d90_405d_6ae5_5386_bd28);
    }

    #[test]
    fn forks_differ() {
        let mut parent = ChaCha20::new([0; 32]);
        let [a, b, c] = [parent.fork(), parent.fork(), parent].map(|mut one| next::<16>(&mut one));
        assert!(a != b && b != c && a != c);
    }

    #[test]
    fn requests_get_fresh_bytes_up_to_the_limit_across_resets() {
        let expected = next::<320>(&mut ChaCha20::new([7; 32]));
        let mut driver = Driver::start(Rng::new(ChaCha20::new([7; 32])), 0, 8);
        driver.submit(&[(DATA, 1, WRITE), (DATA + 1, 63, WRITE)]);
        driver.run();
        assert_eq!(driver.last_used(), [0, 64]);

        driver.pci.reset();
        driver.restart(0, 8);
        driver.submit(&[(DATA + 64, !0, WRITE)]);
        driver.run();
        assert_eq!(driver.last_used(), [0, 256]);
        assert_eq!(driver.ram.get(DATA, 321), [&expected[..], &[0]].concat());
    }

    #[test]
    fn it_has_no_configuration_structure() {
        assert_eq!(Driver::new(Rng::new(ChaCha20::new([0; 32]))).capability(0x09, Some(4)), None);
    }
}
