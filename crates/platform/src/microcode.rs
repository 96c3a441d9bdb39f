//! Loading microcode (Intel SDM vol. 3, 10.11; for AMD, as Linux does).

use core::fmt;

use hardtack_cpu::{cpuid, msr};
use hardtack_manifest::{CHUNK, Patch, Payload, Section};
use hardtack_mmu::{FramePool, OutOfMemory};
use hardtack_types::{high32, low32};

use crate::cpu_registers::{CpuRegisters, ThisCpu};

const INTEL_LOADER: u32 = 0x79;
const AMD_LOADER: u32 = 0xc001_0020;
const PLATFORM_SHIFT: u32 = 50;
/// Revisions of AMD's family 0x10 over which no other may be loaded.
const AMD_FINAL: [u32; 3] = [0x0100_0098, 0x0100_009f, 0x0100_00af];

/// The update that the boot CPU took, for the others to take too. It displays as what happened.
#[derive(Clone, Copy, Default)]
pub struct Microcode {
    update: Option<(Patch, &'static [u8])>,
    before: u32,
    /// The newest revision that the CPU refused.
    refused: Option<u32>,
    offered: bool,
    /// Why no update was tried.
    skipped: Option<&'static str>,
}

impl Microcode {
    /// Gives this CPU the newest of the verified `payload`'s updates that it accepts.
    pub fn load(payload: &Payload, pool: &FramePool) -> Result<Self, OutOfMemory> {
        let Some(section) = payload.host().microcode.and_then(|at| payload.section(at).ok()) else {
            return Ok(Self::default());
        };
        let index = unpack(&section, pool, 0, CHUNK)?;
        let fetch = |p: &Patch| unpack(&section, pool, p.chunk.get(), p.len.get() as usize);
        Self::choose(&ThisCpu, Patch::index(index), fetch)
    }

    /// AMD ships two patches for a CPU, of which old firmware takes only the older.
    fn choose(
        cpu: &impl CpuRegisters,
        newest_first: impl Iterator<Item = Patch>,
        fetch: impl Fn(&Patch) -> Result<&'static [u8], OutOfMemory>,
    ) -> Result<Self, OutOfMemory> {
        let (before, mut refused) = (revision(cpu), None);
        let none = Self { before, offered: true, ..Self::default() };
        if cpu.has(cpuid::HYPERVISOR) {
            return Ok(Self { skipped: Some("the hypervisor below owns it"), ..none });
        }
        if vendor(cpu) == Patch::AMD && AMD_FINAL.contains(&before) {
            return Ok(Self { skipped: Some("this revision is final"), ..none });
        }
        for patch in newest_first.filter(|p| p.revision.get() >= before && applies_to(cpu, p)) {
            let this = Self { update: Some((patch, fetch(&patch)?)), refused, ..none };
            if this.apply(cpu) == patch.revision.get() {
                return Ok(this);
            }
            refused.get_or_insert(patch.revision.get());
        }
        Ok(Self { refused, ..none })
    }

    /// Gives this CPU the update if it applies, and returns its revision.
    pub fn apply_here(&self) -> u32 {
        self.apply(&ThisCpu)
    }

    fn apply(&self, cpu: &impl CpuRegisters) -> u32 {
        if let Some((patch, bytes)) = self.update.filter(|(patch, _)| applies_to(cpu, patch)) {
            let (old, new) = (revision(cpu), patch.revision.get());
            // Threads share the revision, but on AMD each must still load the patch.
            if patch.vendor == Patch::AMD && old <= new {
                cpu.load(AMD_LOADER, bytes);
            } else if old < new {
                cpu.load(INTEL_LOADER, bytes.get(Patch::INTEL_HEADER..).unwrap_or_default());
            }
        }
        revision(cpu)
    }
}

impl fmt::Display for Microcode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(why) = self.skipped {
            write!(f, ", not updated: {why}")?;
        } else if self.update.is_some_and(|(patch, _)| patch.revision.get() != self.before) {
            write!(f, ", updated from {:#x}", self.before)?;
        } else if self.offered && self.refused.is_none() {
            f.write_str(", and the image has none newer")?;
        }
        self.refused
            .map_or(Ok(()), |new| write!(f, "; the CPU refused {new:#x}: update the firmware"))
    }
}

fn vendor(cpu: &impl CpuRegisters) -> [u8; 4] {
    cpu.cpuid(0, 0).ebx.to_le_bytes()
}

fn revision(cpu: &impl CpuRegisters) -> u32 {
    if vendor(cpu) != Patch::INTEL {
        return low32(cpu.read(msr::MICROCODE_REVISION).unwrap_or(0));
    }
    // CPUID is what fills the register in.
    cpu.write(msr::MICROCODE_REVISION, 0);
    cpu.cpuid(1, 0);
    high32(cpu.read(msr::MICROCODE_REVISION).unwrap_or(0))
}

fn applies_to(cpu: &impl CpuRegisters, patch: &Patch) -> bool {
    let platform = || cpu.read(msr::PLATFORM_ID).unwrap_or(0) >> PLATFORM_SHIFT & 7;
    (patch.vendor, patch.signature.get()) == (vendor(cpu), cpu.cpuid(1, 0).eax)
        && (patch.vendor == Patch::AMD || patch.platforms.get() >> platform() & 1 != 0)
}

/// `len` bytes from chunk `first` on, at the start of a page.
fn unpack(
    section: &Section,
    pool: &FramePool,
    first: u32,
    len: usize,
) -> Result<&'static [u8], OutOfMemory> {
    let bytes = pool.take(len.next_multiple_of(CHUNK) as u64)?.into_bytes();
    for (chunk, index) in bytes.as_chunks_mut().0.iter_mut().zip(u64::from(first)..) {
        chunk.fill(0);
        // The CPU checks a patch's signature, so it would refuse one with a chunk missing.
        let _verified = section.read_chunk(index, chunk);
    }
    Ok(bytes.get(..len).unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cpu_registers::fake::FakeCpu;

    fn cpu(vendor: [u8; 4], revision: u64) -> FakeCpu {
        FakeCpu::of(
            vendor,
            0xb0671,
            &[(msr::MICROCODE_REVISION, revision), (msr::PLATFORM_ID, 1 << 50)],
        )
    }

    /// Each patch is a vendor, signature, platforms and revision. Odd revisions are refused.
    fn choose(cpu: &FakeCpu, patches: &[([u8; 4], u32, u32, u32)]) -> Microcode {
        let patches = patches.iter().map(|&(vendor, signature, platforms, revision)| {
            let [signature, platforms, revision] = [signature, platforms, revision].map(Into::into);
            Patch { vendor, signature, platforms, revision, chunk: 1.into(), len: 1.into() }
        });
        let fetch = |patch: &Patch| {
            let revision = u64::from(patch.revision.get());
            let bytes = match patch.vendor {
                _ if revision % 2 == 1 => Vec::new(),
                Patch::AMD => revision.to_le_bytes().into(),
                _ => [&[0; Patch::INTEL_HEADER][..], &(revision << 32).to_le_bytes()].concat(),
            };
            Ok(&*bytes.leak())
        };
        Microcode::choose(cpu, patches, fetch).unwrap()
    }

    #[test]
    fn intel_takes_the_newest_for_its_signature_and_platform_once_per_core() {
        let core = cpu(Patch::INTEL, 0x10 << 32);
        let patches = [
            (Patch::AMD, 0xb0671, 2, 0x60),
            (Patch::INTEL, 0xb0672, 2, 0x50),
            (Patch::INTEL, 0xb0671, 0xfd, 0x40),
            (Patch::INTEL, 0xb0671, 0x32, 0x30),
            (Patch::INTEL, 0xb0671, 2, 0x20),
        ];
        let microcode = choose(&core, &patches);
        assert_eq!(microcode.to_string(), ", updated from 0x10");
        assert_eq!((microcode.apply(&core), core.loads.take()), (0x30, vec![INTEL_LOADER]));
        assert_eq!(microcode.apply(&cpu(Patch::INTEL, 0x10 << 32)), 0x30);
        assert_eq!(microcode.apply(&cpu(Patch::INTEL, 0x38 << 32)), 0x38);
    }

    #[test]
    fn amd_falls_back_to_a_patch_that_it_takes_and_loads_it_on_each_thread() {
        let core = cpu(Patch::AMD, 0x10);
        let microcode =
            choose(&core, &[(Patch::AMD, 0xb0671, 0, 0x31), (Patch::AMD, 0xb0671, 0, 0x20)]);
        assert!(microcode.to_string().starts_with(", updated from 0x10; the CPU refused 0x31"));
        assert_eq!((microcode.apply(&core), core.loads.take()), (0x20, vec![AMD_LOADER; 3]));
    }

    #[test]
    fn nothing_is_loaded_under_a_hypervisor_or_over_a_final_revision() {
        for (core, why) in [
            (cpu(Patch::AMD, 0x10).with(cpuid::HYPERVISOR), "the hypervisor below owns it"),
            (cpu(Patch::AMD, 0x0100_009f), "this revision is final"),
        ] {
            let microcode = choose(&core, &[(Patch::AMD, 0xb0671, 0, 0x0100_00c8)]);
            microcode.apply(&core);
            assert_eq!(microcode.to_string(), format!(", not updated: {why}"));
            assert_eq!(core.loads.take(), []);
        }
    }

    #[test]
    fn nothing_older_is_loaded() {
        let core = cpu(Patch::AMD, 0x30);
        let microcode = choose(&core, &[(Patch::AMD, 0xb0671, 0, 0x20)]);
        assert_eq!(microcode.to_string(), ", and the image has none newer");
        assert_eq!((microcode.apply(&core), core.loads.take()), (0x30, vec![]));
    }
}
