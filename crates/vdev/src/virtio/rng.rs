//! The entropy device (5.4).

use hardtack_types::{GuestRam, Random};

use super::{Device, Fault, Id, Pass};

/// The most bytes that one request gets. A device may fill less than it is offered (5.4.6.2).
const REQUEST_LIMIT: usize = 256;
/// Making a random byte takes about as long as copying this many.
const BYTE_COST: usize = 16;

/// virtio-rng. A reset does not rewind its source, so each boot gets fresh bytes.
pub struct Rng {
    entropy: Random,
}

impl Rng {
    /// A device that hands out `entropy`'s bytes.
    pub fn new(entropy: Random) -> Self {
        Self { entropy }
    }
}

impl Device for Rng {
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

    #[test]
    fn requests_get_fresh_bytes_up_to_the_limit_across_resets() {
        let expected = Random::new([7; 32]).bytes::<320>();
        let mut driver = Driver::start(Rng::new(Random::new([7; 32])), 0, 8);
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
        assert_eq!(Driver::new(Rng::new(Random::new([0; 32]))).capability(0x09, Some(4)), None);
    }
}
