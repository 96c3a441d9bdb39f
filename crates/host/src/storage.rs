//! Giving guests their parts of the machine's own disks, at boot.

mod task;

use core::fmt::Write;

use hardtack_boot::{Cpu, DISK_BELL, Machine, say};
use hardtack_cpu::ApicId;
use hardtack_drivers::{Bus, Error, disk};
use hardtack_manifest::{Content, Disk, Guest, Payload, limit};
use hardtack_mmu::{Access, Arena, Extent, OutOfMemory};
use hardtack_storage::fill::{self, Image};
use hardtack_storage::gpt::Table;
use hardtack_storage::{Claim, Client, PIECE, Patient, Shape, Share, Why};
use hardtack_sync::Pipe;
use hardtack_types::{Instant, MIB};
use hardtack_vmm::{Lease, Leases, Task, Waker};

use self::task::{Drive, StorageTask};
use crate::assemble::{Home, Tenant};
use crate::console::Relay;

/// The most of the machine's disks that are taken over.
const DISKS: usize = 32;
/// Requests, and answers.
type Pipes = [Pipe<{ 1024 * 1024 }>; 2];

/// One disk of one guest.
struct Order {
    guest: usize,
    index: usize,
    claim: Claim,
    /// Once it is ready.
    granted: Option<(usize, u64, Shape)>,
    /// The guest's end, and the pages of its pipes.
    end: Option<(Lease, Extent)>,
}

/// The machine's disks, while the guests are still being housed.
pub(crate) struct Storage {
    drives: heapless::Vec<&'static mut Drive, DISKS>,
    orders: &'static mut [Order],
}

impl Storage {
    /// Takes the machine's disks over and prepares the partitions, if any guest has one.
    #[inline(never)]
    pub fn new(
        machine: &Machine,
        payload: &Payload,
        guests: &[Guest],
        io: &mut Home,
        cpu: ApicId,
    ) -> Result<Option<Self>, OutOfMemory> {
        let mut wanted = guests.iter().enumerate().flat_map(|(guest, config)| {
            config.disks.iter().enumerate().filter_map(move |(index, disk)| {
                let claim = Claim::new(disk.target?, disk.read_only);
                Some(Order { guest, index, claim, granted: None, end: None })
            })
        });
        let count = wanted.clone().count();
        if count == 0 {
            return Ok(None);
        }
        let mut scratch = Arena::new(&machine.pool);
        let orders = scratch.slice(count, |_, _| wanted.next().ok_or(OutOfMemory))?;
        let mut this = Self { drives: find_disks(machine, io, cpu)?, orders };
        let (buffer, clock) = (scratch.zeroed::<[u8; PIECE]>()?, &|| machine.clock().now());
        this.search(clock, buffer);
        for (number, guest) in guests.iter().enumerate() {
            this.grant(number, guest, payload, clock, buffer);
        }
        this.connect(machine, io, Waker { bell: &DISK_BELL, cpu })?;
        Ok(Some(this))
    }

    /// Lists every disk and partition, and shows each to each claim.
    fn search(&mut self, clock: &dyn Fn() -> Instant, buffer: &mut [u8; PIECE]) {
        for (number, Drive { name, share, .. }) in
            self.drives.iter_mut().map(|d| &mut **d).enumerate()
        {
            let (Shape { size, sector, .. }, serial) =
                (share.disk.facts.shape, &share.disk.facts.serial);
            say(format_args!(
                "{name}: serial \"{serial}\", {} MiB in sectors of {sector}",
                size / MIB
            ));
            let mut is_a_guests = false;
            for order in self.orders.iter_mut() {
                is_a_guests |= order.claim.see_disk(number, serial, size);
            }
            match Table::read(&mut Patient { disk: &mut share.disk, clock }, buffer) {
                Err(why) => say(format_args!("{name}: {why}")),
                Ok(table) => table.partitions().for_each(|partition| {
                    say(format_args!(
                        "{name}: partition \"{}\", {}",
                        partition.label, partition.uuid
                    ));
                    for order in self.orders.iter_mut() {
                        order.claim.see_partition(number, &partition, is_a_guests);
                    }
                }),
            }
        }
    }

    /// Prepares a guest's partitions, unless one of them cannot be had.
    fn grant(
        &mut self,
        number: usize,
        guest: &Guest,
        payload: &Payload,
        clock: &dyn Fn() -> Instant,
        buffer: &mut [u8; PIECE],
    ) {
        let refuse = |order: &Order, why: Why| {
            say(format_args!("{} cannot have {}: {why}", guest.name, order.claim.target()));
        };
        let mut is_refused = false;
        for order in self.orders.iter().filter(|order| order.guest == number) {
            let mut others = self.orders.iter().filter(|other| !core::ptr::eq(*other, order));
            let clashes = others.any(|other| order.claim.clashes_with(&other.claim));
            let clash = clashes.then_some("it is given twice, and not `read_only` both times");
            if let Some(why) = order.claim.found().err().or(clash) {
                refuse(order, why);
                is_refused = true;
            }
        }
        for order in self.orders.iter_mut().filter(|order| order.guest == number && !is_refused) {
            let Ok((drive, bytes)) = order.claim.found() else { continue };
            let Some((found, config)) =
                self.drives.get_mut(drive).zip(guest.disks.get(order.index))
            else {
                continue;
            };
            let (whole, start) = (found.share.disk.facts.shape, bytes.start);
            let disk = &mut Patient { disk: &mut found.share.disk, clock };
            let size = match order.claim.target().is_whole() {
                true => Ok(whole.size),
                false => prepare(disk, bytes, guest, order, config, payload, buffer),
            };
            let read_only = whole.read_only || config.read_only;
            let size = size.inspect_err(|why| refuse(order, why)).ok();
            order.granted = size.map(|size| (drive, start, Shape { size, read_only, ..whole }));
        }
    }

    /// Lays the pipes of what was granted.
    fn connect(
        &mut self,
        machine: &Machine,
        io: &mut Home,
        task: Waker,
    ) -> Result<(), OutOfMemory> {
        for (number, drive) in self.drives.iter_mut().enumerate() {
            let is_here = |order: &Order| order.granted.is_some_and(|(drive, ..)| drive == number);
            let count = self.orders.iter().filter(|order| is_here(order)).count();
            let mut orders = self.orders.iter_mut().filter(|order| is_here(order));
            drive.share.clients = io.arena.slice(count, |_, _| {
                let order = orders.next().ok_or(OutOfMemory)?;
                let (_, start, shape) = order.granted.ok_or(OutOfMemory)?;
                let pipes = Arena::new(&machine.pool).zeroed::<Pipes>()?;
                let (pages, [outward, inward]) = (Extent::holding(pipes), pipes);
                let ((sender, requests), (answers, receiver)) = (outward.split(), inward.split());
                order.end = Some((Lease { sender, receiver, task, shape }, pages));
                Ok::<_, OutOfMemory>(Client::new(order.guest, start, shape, requests, answers))
            })?;
        }
        let mut ends = self.orders.iter().filter_map(|order| order.end.as_ref());
        ends.try_for_each(|&(_, pages)| io.map(pages, Access::Data))
    }

    /// Those of the guest with this `index`, and the pages that its address space needs for them.
    pub fn leases_of(&mut self, index: usize) -> (Leases, heapless::Vec<Extent, { limit::DISKS }>) {
        let (mut leases, mut pages) = (Leases::default(), heapless::Vec::new());
        for order in self.orders.iter_mut().filter(|order| order.guest == index) {
            if let Some((place, (lease, pipes))) = leases.get_mut(order.index).zip(order.end.take())
            {
                *place = Some(lease);
                pages.extend([pipes]);
            }
        }
        (leases, pages)
    }

    pub fn into_task<B>(
        self,
        arena: &mut Arena,
        tenants: &[Tenant],
        relay: Relay,
    ) -> Result<&'static mut dyn Task<B, Cpu>, OutOfMemory> {
        let guests = arena.slice(tenants.len(), |_, index| {
            let tenant = tenants.get(index).ok_or(OutOfMemory)?;
            tenant.wakers.first().map(|&waker| (tenant.link, waker)).ok_or(OutOfMemory)
        })?;
        Ok(arena.place(StorageTask { drives: self.drives, guests, relay })?)
    }
}

/// Fills a partition if that is due, and returns how much of it is the guest's.
fn prepare(
    disk: &mut Patient,
    bytes: core::ops::Range<u64>,
    guest: &Guest,
    order: &Order,
    config: &Disk,
    payload: &Payload,
    buffer: &mut [u8; PIECE],
) -> Result<u64, Why> {
    const DAMAGED: Why = "its image has been damaged in RAM: reset the machine";
    let (name, target) = (&guest.name, order.claim.target());
    let section = payload.section(config.section).map_err(|_| DAMAGED)?;
    let image = Image {
        len: config.len,
        kernel: config.kernel,
        unpack: &|index, into| {
            Ok(section.read_chunk(index, into).map_err(|_| DAMAGED)? == Content::Present)
        },
        announce: &|| say(format_args!("{name}: filling {target}")),
    };
    let ready = fill::prepare(disk, bytes, (config.len != 0).then_some(&image), buffer)?;
    if order.index == 0 && ready.kernel.is_some_and(|kernel| kernel != config.kernel) {
        say(format_args!(
            "{name}: {target} was filled for another kernel, and may lack this one's modules"
        ));
    }
    Ok(ready.size)
}

/// Takes over every disk that has a driver, and names those that have none.
fn find_disks(
    machine: &Machine,
    io: &mut Home,
    cpu: ApicId,
) -> Result<heapless::Vec<&'static mut Drive, DISKS>, OutOfMemory> {
    let (mut bus, mut drives) = (Bus::new(machine, cpu), heapless::Vec::new());
    let mut arena = Arena::new(&machine.pool);
    for function in machine.pci().filter(|function| matches!(function.class(), [disk::CLASS, ..])) {
        let (vendor, device) = function.id();
        let complain = |error| {
            let why = match error {
                Error::OutOfMemory => "the machine has too little RAM",
                Error::Unsupported => "it is not NVMe, AHCI or virtio-blk",
                Error::Failed(why) => why,
            };
            say(format_args!("disk {function}: {vendor:04x}:{device:04x} is not used: {why}"));
        };
        let mut add = |driver: &str, disk: Result<hardtack_storage::Disk, Error>| {
            let mut name = heapless::String::new();
            let _fits = write!(name, "disk {} ({driver} {function})", drives.len());
            let drive = arena.place(Drive {
                name,
                share: Share::new(disk?),
                quiet_until: Instant::ZERO,
            })?;
            drives.push(drive).map_err(|_| Error::Failed("there are too many"))
        };
        let found = &mut |driver: &str, disk| add(driver, disk).unwrap_or_else(complain);
        disk::probe(&mut bus, &mut io.arena, function, found).unwrap_or_else(complain);
    }
    arena.extents().iter().try_for_each(|&extent| io.map(extent, Access::Data))?;
    bus.windows().iter().try_for_each(|&window| io.map(window, Access::Device))?;
    Ok(drives)
}
