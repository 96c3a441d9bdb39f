//! Whether a machine takes the image that a seal describes.

use core::fmt;

use hardtack_manifest::seal::{Capacity, Seal};
use hardtack_types::MIB;

use super::record::{BootRecord, Standing};

/// Why an image is not taken. It displays as the cause and the remedy.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "each displays as its description")]
pub enum Refusal {
    OnTrial,
    Rebooting,
    DiskError,
    NoImage,
    /// The bytes of the image, and of a slot.
    TooLarge(u64, u64),
    Truncated,
    Unsigned,
    WrongKey,
    Damaged,
    Older,
    Rejected,
    /// What the image needs, and what the machine has.
    Memory(u64, u64),
    Cores(u16, u16),
    Backend,
    Iommu,
    TooManyKeys,
}

/// Checks all but the image's own bytes. `running` is the seal of the image that decides.
pub(super) fn admit(
    seal: &Seal,
    running: &Seal,
    record: &BootRecord,
    machine: &Capacity,
) -> Result<(), Refusal> {
    let require = |holds: bool, refusal| holds.then_some(()).ok_or(refusal);
    require(seal.is_signed(), Refusal::Unsigned)?;
    require(running.trusts_signer_of(seal), Refusal::WrongKey)?;
    require(seal.is_genuine(), Refusal::Damaged)?;
    require(seal.date >= running.date || seal.allows_downgrade != 0, Refusal::Older)?;
    require(record.standing(seal) != Standing::Rejected, Refusal::Rejected)?;

    let (needs, has) = (&seal.needs, machine);
    require(needs.memory <= has.memory, Refusal::Memory(needs.memory.get(), has.memory.get()))?;
    for (needs, has) in needs.cores.into_iter().zip(has.cores).filter(|&(_, has)| has != 0) {
        require(needs <= has, Refusal::Cores(needs.get(), has.get()))?;
    }
    let mut backends = needs.backends.into_iter().zip(has.backends);
    require(backends.any(|(built, present)| built != 0 && present != 0), Refusal::Backend)?;
    require(needs.iommu == 0 || has.iommu != 0, Refusal::Iommu)
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match *self {
            Self::OnTrial => "the running image is on trial: send it again when that has ended",
            Self::Rebooting => "another has been accepted: send it again once that runs",
            Self::DiskError => "the disk reported an error: check it, and send the image again",
            Self::NoImage => "it is no image: send the file that `hardtack build` wrote",
            Self::TooLarge(len, slot) => {
                let (len, slot) = (len.div_ceil(MIB), slot / MIB);
                return write!(f, "it is too large, at {len} MiB for a slot of {slot}: bake less");
            }
            Self::Truncated => "it is truncated: send all of it before the flush",
            Self::Unsigned => "it is not signed, or its end is damaged: build it with --sign",
            Self::WrongKey => "it is signed by the wrong key: use one that [update] names",
            Self::Damaged => "it is damaged, as it does not match its signature: send it again",
            Self::Older => {
                "it is older than the running image: sign it again, or with --allow-downgrade"
            }
            Self::Rejected => "it has failed a trial here: mend it",
            Self::Memory(needs, has) => {
                let (needs, has) = (needs.div_ceil(MIB), has / MIB);
                return write!(
                    f,
                    "it needs {needs} MiB of RAM, and there are {has}: lower `memory`"
                );
            }
            Self::Cores(needs, has) => {
                return write!(f, "it needs {needs} cores, and there are {has}: lower `cpus`");
            }
            Self::Backend => "it has no backend for this CPU: see to `backends`",
            Self::Iommu => "it needs an IOMMU, and there is none: see to `pci` and `iommu`",
            Self::TooManyKeys => "the keys have changed too often: give the loader a later image",
        })
    }
}
