//! Finding a controller's disks, and checking after a reset that they are still the same.

use core::time::Duration;

use hardtack_storage::scsi::{self, BlockLimits, Capacity, LongSerial, Outcome, Query, page};
use hardtack_storage::{Disk, Drive, Failure, Geometry, Serial, Step, Why};
use hardtack_types::Instant;

use super::{QUERY_DATA, VirtioScsi};
use crate::disk::{await_command, geometry, run};

/// How often a query is sent again after a unit attention, of which a disk may have several queued.
const RETRIES: u8 = 10;
/// How long a query is retried while the disk is busy. That is less than the command timeout, which
/// fails every disk.
const BUSY_TIMEOUT: Duration = Duration::from_secs(20);

/// The data that a query returned. Empty if it failed.
type QueryData = heapless::Vec<u8, { Query::MAX_RESPONSE }>;

#[derive(Clone, Copy)]
pub struct Attempts {
    retries: u8,
    busy_until: Instant,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Presence {
    Present,
    /// It has been detached, and may come back.
    Absent,
    /// Another disk has its address, and must not get its writes.
    Replaced,
}

/// A logical unit that is a disk.
pub struct Unit {
    pub disk: Disk,
    pub serial: LongSerial,
    /// The most bytes in a command.
    pub max_transfer: u32,
    pub presence: Presence,
    /// Where its serial number and its size came from.
    serial_page: u8,
    capacity_query: Query,
}

impl Unit {
    /// As much of its serial number as fits.
    pub fn short_serial(&self) -> Serial {
        let mut serial = Serial::new();
        let _as_far_as_it_fits = self.serial.chars().try_for_each(|letter| serial.push(letter));
        serial
    }

    /// Whether this disk could now have `capacity`. It may have grown.
    fn could_have(&self, capacity: Capacity) -> bool {
        let Geometry { size, sector, .. } = self.disk.shape;
        capacity.sector == sector && capacity.sectors.saturating_mul(sector.into()) >= size
    }
}

impl VirtioScsi {
    /// Takes a query one step further on an idle queue, and returns its data once it has ended.
    fn advance_query(&mut self, disk: u32, query: Query) -> Option<QueryData> {
        let ((cdb, len), now) = (query.command(), self.clock.now());
        let mut attempts = Attempts { retries: 0, busy_until: now.after(BUSY_TIMEOUT) };
        if let Some(earlier) = self.attempts {
            let (_, outcome, residue) = self.completion()?;
            attempts = earlier;
            match outcome {
                Outcome::Failed(Failure::Busy) if now < attempts.busy_until => {}
                Outcome::CacheLost | Outcome::Failed(Failure::Transient)
                    if attempts.retries < RETRIES =>
                {
                    attempts.retries = attempts.retries.saturating_add(1);
                }
                _ => {
                    let len =
                        if outcome == Outcome::Good { len.saturating_sub(residue) } else { 0 };
                    let mut data = QueryData::new();
                    let _fits = data.resize(len as usize, 0);
                    self.scratch.read(QUERY_DATA, &mut data);
                    self.attempts = None;
                    return Some(data);
                }
            }
        }
        self.scratch.write(QUERY_DATA, &[0; Query::MAX_RESPONSE]);
        let range = self.scratch.range().part(QUERY_DATA as u64, len);
        self.request(0, disk, cdb, range.as_slice(), true);
        self.ring();
        self.attempts = Some(attempts);
        None
    }

    /// Sends a query and busy-waits for its data. Only for use while no guest runs.
    fn query(&mut self, disk: u32, query: Query) -> Result<QueryData, Why> {
        let mut data = None;
        run(self.clock, &mut |_| {
            data = self.advance_query(disk, query);
            if data.is_some() { Step::Done } else { await_command(None) }
        })?;
        Ok(data.unwrap_or_default())
    }

    /// Finds every disk of every target. `report` is called for each that cannot be used.
    pub fn scan(&mut self, last_target: u8, report: &mut dyn FnMut(Why)) -> Result<(), Why> {
        for target in (0..=last_target).map(|target| u32::from(target) << 16) {
            // A target answers this at LUN 0 even if it has no such unit.
            let list = self.query(target, Query::ReportLuns)?;
            for lun in scsi::luns(&list).chain(list.is_empty().then_some(0)) {
                let number = target | u32::from(lun);
                // A unit may be listed in both forms of address.
                if self.unit(number).is_some()
                    || !scsi::is_disk(&self.query(number, Query::Inquiry)?)
                {
                    continue;
                }
                let too_many = |_| "one of its disks is beyond the first 16";
                let added =
                    self.examine(number)?.and_then(|u| self.units.push(u).map_err(too_many));
                added.unwrap_or_else(&mut *report);
            }
        }
        Ok(())
    }

    /// The outer error is the controller's, and the inner one the disk's.
    fn examine(&mut self, number: u32) -> Result<Result<Unit, Why>, Why> {
        let mut found = None;
        for query in [Query::Capacity16, Query::Capacity10] {
            if found.is_none() {
                found = Capacity::of(&self.query(number, query)?, query).zip(Some(query));
            }
        }
        let Some((Capacity { sectors, sector, is_thin }, capacity_query)) = found else {
            return Ok(Err("one of its disks does not say how large it is"));
        };
        let Ok(shape) = geometry(sectors, sector, false) else {
            return Ok(Err("one of its disks has sectors of neither 512 nor 4096 bytes"));
        };
        let read_only = scsi::is_read_only(&self.query(number, Query::ModeSense)?);

        let supported = self.query(number, Query::Vpd(page::SUPPORTED))?;
        let mut read_page = |page| match scsi::vpd(&supported, page::SUPPORTED).contains(&page) {
            true => self.query(number, Query::Vpd(page)),
            false => Ok(QueryData::new()),
        };
        let limits = BlockLimits::of(&read_page(page::BLOCK_LIMITS)?, sector);
        let discards =
            is_thin && limits.unmaps && scsi::allows_unmap(&read_page(page::PROVISIONING)?);
        let (mut serial, mut serial_page) = (LongSerial::new(), page::SERIAL);
        for page in [page::SERIAL, page::IDENTIFICATION] {
            if serial.is_empty() {
                (serial, serial_page) = (scsi::serial(&read_page(page)?, page), page);
            }
        }
        Ok(Ok(Unit {
            disk: Disk { number, shape: Geometry { read_only, discards, ..shape } },
            serial,
            max_transfer: limits.transfer,
            presence: Presence::Present,
            serial_page,
            capacity_query,
        }))
    }

    /// The last steps of a reset, two for each disk. Asking for its size also clears the unit
    /// attentions that the reset has left.
    pub fn revalidate(&mut self, step: u8) -> Step {
        let (index, is_first) = (usize::from(step / 2), step.is_multiple_of(2));
        let Some(unit) = self.units.get(index) else { return Step::Done };
        let query = match is_first {
            true => unit.capacity_query,
            false if unit.serial.is_empty() || unit.presence != Presence::Present => {
                return Step::Next;
            }
            false => Query::Vpd(unit.serial_page),
        };
        let Some(data) = self.advance_query(unit.disk.number, query) else {
            return await_command(None);
        };
        let Some(unit) = self.units.get_mut(index) else { return Step::Done };
        let is_the_same = match is_first {
            true => Capacity::of(&data, query).is_some_and(|capacity| unit.could_have(capacity)),
            false => scsi::serial(&data, unit.serial_page) == unit.serial,
        };
        unit.presence = match is_the_same {
            true => Presence::Present,
            false if is_first && data.is_empty() => Presence::Absent,
            false => Presence::Replaced,
        };
        Step::Next
    }
}
