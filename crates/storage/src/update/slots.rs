//! The partition at boot.

use core::ops::Range;

use hardtack_manifest::seal::{Hasher, OwnFile, Seal};
use hardtack_manifest::slots::{self, MARGIN};
use hardtack_manifest::state::Condition::{Blank, Damaged, Newer, Sound};
use hardtack_types::to_usize;
use zerocopy::IntoBytes;

use super::record::{BootRecord, COPIES, Entry, Failure, ZEROS};
use crate::{BlockingDisk, IO_CHUNK, Why};

/// The partition, and its latest record.
pub struct Slots<'a, 'disk, 'record> {
    disk: &'a mut BlockingDisk<'disk>,
    bytes: Range<u64>,
    /// As it is on the disk, unless a write has failed.
    pub record: &'record mut BootRecord,
    is_blank: bool,
}

impl<'a, 'disk, 'record> Slots<'a, 'disk, 'record> {
    /// Reads the record of the partition at `bytes`, which becomes one of `copies`.
    pub fn open(
        disk: &'a mut BlockingDisk<'disk>,
        bytes: Range<u64>,
        copies: &'record mut [BootRecord; 2],
    ) -> Result<Self, Why> {
        let room = slots::slot_len(bytes.end.saturating_sub(bytes.start));
        if room == 0 {
            return Err("it is too small for two slots: delete it");
        }
        // A bad sector must not cost the other copy.
        let mut read = Ok(());
        for (copy, at) in copies.iter_mut().zip(COPIES) {
            if let Err(why) = disk.read(bytes.start.saturating_add(at), copy.as_mut_bytes()) {
                copy.as_mut_bytes().fill(u8::MAX);
                read = Err(why);
            }
        }
        let [even, odd] = copies;
        let (record, is_blank) = match [even.condition(), odd.condition()] {
            [Newer, _] | [_, Newer] => {
                return Err("a later release of Hardtack wrote it: boot that one");
            }
            [Sound, Sound] if odd.is_after(even) => (odd, false),
            [Sound, _] => (even, false),
            [_, Sound] => (odd, false),
            // The first record is odd, and may have been torn.
            [Blank, Blank | Damaged] => read.map(|()| (even, true))?,
            [Damaged, _] => {
                return Err("its record cannot be read: check the disk, or zero the partition");
            }
        };
        if record.slot_len() > room {
            return Err("it has shrunk: zero it");
        }
        Ok(Self { disk, bytes, record, is_blank })
    }

    fn write(&mut self, at: u64, from: &[u8]) -> Result<(), Why> {
        self.disk.write(self.bytes.start.saturating_add(at), from)
    }

    fn store(&mut self) -> Result<(), Why> {
        let at = self.bytes.start.saturating_add(self.record.advance());
        let stored = self.disk.write(at, self.record.as_bytes()).and_then(|()| self.disk.flush());
        stored.inspect_err(|_| self.record.retreat())
    }

    /// Counts a boot that the `loader`'s image has begun, and returns the image to run in its place, if
    /// there is one. `load` is tried on the one on trial and then on the good one, and `report` is told
    /// what goes wrong.
    pub fn choose<T>(
        &mut self,
        loader: &Seal,
        load: &mut dyn FnMut(&mut Self, &Entry) -> Result<T, Why>,
        report: &mut dyn FnMut(&Seal, Why),
    ) -> Option<T> {
        if self.is_blank {
            return None;
        }
        // A boot that is not counted could be repeated for ever.
        let counted = if self.record.count_boot(loader) { self.store() } else { Ok(()) };
        let mut enter = |this: &mut Self, entry: &Entry| match () {
            () if entry.seal.is_of(loader) => Ok(None),
            () if entry.slot == 0 => Err("only the loader had it"),
            () if this.record.vouches_for(loader, &entry.seal) => load(this, entry).map(Some),
            () => Err("the loader's image trusts no key that leads to it"),
        };
        let BootRecord { trial, good, .. } = *self.record;
        if trial.seal.is_present() {
            match counted.and_then(|()| enter(self, &trial)) {
                Ok(image) => return image,
                Err(why) => report(&trial.seal, why),
            }
            self.record.fail_trial(Failure::NotLoaded);
            let _else_the_next_boot_tries_again = self.store();
        }
        enter(self, &good).inspect_err(|why| report(&good.seal, why)).ok()?
    }

    /// Reads the image of `entry`, which is not yet checked.
    pub fn read(&mut self, entry: &Entry, into: &mut [u8]) -> Result<(), Why> {
        if into.len() as u64 > self.record.slot_len() {
            return Err("it is longer than its slot");
        }
        self.disk.read(self.bytes.start.saturating_add(self.record.slot_start(entry.slot)), into)
    }

    /// For the image that runs. Gives a blank partition its first record, and returns any failure of a
    /// trial that has not been reported.
    pub fn settle(
        &mut self,
        own: &Seal,
        buffer: &mut [u8; IO_CHUNK],
    ) -> Result<Option<(Seal, Failure)>, Why> {
        if self.is_blank {
            buffer.fill(0);
            (ZEROS..MARGIN).step_by(IO_CHUNK).try_for_each(|at| self.write(at, buffer))?;
            self.disk.flush()?;
            self.record
                .start(slots::slot_len(self.bytes.end.saturating_sub(self.bytes.start)), own);
        }
        let failure = self.record.take_failure();
        if self.is_blank || failure.is_some() {
            self.store()?;
            self.is_blank = false;
        }
        Ok(failure)
    }

    /// Copies the running image to a slot, if the record has it in none. Returns whether it did.
    pub fn keep(&mut self, own: &OwnFile, buffer: &mut [u8; IO_CHUNK]) -> Result<bool, Why> {
        let (slot, len) = (self.record.free_slot(), own.seal.len.get());
        let lacks_slot = |entry: &Entry| entry.seal.is_of(own.seal) && entry.slot == 0;
        if !lacks_slot(&self.record.good) && !lacks_slot(&self.record.trial) {
            return Ok(false);
        } else if len > self.record.slot_len() {
            return Err("it is larger than a slot: raise `slot_size`, and delete the partition");
        }
        let mut hasher = Hasher::new(own.seal);
        for at in (0..len).step_by(IO_CHUNK) {
            let part = buffer
                .get_mut(..to_usize(len.saturating_sub(at)).min(IO_CHUNK))
                .unwrap_or_default();
            own.read_at(at, part);
            hasher.update(part);
            self.write(self.record.slot_start(slot).saturating_add(at), part)?;
        }
        if hasher.digest() != own.seal.digest {
            return Err("it does not match its seal: copy or build it again");
        }
        self.disk.flush()?;
        let BootRecord { good, trial, .. } = &mut *self.record;
        for entry in [good, trial].into_iter().filter(|entry| lacks_slot(entry)) {
            *entry = Entry { seal: *own.seal, slot };
        }
        self.store().map(|()| true)
    }
}
