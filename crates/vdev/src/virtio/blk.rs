//! The block device (5.2).

use hardtack_types::{GuestRam, NotRam};
use virtio_spec::blk::{F as BlkFeatures, S as Status};
use zerocopy::{FromZeros, IntoBytes};

use super::blk_request::{self, BlockIo, DeviceId, SEG_MAX, data_room};
use super::spec::BlkConfig;
use super::{Chain, Device, Fault, Features, Id, MAX_MULTIQUEUE, Pass};
use crate::disk::remote::Op;
use crate::disk::{self, Counts, Disk, SECTOR};

/// The longest buffer that a driver is asked to use. Longer ones work too.
const SIZE_MAX: u32 = 64 * 1024;
/// The bytes of the configuration that the driver sees: up to and including `seg_max`, or with
/// several queues `num_queues`.
const CONFIG_LEN: usize = 16;
const MULTIQUEUE_CONFIG_LEN: usize = 36;

/// What a request has still to do.
#[derive(Clone, Copy, Debug)]
enum Step {
    Start,
    Read { offset: u64 },
    Write { offset: u64 },
    Flush,
    Finish(Status),
}

/// virtio-blk. It carries out the requests of each queue one at a time, in order.
pub struct Blk<D> {
    disk: D,
    config: BlkConfig,
    id: DeviceId,
    offers_size_max: bool,
    /// Flush after every write, as the driver did not negotiate `FLUSH` (5.2.6.2).
    is_write_through: bool,
    /// For each queue, the request that was in progress when its last slice ended.
    current: [Option<(Chain, Step)>; MAX_MULTIQUEUE as usize],
    error: Option<disk::Error>,
    counts: Counts,
}

impl<D: Disk> Blk<D> {
    /// A device over `disk`. The first 20 bytes of `serial` name it in `/dev/disk/by-id`.
    pub fn new(disk: D, serial: &str) -> Self {
        let id = blk_request::device_id(serial.as_bytes());
        let mut config = BlkConfig::new_zeroed();
        config.capacity = (disk.size() / SECTOR).into();
        config.size_max = SIZE_MAX.into();
        config.seg_max = SEG_MAX.into();
        let counts = Counts::default();
        Self {
            disk,
            config,
            id,
            offers_size_max: true,
            is_write_through: true,
            current: Default::default(),
            error: None,
            counts,
        }
    }

    /// Offers a queue for each of `vcpus`, up to [`MAX_MULTIQUEUE`]. Internal to Hardtack's crates.
    #[doc(hidden)]
    #[must_use]
    pub fn for_vcpus(mut self, vcpus: u8) -> Self {
        self.config.offer_queues(vcpus);
        self
    }

    /// Internal to Hardtack's crates. Lets the driver use buffers of any length. FreeBSD refuses a
    /// disk whose limit is below its own longest transfer.
    #[doc(hidden)]
    pub fn withdraw_size_max(&mut self) {
        self.offers_size_max = false;
    }

    /// Takes the I/O statistics since the last call.
    pub fn take_counts(&mut self) -> Counts {
        core::mem::take(&mut self.counts)
    }

    /// The disk behind the device.
    pub fn disk_mut(&mut self) -> &mut D {
        &mut self.disk
    }

    /// Takes the latest failure that was the disk's and not the driver's, for the host to log. The
    /// guest sees only an I/O error, and can provoke any number of them.
    pub fn take_error(&mut self) -> Option<disk::Error> {
        self.error.take()
    }

    fn record_error(&mut self, error: disk::Error) -> Status {
        if matches!(error, disk::Error::Full | disk::Error::Damaged) {
            self.error = Some(error);
        }
        Status::Ioerr
    }

    fn start(&mut self, chain: &mut Chain, ram: &impl GuestRam) -> Result<Step, Status> {
        let BlockIo { op, offset, len } = blk_request::parse(chain, ram, &self.id, false)?;
        let step = match op {
            Op::Flush => return Ok(Step::Flush),
            Op::Read => Step::Read { offset },
            Op::Write if !self.disk.is_read_only() => Step::Write { offset },
            _ => return Err(Status::Ioerr),
        };
        // A transfer must be whole sectors, all on the disk. It may be empty.
        let end = offset.checked_add(len).ok_or(Status::Ioerr)?;
        if !end.is_multiple_of(SECTOR) || end > self.disk.size() {
            return Err(Status::Ioerr);
        }
        self.counts.transfer(len);
        Ok(step)
    }

    /// Does a bounded piece of a request, and says what comes next. `Err` ends the request with
    /// that status, and leaves the queue intact.
    fn step(
        &mut self,
        step: Step,
        chain: &mut Chain,
        pass: &mut Pass<impl GuestRam>,
    ) -> Result<Step, Status> {
        let (ram, budget) = (pass.ram, &mut pass.budget);
        Ok(match step {
            Step::Start => self.start(chain, ram)?,
            Step::Read { .. } if data_room(chain) == 0 => Step::Finish(Status::Ok),
            Step::Read { offset } => {
                let bytes = match self.disk.read(offset, budget) {
                    Ok(bytes) => bytes.get(..data_room(chain)).unwrap_or(bytes),
                    Err(error) => return Err(self.record_error(error)),
                };
                budget.spend(bytes.len());
                chain.write(ram, bytes).map_err(|_| Status::Ioerr)?;
                Step::Read { offset: offset.saturating_add(bytes.len() as u64) }
            }
            Step::Write { offset } if chain.readable() > 0 => {
                let limit = chain.readable();
                let fill = |into: &mut [u8]| chain.read(ram, into).map_err(|_| NotRam);
                let written = self.disk.write(offset, limit, budget, fill);
                budget.spend(limit.saturating_sub(chain.readable()));
                let length = written.map_err(|error| self.record_error(error))?;
                Step::Write { offset: offset.saturating_add(length as u64) }
            }
            Step::Write { .. } if self.is_write_through => Step::Flush,
            Step::Write { .. } => Step::Finish(Status::Ok),
            Step::Flush => {
                self.disk.flush().map_err(|error| self.record_error(error))?;
                Step::Finish(Status::Ok)
            }
            Step::Finish(_) => step,
        })
    }
}

impl<D: Disk> Device for Blk<D> {
    const ID: Id = Id::Block;
    const QUEUES: u16 = 1;

    fn queue_count(&self) -> u16 {
        self.config.queue_count()
    }

    fn features(&self) -> Features {
        let mut features = BlkFeatures::SEG_MAX | BlkFeatures::FLUSH;
        features.set(BlkFeatures::SIZE_MAX, self.offers_size_max);
        features.set(BlkFeatures::MQ, self.queue_count() > 1);
        features.set(BlkFeatures::RO, self.disk.is_read_only());
        features.into()
    }

    fn config(&self) -> &[u8] {
        let len = if self.queue_count() > 1 { MULTIQUEUE_CONFIG_LEN } else { CONFIG_LEN };
        self.config.as_bytes().get(..len).unwrap_or_default()
    }

    fn negotiated(&mut self, features: Features) {
        self.is_write_through = !features.contains(BlkFeatures::FLUSH.into());
    }

    fn reset(&mut self) {
        self.current = Default::default();
    }

    fn serve(&mut self, queue: u16, pass: &mut Pass<impl GuestRam>) -> Result<(), Fault> {
        let queue = usize::from(queue);
        loop {
            let (mut chain, mut step) = match self.current.get_mut(queue).and_then(Option::take) {
                Some(current) => current,
                None => match blk_request::pop(pass)? {
                    Some(chain) => (chain, Step::Start),
                    None => return Ok(()),
                },
            };
            let status = loop {
                if let Step::Finish(status) = step {
                    break status;
                }
                if pass.budget.is_spent() {
                    *self.current.get_mut(queue).ok_or(Fault::Index)? = Some((chain, step));
                    return Ok(());
                }
                step = self.step(step, &mut chain, pass).unwrap_or_else(Step::Finish);
            };
            self.counts.finish(status == Status::Ok);
            blk_request::complete(chain, status, pass)?;
        }
    }
}

#[cfg(test)]
mod tests {
    use std::vec;
    use std::vec::Vec;

    use hardtack_types::{MIB, PAGE_SIZE, Width, low32};
    use proptest::collection::vec as vec_of;
    use proptest::prelude::*;

    use super::*;
    use crate::budget::Budget;
    use crate::disk::fixture::{Image, pattern};
    use crate::virtio::Progress;
    use crate::virtio::driver::*;

    const IN: u32 = 0;
    const OUT: u32 = 1;
    const FLUSH: u32 = 4;
    const GET_ID: u32 = 8;
    const OK: u8 = 0;
    const IOERR: u8 = 1;
    const UNSUPP: u8 = 2;
    const F_FLUSH: u64 = 1 << 9;
    const F_MQ: u64 = 1 << 12;
    const HEADER: u64 = DATA - 16;
    const STATUS: u64 = DATA - 17;

    fn start<D: Disk>(disk: D) -> Driver<Blk<D>> {
        Driver::start(Blk::new(disk, "web-0"), F_INDIRECT | F_EVENT_IDX | F_FLUSH, 256)
    }

    fn header(kind: u32, sector: u64) -> [u8; 16] {
        (u128::from(sector) << 64 | u128::from(kind)).to_le_bytes()
    }

    fn submit(driver: &mut Driver<impl Device>, kind: u32, sector: u64, data: &[Buffer]) {
        driver.ram.put(HEADER, &header(kind, sector));
        driver.ram.put(STATUS, &[0xff]);
        driver.submit(&[&[(HEADER, 16, 0)], data, &[(STATUS, 1, WRITE)]].concat());
    }

    /// The status of a request in the layout that Linux uses.
    fn request(driver: &mut Driver<impl Device>, kind: u32, sector: u64, data: &[Buffer]) -> u8 {
        submit(driver, kind, sector, data);
        driver.run();
        driver.ram.get(STATUS, 1)[0]
    }

    #[test]
    fn it_describes_itself() {
        let mut image = Image::new(&[], 1 << 42);
        let mut driver = start(image.disk(true, 0));
        assert_eq!(driver.common(4, Width::Dword) & 0xffff, 1 << 1 | 1 << 2 | 1 << 5 | F_FLUSH);
        assert_eq!([0, 4, 8, 12].map(|at| driver.get(4, at, Width::Dword)), [0, 2, 65536, 254]);
        assert_eq!(request(&mut driver, GET_ID, 0, &[(DATA, 20, WRITE)]), OK);
        assert_eq!(driver.ram.get(DATA, 6), b"web-0\0");
        assert_eq!(driver.last_used(), [0, 21]);
        assert_eq!(request(&mut driver, OUT, 0, &[(DATA, 512, 0)]), IOERR);
    }

    #[test]
    fn without_size_max_it_takes_a_longer_buffer() {
        let len = 2 * SIZE_MAX;
        let mut image = Image::new(&pattern(len as usize), len.into());
        let mut driver = start(image.disk(false, 0));
        driver.pci.device_mut().withdraw_size_max();
        driver.set_common(0, Width::Dword, 0);
        assert_eq!(driver.common(4, Width::Dword) & 0xffff, 1 << 2 | F_FLUSH);
        assert_eq!(request(&mut driver, IN, 0, &[(DATA, len, WRITE)]), OK);
        assert_eq!(driver.ram.get(DATA, len as usize), pattern(len as usize));
    }

    #[test]
    fn long_requests_of_two_queues_take_turns() {
        let len = 2 * Budget::SLICE;
        let mut image = Image::new(&pattern(2 * len), MIB);
        let disk = Blk::new(image.disk(false, 0), "").for_vcpus(2);
        let mut driver = Driver::open(disk, F_MQ, 0..2);
        assert_eq!([driver.common(18, Width::Word), driver.get(4, 34, Width::Word)], [2, 2]);
        for queue in 0..2 {
            let (at, offset) = (HEADER - 32 * queue, queue * len as u64);
            driver.ram.put(at, &header(IN, offset / SECTOR));
            let data = (DATA + offset, low32(len as u64), WRITE);
            driver.submit_to(queue, &[(at, 16, 0), data, (at - 1, 1, WRITE)]);
        }
        assert_eq!([driver.slice(), driver.slice()], [Progress::More; 2]);
        driver.run();
        assert_eq!([driver.used_of(0), driver.used_of(1)], [1, 1]);
        assert!(driver.ram.get(DATA, 2 * len) == pattern(2 * len));
    }

    #[test]
    fn bad_requests_fail_alone_and_change_nothing() {
        let mut image = Image::new(&pattern(4096), 4096);
        let mut driver = start(image.disk(false, MIB));
        for (kind, sector, data, status) in [
            (IN, 8, (DATA, 512, WRITE), IOERR),
            (OUT, 7, (DATA, 1024, 0), IOERR),
            (OUT, 1 << 55, (DATA, 512, 0), IOERR),
            (OUT, (1 << 55) - 1, (DATA, 1024, 0), IOERR),
            (OUT, 0, (DATA, 511, 0), IOERR),
            (IN, 0, (DATA, 512, 0), IOERR),
            (OUT, 0, (DATA, 512, WRITE), IOERR),
            (IN, 0, (RAM_SIZE - 1, 512, WRITE), IOERR),
            (OUT, 0, (u64::MAX, 512, 0), IOERR),
            (11, 0, (DATA, 16, 0), UNSUPP),
            (99, 0, (DATA, 16, WRITE), UNSUPP),
        ] {
            assert_eq!(request(&mut driver, kind, sector, &[data]), status, "{sector} {data:?}");
            assert_eq!(driver.last_used()[1], u32::from(data.2 != WRITE));
        }
        assert_eq!(request(&mut driver, IN, 0, &[(DATA, 4096, WRITE)]), OK);
        assert_eq!(driver.ram.get(DATA, 4096), pattern(4096));
        assert_eq!(driver.pci.device_mut().take_error(), None);

        driver.submit(&[(HEADER, 15, 0), (STATUS, 1, WRITE)]);
        driver.run();
        assert_eq!((driver.ram.get(STATUS, 1)[0], driver.pci.fault()), (IOERR, None));
        driver.submit(&[(HEADER, 16, 0)]);
        driver.run();
        assert_eq!(driver.pci.fault(), Some(Fault::TooShort));
    }

    #[test]
    fn a_full_overlay_is_an_io_error_that_the_host_hears_of() {
        let mut image = Image::new(&[], MIB);
        let mut driver = start(image.disk(false, PAGE_SIZE));
        driver.ram.put(DATA, &pattern(512));
        let statuses = [0, 8, 1].map(|sector| request(&mut driver, OUT, sector, &[(DATA, 512, 0)]));
        assert_eq!(statuses, [OK, IOERR, OK]);
        let blk = driver.pci.device_mut();
        assert_eq!([blk.take_error(), blk.take_error()], [Some(disk::Error::Full), None]);
        assert_eq!(blk.take_counts(), Counts { requests: 3, bytes: 1536, errors: 1 });
    }

    #[test]
    fn a_request_beyond_the_limits_is_served_in_slices() {
        let mut image = Image::new(&[], 8 * MIB);
        let mut driver = start(image.disk(false, 8 * MIB));
        let data = pattern(512 * 1024);
        driver.ram.put(DATA, &data);
        for (kind, flags) in [(OUT, 0), (IN, WRITE)] {
            submit(&mut driver, kind, 0, &[(DATA, 512 * 1024, flags); 8]);
            assert!((32..=34).contains(&driver.run()));
            assert_eq!(driver.ram.get(STATUS, 1), [OK]);
            assert!(driver.ram.get(DATA, data.len()) == data);
            driver.ram.put(DATA, &vec![0; data.len()]);
        }
    }

    #[test]
    fn small_reads_pay_for_the_chunks_that_they_unpack() {
        let mut image = Image::new(&pattern(1 << 19), MIB);
        let mut driver = start(image.disk(true, 0));
        for chunk in 0..8 {
            let at = HEADER - 0x1000 + 16 * chunk;
            driver.ram.put(at, &header(IN, 128 * chunk));
            driver.submit(&[(at, 16, 0), (DATA, 513, WRITE)]);
        }
        assert_eq!(driver.slice(), Progress::More);
        assert!(driver.used_index() <= 2);
    }

    #[test]
    fn a_reset_abandons_the_request_in_hand() {
        let mut image = Image::new(&[], MIB);
        let mut driver = start(image.disk(true, 0));
        submit(&mut driver, IN, 0, &[(DATA, 512 * 1024, WRITE)]);
        assert_eq!(driver.slice(), Progress::More);
        driver.restart(0, 8);
        driver.notify(0);
        assert_eq!((driver.run(), driver.used_index()), (1, 0));
        assert_eq!(driver.ram.get(STATUS, 1), [0xff]);
    }

    #[test]
    fn descriptors_that_change_under_a_request_cannot_prolong_it() {
        let mut image = Image::new(&[], MIB);
        for flags in [NEXT | WRITE, NEXT] {
            let mut driver = start(image.disk(true, 0));
            submit(&mut driver, IN, 0, &[(DATA, 256 * 1024, WRITE); 2]);
            assert_eq!(driver.slice(), Progress::More);
            driver.describe(TABLE, 2, (DATA, 0, flags), 2);
            driver.run();
            assert_eq!((driver.pci.fault().is_some(), driver.used_index()), (true, 0));
        }
    }

    /// A disk whose flushes fail, so that each one shows.
    struct Unflushable;

    impl Disk for Unflushable {
        fn size(&self) -> u64 {
            SECTOR
        }

        fn is_read_only(&self) -> bool {
            false
        }

        fn read(&mut self, _: u64, _: &mut Budget) -> Result<&[u8], disk::Error> {
            Ok(&[0])
        }

        fn write(
            &mut self,
            _: u64,
            _: usize,
            _: &mut Budget,
            fill: impl FnOnce(&mut [u8]) -> Result<(), NotRam>,
        ) -> Result<usize, disk::Error> {
            fill(&mut [0])?;
            Ok(1)
        }

        fn flush(&mut self) -> Result<(), disk::Error> {
            Err(disk::Error::Damaged)
        }
    }

    #[test]
    fn writes_are_flushed_for_a_driver_that_cannot_ask() {
        let mut driver = start(Unflushable);
        assert_eq!(request(&mut driver, OUT, 0, &[(DATA, 512, 0)]), OK);
        assert_eq!(request(&mut driver, FLUSH, 0, &[]), IOERR);
        driver.restart(0, 8);
        assert_eq!(request(&mut driver, OUT, 0, &[(DATA, 512, 0)]), IOERR);
    }

    /// `length` bytes at `at`, cut at each of `cuts`, which may leave empty buffers.
    fn cut(at: u64, length: usize, flags: u16, cuts: &[usize]) -> Vec<Buffer> {
        let cuts = cuts.iter().map(|cut| cut % length).chain([0, length]);
        let mut cuts: Vec<_> = cuts.map(|cut| cut as u64).collect();
        cuts.sort_unstable();
        cuts.windows(2).map(|pair| (at + pair[0], low32(pair[1] - pair[0]), flags)).collect()
    }

    proptest! {
        #![proptest_config(ProptestConfig::with_cases(64))]

        #[test]
        fn any_layout_reads_what_was_written(
            requests in vec_of((
                any::<bool>(),
                0..300_usize,
                0..300_usize,
                vec_of(any::<usize>(), 0..8),
                0..20_usize,
            ), 1..8),
        ) {
            let mut model = pattern(600 * 512);
            let mut image = Image::new(&model, model.len() as u64);
            let mut driver = start(image.disk(false, MIB));
            for (is_write, sector, sectors, cuts, direct) in requests {
                let (on_disk, reply) = (&mut model[sector * 512..][..sectors * 512], RAM_SIZE / 2);
                let (sent, expected) = if is_write {
                    on_disk.reverse();
                    ([&header(OUT, sector as u64), &*on_disk].concat(), vec![OK])
                } else {
                    (header(IN, sector as u64).to_vec(), [&*on_disk, &[OK]].concat())
                };
                driver.ram.put(DATA, &sent);
                driver.ram.put(reply, &vec![0xff; expected.len()]);
                let mut buffers = cut(DATA, sent.len(), 0, &cuts);
                buffers.extend(cut(reply, expected.len(), WRITE, &cuts));
                if direct < buffers.len() {
                    let table = driver.indirect(&buffers.split_off(direct));
                    buffers.push(table);
                }
                driver.submit(&buffers);
                driver.run();
                prop_assert!(driver.ram.get(reply, expected.len()) == expected);
                prop_assert_eq!(driver.last_used()[1] as usize, expected.len());
            }
        }
    }
}
