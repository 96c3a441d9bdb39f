//! Validates and indexes Intel's and AMD's microcode files, so that the host needs only a lookup.

use std::cmp::Reverse;
use std::fs;
use std::path::{Path, PathBuf};

use hardtack_manifest::{CHUNK, Patch};
use hardtack_types::{MIB, low32};
use zerocopy::IntoBytes;

use crate::error::SourceSpan;
use crate::{Error, Result};

/// Several times all of Intel's updates together.
const MAX_FILE: u64 = 128 * MIB;
const REMEDY: &str = "name files or folders of updates as Linux has them, such as \
                      /lib/firmware/intel-ucode and /lib/firmware/amd-ucode";

/// The 32-bit words of an update's header (Intel SDM vol. 3, 10.11.1).
mod intel {
    pub const VERSION: usize = 0;
    pub const REVISION: usize = 1;
    pub const SIGNATURE: usize = 3;
    pub const LOADER: usize = 5;
    pub const PLATFORMS: usize = 6;
    pub const DATA_SIZE: usize = 7;
    pub const TOTAL_SIZE: usize = 8;
    /// The data and total sizes of an update whose data size field is zero.
    pub const OLD_SIZES: (usize, usize) = (2000, 2048);
    /// The extended signature table, which may follow the data.
    pub const TABLE_HEADER: usize = 20;
    pub const TABLE_ENTRY: usize = 12;
}

/// AMD's container is its magic number and then sections, each a type, a length and that many
/// bytes.
mod amd {
    pub const MAGIC: &[u8] = b"DMA\0";
    /// The first section, the equivalence table, maps each CPU signature to the ID that patches
    /// use.
    pub const EQUIVALENCES: u32 = 0;
    pub const EQUIVALENCE: usize = 16;
    pub const EQUIVALENCE_ID: usize = 3;
    pub const PATCH: u32 = 1;
    /// The 32-bit words of a patch's header.
    pub const REVISION: usize = 1;
    pub const CHIPSET: [usize; 2] = [4, 5];
    pub const ID: usize = 6;
}

/// Updates, and the files that they came from.
#[derive(Default)]
pub(crate) struct Microcode {
    index: Vec<Patch>,
    /// The patches, each padded to whole chunks. They follow the index, which is the section's
    /// first chunk.
    patches: Vec<u8>,
    pub inputs: Vec<PathBuf>,
}

impl Microcode {
    /// Adds a file, or each file in a folder that has a microcode header.
    pub fn add(&mut self, path: &Path, span: &SourceSpan) -> Result<()> {
        let failed = |error| Error::io("read", path)(error).at(span);
        let mut files = vec![path.to_owned()];
        if path.metadata().map_err(failed)?.is_dir() {
            self.inputs.push(path.into());
            files = path.read_dir().map_err(failed)?.flatten().map(|entry| entry.path()).collect();
            files.sort();
        }
        let mut found = false;
        for file in files {
            found |= self.add_file(file).map_err(|error| error.at(span))?;
        }
        if !found {
            return Err(span.error(format!("{} holds no microcode", path.display()), REMEDY));
        }
        if size_of_val(&self.index[..]) > CHUNK {
            let cause = format!("there is microcode for {} kinds of CPU", self.index.len());
            return Err(span.error(cause, "name only the files that your machines need"));
        }
        Ok(())
    }

    fn add_file(&mut self, file: PathBuf) -> Result<bool> {
        if !file.metadata().is_ok_and(|file| file.is_file() && file.len() <= MAX_FILE) {
            return Ok(false);
        }
        let bytes = fs::read(&file).map_err(Error::io("read", &file))?;
        let mut rest = &bytes[..];
        while !rest.is_empty() {
            let at = bytes.len() - rest.len();
            let is_intel = [intel::VERSION, intel::LOADER].map(|n| word(rest, n)) == [Some(1); 2];
            let added = match rest.starts_with(amd::MAGIC) {
                true => self.add_amd(&mut rest),
                false if is_intel => self.add_intel(&mut rest),
                false if at == 0 => return Ok(false),
                false => None,
            };
            added.ok_or_else(|| {
                let cause = format!("the microcode at byte {at} of {} is damaged", file.display());
                Error::new(cause, "copy or download it again")
            })?;
        }
        self.inputs.push(file);
        Ok(!bytes.is_empty())
    }

    fn add_intel(&mut self, rest: &mut &[u8]) -> Option<()> {
        let (data, total) = match word(rest, intel::DATA_SIZE)? {
            0 => intel::OLD_SIZES,
            data => (data as usize, word(rest, intel::TOTAL_SIZE)? as usize),
        };
        let update = rest.split_off(..total)?;
        let (main, table) = update.split_at_checked(Patch::INTEL_HEADER + data)?;
        let sum = |bytes| (0..).map_while(|n| word(bytes, n)).fold(0, u32::wrapping_add);
        if sum(main) != 0 || sum(table) != 0 {
            return None;
        }
        let extended = table.get(intel::TABLE_HEADER..).unwrap_or_default();
        let extended =
            extended.chunks(intel::TABLE_ENTRY).map(|cpu| word(cpu, 0).zip(word(cpu, 1)));
        let first = word(main, intel::SIGNATURE).zip(word(main, intel::PLATFORMS));
        let cpus = extended.chain([first]).collect::<Option<Vec<_>>>()?;
        self.store(Patch::INTEL, word(main, intel::REVISION)?, &cpus, update);
        Some(())
    }

    fn add_amd(&mut self, rest: &mut &[u8]) -> Option<()> {
        fn section<'a>(rest: &mut &'a [u8], kind: u32) -> Option<&'a [u8]> {
            let header = rest.split_off(..8).filter(|header| word(header, 0) == Some(kind))?;
            rest.split_off(..word(header, 1)? as usize)
        }
        rest.split_off(..amd::MAGIC.len())?;
        let equivalences = section(rest, amd::EQUIVALENCES)?.chunks(amd::EQUIVALENCE);
        while word(rest, 0) == Some(amd::PATCH) {
            let patch = section(rest, amd::PATCH)?;
            let id = |bytes, index| word(bytes, index).map(|word| word & 0xffff);
            let wanted = id(patch, amd::ID)?;
            let cpus =
                equivalences.clone().filter(|cpu| id(cpu, amd::EQUIVALENCE_ID) == Some(wanted));
            let cpus = Vec::from_iter(cpus.filter_map(|cpu| Some((word(cpu, 0)?, 0))));
            // The host does not look for the chipset that some old patches depend on.
            if amd::CHIPSET.map(|index| word(patch, index)) == [Some(0); 2] {
                self.store(Patch::AMD, word(patch, amd::REVISION)?, &cpus, patch);
            }
        }
        Some(())
    }

    /// Stores `patch`, with an index entry for each of `cpus`: a signature and its platform flags.
    fn store(&mut self, vendor: [u8; 4], revision: u32, cpus: &[(u32, u32)], patch: &[u8]) {
        let chunk = low32((1 + self.patches.len() / CHUNK) as u64);
        self.patches.extend(patch);
        self.patches.resize(self.patches.len().next_multiple_of(CHUNK), 0);
        self.index.extend(cpus.iter().map(|&(signature, platforms)| Patch {
            vendor,
            signature: signature.into(),
            platforms: platforms.into(),
            revision: revision.into(),
            chunk: chunk.into(),
            len: low32(patch.len() as u64).into(),
        }));
    }

    /// The payload section's bytes, or `None` if there are no updates.
    pub fn section(&self) -> Option<Vec<u8>> {
        if self.index.is_empty() {
            return None;
        }
        let mut index = self.index.clone();
        index.sort_by_key(|patch| Reverse(patch.revision.get()));
        let mut bytes = index.as_bytes().to_vec();
        bytes.resize(CHUNK, 0);
        bytes.extend(&self.patches);
        Some(bytes)
    }
}

fn word(bytes: &[u8], index: usize) -> Option<u32> {
    bytes.get(index * 4..)?.first_chunk().copied().map(u32::from_le_bytes)
}
