//! Descriptor chains (2.7.5), as two streams of bytes.

use hardtack_types::{GuestPhysAddr, GuestRam, NotRam};
use virtio_spec::virtq::DescF;
use zerocopy::{FromZeros, IntoBytes};

use super::spec::Descriptor;
use super::{Fault, QUEUE_SIZE};
use crate::budget::Budget;

const DESCRIPTOR_SIZE: u64 = size_of::<Descriptor>() as u64;
/// The budget charged for a descriptor, so that chains without data cannot hold a CPU either.
const DESCRIPTOR_COST: usize = 64;

/// A position in a chain, between two descriptors.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Cursor {
    table: GuestPhysAddr,
    entries: u64,
    next: Option<u16>,
    buffers_left: u16,
    allows_indirect: bool,
}

#[derive(Clone, Copy, Debug, Default)]
struct Buffer {
    at: GuestPhysAddr,
    length: usize,
    is_writable: bool,
}

impl Cursor {
    pub fn new(table: GuestPhysAddr, entries: u16, head: u16, allows_indirect: bool) -> Self {
        let entries = entries.into();
        Self { table, entries, next: Some(head), buffers_left: QUEUE_SIZE, allows_indirect }
    }

    fn next(&mut self, ram: &impl GuestRam) -> Result<Option<Buffer>, Fault> {
        let Some(index) = self.next else { return Ok(None) };
        self.buffers_left = self.buffers_left.checked_sub(1).ok_or(Fault::TooLong)?;
        let mut descriptor = self.fetch(ram, index)?;
        // Entering a table forbids another, so this goes round once at most.
        while descriptor.flags.contains(DescF::INDIRECT) {
            let length = u64::from(descriptor.length.to_ne());
            let is_chained = descriptor.flags.contains(DescF::NEXT);
            if !self.allows_indirect || is_chained || !length.is_multiple_of(DESCRIPTOR_SIZE) {
                return Err(Fault::Indirect);
            }
            self.allows_indirect = false;
            self.table = GuestPhysAddr(descriptor.address.to_ne());
            self.entries = length / DESCRIPTOR_SIZE;
            descriptor = self.fetch(ram, 0)?;
        }
        self.next = descriptor.flags.contains(DescF::NEXT).then_some(descriptor.next.to_ne());
        Ok(Some(Buffer {
            at: GuestPhysAddr(descriptor.address.to_ne()),
            length: descriptor.length.to_ne() as usize,
            is_writable: descriptor.flags.contains(DescF::WRITE),
        }))
    }

    fn fetch(&self, ram: &impl GuestRam, index: u16) -> Result<Descriptor, Fault> {
        if u64::from(index) >= self.entries {
            return Err(Fault::Index);
        }
        let at = self.table.checked_add(DESCRIPTOR_SIZE.saturating_mul(index.into()));
        let mut descriptor = Descriptor::new_zeroed();
        ram.read(at.ok_or(NotRam)?, descriptor.as_mut_bytes())?;
        Ok(descriptor)
    }
}

/// What is left of the readable or of the writable part of a chain.
#[derive(Clone, Copy, Debug, Default)]
struct Stream {
    buffer: Buffer,
    rest: Cursor,
    length: usize,
}

impl Stream {
    /// The next contiguous bytes: at least one.
    fn peek(&mut self, ram: &impl GuestRam) -> Result<(GuestPhysAddr, usize), Fault> {
        while self.buffer.length == 0 {
            let next = self.rest.next(ram)?.ok_or(Fault::TooShort)?;
            if next.is_writable != self.buffer.is_writable {
                return Err(Fault::Order);
            }
            self.buffer = next;
        }
        Ok((self.buffer.at, self.buffer.length))
    }

    /// Consumes up to `limit` contiguous bytes.
    fn take(&mut self, ram: &impl GuestRam, limit: usize) -> Result<(GuestPhysAddr, usize), Fault> {
        let (at, length) = self.peek(ram).map(|(at, length)| (at, length.min(limit)))?;
        self.buffer.at = GuestPhysAddr(at.0.saturating_add(length as u64));
        self.buffer.length = self.buffer.length.saturating_sub(length);
        self.length = self.length.saturating_sub(length);
        Ok((at, length))
    }

    /// Consumes `length` bytes, calling `visit` with each contiguous run of them.
    fn advance(
        &mut self,
        ram: &impl GuestRam,
        mut length: usize,
        mut visit: impl FnMut(GuestPhysAddr, usize) -> Option<()>,
    ) -> Result<(), Fault> {
        if length > self.length {
            return Err(Fault::TooShort);
        }
        while length > 0 {
            let (at, run) = self.take(ram, length)?;
            visit(at, run).ok_or(NotRam)?;
            length = length.saturating_sub(run);
        }
        Ok(())
    }
}

/// A descriptor chain, which is one request: bytes to read, and room to write. How the driver split
/// them into buffers does not show.
///
/// A chain is small plain data that a device may keep. It holds no copy of its descriptors: they
/// are measured once, then fetched and checked again as they are reached. A driver that changes
/// them meanwhile gets a [`Fault`] or its own bytes misplaced, never a longer request.
#[derive(Debug)]
#[must_use = "the driver waits until the chain is completed"]
pub struct Chain {
    pub(super) head: u16,
    /// The bytes written from the start without a gap, which is all that 2.7.8.2 lets us report.
    pub(super) written: usize,
    has_gap: bool,
    readable: Stream,
    writable: Stream,
}

impl Chain {
    pub(super) fn measure(
        head: u16,
        mut cursor: Cursor,
        ram: &impl GuestRam,
        budget: &mut Budget,
    ) -> Result<Self, Fault> {
        let (mut readable, mut writable) = (None, None);
        let mut total = 0_usize;
        while let Some(buffer) = cursor.next(ram)? {
            budget.spend(DESCRIPTOR_COST);
            total = total.saturating_add(buffer.length);
            let stream = match (buffer.is_writable, &writable) {
                (true, _) => &mut writable,
                (false, None) => &mut readable,
                (false, Some(_)) => return Err(Fault::Order),
            };
            let stream = stream.get_or_insert(Stream { buffer, rest: cursor, length: 0 });
            stream.length = stream.length.saturating_add(buffer.length);
        }
        u32::try_from(total).map_err(|_| Fault::TooLong)?;
        let (readable, writable) = (readable.unwrap_or_default(), writable.unwrap_or_default());
        Ok(Self { head, written: 0, has_gap: false, readable, writable })
    }

    /// A second position in the same request, which is not to be completed.
    pub(super) fn duplicate(&self) -> Self {
        Self { ..*self }
    }

    /// The bytes left to read.
    pub fn readable(&self) -> usize {
        self.readable.length
    }

    /// The room left to write.
    pub fn writable(&self) -> usize {
        self.writable.length
    }

    /// Fills all of `into` with the next readable bytes.
    pub fn read(&mut self, ram: &impl GuestRam, mut into: &mut [u8]) -> Result<(), Fault> {
        self.readable
            .advance(ram, into.len(), |at, run| ram.read(at, into.split_off_mut(..run)?).ok())
    }

    /// Writes all of `from` to the next writable bytes.
    pub fn write(&mut self, ram: &impl GuestRam, mut from: &[u8]) -> Result<(), Fault> {
        let length = from.len();
        let result = self
            .writable
            .advance(ram, length, |at, run| ram.write(at, from.split_off(..run)?).ok());
        self.has_gap |= result.is_err();
        if !self.has_gap {
            self.written = self.written.saturating_add(length);
        }
        result
    }

    /// Leaves the next `length` writable bytes as they are.
    pub fn skip(&mut self, ram: &impl GuestRam, length: usize) -> Result<(), Fault> {
        self.has_gap |= length > 0;
        self.writable.advance(ram, length, |_, _| Some(()))
    }

    fn stream(&mut self, is_writable: bool) -> &mut Stream {
        if is_writable { &mut self.writable } else { &mut self.readable }
    }

    /// The address and length of the next contiguous readable or writable bytes. The address is the
    /// driver's, and unchecked.
    pub(super) fn next_segment(
        &mut self,
        ram: &impl GuestRam,
        is_writable: bool,
    ) -> Result<(GuestPhysAddr, usize), Fault> {
        self.stream(is_writable).peek(ram)
    }

    /// Consumes bytes that the drive is to read or write. Writable ones count as written.
    pub(super) fn advance_for_dma(
        &mut self,
        ram: &impl GuestRam,
        is_writable: bool,
        length: usize,
    ) -> Result<(), Fault> {
        self.written = self.written.saturating_add(if is_writable { length } else { 0 });
        self.stream(is_writable).advance(ram, length, |_, _| Some(()))
    }

    /// Reports no bytes as written, as a transfer that failed may not have written them.
    pub(super) fn forget_written(&mut self) {
        self.has_gap |= core::mem::take(&mut self.written) != 0;
    }

    /// A second cursor at the same position, which is never completed.
    pub(super) fn fork(&self) -> Self {
        Self { ..*self }
    }
}

#[cfg(test)]
mod tests {
    use std::vec;

    use hardtack_types::Width;

    use crate::virtio::driver::*;
    use crate::virtio::{Fault, Progress};

    fn fault(features: u64, submit: impl FnOnce(&mut Driver<Echo>)) -> Option<Fault> {
        let mut driver = Driver::start(Echo::default(), features, 8);
        submit(&mut driver);
        driver.run();
        let needs_reset = driver.common(20, Width::Byte) & 0x40 != 0;
        assert_eq!(needs_reset, driver.pci.fault().is_some());
        assert_eq!(needs_reset, driver.used_index() == 0);
        driver.pci.fault()
    }

    fn fault_in_chain(buffers: &[Buffer]) -> Option<Fault> {
        fault(F_INDIRECT, |driver| driver.submit(buffers))
    }

    fn fault_in_table(buffers: &[Buffer]) -> Option<Fault> {
        fault(F_INDIRECT, |driver| driver.submit(&[driver.indirect(buffers)]))
    }

    #[test]
    fn a_chain_may_end_in_an_indirect_table_whose_write_flag_means_nothing() {
        let mut driver = Driver::start(Echo::default(), F_INDIRECT, 8);
        driver.ram.put(DATA, b"hardtack");
        let (table, length, _) = driver.indirect(&[
            (u64::MAX, 0, 0),
            (DATA, 4, 0),
            (DATA + 20, 5, WRITE),
            (DATA + 17, 3, WRITE),
        ]);
        driver.submit(&[(DATA + 4, 4, 0), (table, length, INDIRECT | WRITE)]);
        driver.run();
        assert_eq!(driver.ram.get(DATA + 16, 10), b"\0ardtackh\0");
        assert_eq!(driver.last_used(), [0, 8]);
    }

    #[test]
    fn bad_links_are_faults() {
        let linked_to = |next| {
            fault(0, |driver| {
                driver.describe(TABLE, 0, (DATA, 1, NEXT), next);
                driver.offer(0);
            })
        };
        assert_eq!([0, 7, 8].map(linked_to), [Some(Fault::TooLong), None, Some(Fault::Index)]);
        assert_eq!(fault(0, |driver| driver.offer(8)), Some(Fault::Index));
    }

    #[test]
    fn bad_buffers_are_faults() {
        assert_eq!(fault_in_chain(&[(DATA, 1, WRITE), (DATA, 1, 0)]), Some(Fault::Order));
        assert_eq!(fault_in_chain(&[(DATA, !0, 0), (DATA, 1, 0)]), Some(Fault::TooLong));
        assert_eq!(fault_in_chain(&[(!0, 2, 0), (DATA, 2, WRITE)]), Some(Fault::NotRam));
    }

    #[test]
    fn bad_indirect_tables_are_faults() {
        let table = (SIDE_TABLE, 16, INDIRECT);
        assert_eq!(fault_in_chain(&[table]), None);
        assert_eq!(fault(0, |driver| driver.submit(&[table])), Some(Fault::Indirect));
        assert_eq!(fault_in_table(&[table]), Some(Fault::Indirect));
        assert_eq!(fault_in_chain(&[table, (DATA, 1, 0)]), Some(Fault::Indirect));
        assert_eq!(fault_in_chain(&[(SIDE_TABLE, 17, INDIRECT)]), Some(Fault::Indirect));
        assert_eq!(fault_in_chain(&[(SIDE_TABLE, 0, INDIRECT)]), Some(Fault::Index));
        assert_eq!(fault_in_chain(&[(RAM_SIZE, 16, INDIRECT)]), Some(Fault::NotRam));
        assert_eq!(fault_in_table(&[(DATA, 1, 0); 256]), None);
        assert_eq!(fault_in_table(&[(DATA, 1, 0); 257]), Some(Fault::TooLong));
    }

    #[test]
    fn long_chains_without_data_use_up_a_slice() {
        let mut driver = Driver::start(Echo::default(), F_INDIRECT, 256);
        let table = driver.indirect(&vec![(DATA, 0, 0); 256]);
        (0..256).for_each(|_| driver.submit(&[table]));
        assert_eq!((driver.slice(), driver.used_index()), (Progress::More, 8));
        driver.run();
        assert_eq!(driver.used_index(), 256);
    }
}
