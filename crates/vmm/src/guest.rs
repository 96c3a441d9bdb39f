//! Putting a guest together from what the host provides.

use core::fmt::Write;
use core::time::Duration;

use hardtack_cpu::PostedInterruptDescriptor;
use hardtack_manifest::layout::slot;
use hardtack_manifest::{Disk, DiskRole, Extent, Identity, Name, Section, limit};
use hardtack_mmu::{Arena, Frames, GuestMemory, OutOfMemory};
use hardtack_sync::{Lock, Mailbox};
use hardtack_types::{GuestPhysAddr, Instant, Random};
use hardtack_vdev::disk::BakedDisk;
use hardtack_vdev::pci::HostBridge;
use hardtack_vdev::virtio::{Blk, CdRom, Net, RemoteBlk, Rng};

use crate::channel::{ControlChannel, Signal};
use crate::device::{Attach, Board, Refusal};
use crate::exits::ExitCounters;
use crate::lifecycle::{BootSource, Lifecycle, Loader};
use crate::machine::attached::{Devices, Location};
use crate::machine::baked_disk::{Disc, DiskMonitor, Overlay};
use crate::machine::block::{BlockChannel, HostDrive};
use crate::machine::delegation::{Alarm, Delegation};
use crate::machine::health::HealthMonitor;
use crate::machine::interrupts::InterruptController;
use crate::machine::net::{MultiqueueNic, Nic, RxQueues, SwitchPort};
use crate::machine::passthrough::Passed;
use crate::machine::pc::Machine;
use crate::machine::reporter::Reporter;
use crate::machine::vcpu_handle::VcpuHandle;
use crate::machine::virtio::Entropy;
use crate::machine::{firmware, flash};
use crate::scheduler::Waker;
use crate::stop_reason::StopReason;

const _: () = assert!(slot::FIRST_DISK as usize + limit::DISKS <= slot::FIRST_NIC as usize);
const _: () = assert!(slot::FIRST_NIC as usize + limit::NICS <= slot::FIRST_CUSTOM as usize);

/// A guest's NICs, in slot order.
pub type Nics = heapless::Vec<Nic, { limit::NICS }>;

/// For each of a guest's disks that is on the machine's drives, its channel. A guest that lacks one
/// never starts.
pub type BlockChannels = [Option<BlockChannel>; limit::DISKS];

/// What the host provides for a guest.
pub struct Parts {
    /// The guest as the builder described it.
    pub config: hardtack_manifest::Guest,
    /// The guest's UUID on this machine.
    pub identity: Identity,
    /// The guest's RAM.
    pub memory: GuestMemory,
    /// The payload, of which the guest's CPUs map only its own sections.
    pub payload: &'static [u8],
    /// The guest's console rings and statistics.
    pub link: &'static ControlChannel,
    /// The console service and the supervisor, which share a doorbell.
    pub console: Waker,
    /// The guest's NICs.
    pub nics: Nics,
    /// The guest's channels to the block service.
    pub leases: BlockChannels,
    /// The function that adds the appliance's custom devices.
    pub attach: Attach,
    /// The time since 1970 at which the host's clock began.
    pub date: Duration,
    /// What the guest's clock reads at each power-on.
    pub clock_start: Duration,
}

/// What the host provides for some guests only. Internal to Hardtack's crates.
#[derive(Default)]
pub struct Extras<'a> {
    /// Functions of the machine's.
    pub passed: Passed,
    /// With this, each vCPU has its CPU's own APIC, and must be alone on that CPU.
    pub device_task: Option<Waker>,
    /// For each NIC, its receive queues after the first.
    pub rx_queues: &'a mut [RxQueues],
    /// Bytes for each boot to find in its SMBIOS tables, and their place.
    pub strings: Option<(GuestPhysAddr, &'static [u8])>,
    /// The machine does not have all its secrets, so it never starts.
    pub lacks_secrets: bool,
    /// The memory of its baked disks in order, if the last host has left it.
    pub overlays: &'a mut [Option<Frames>],
}

/// Why a guest could not be put together.
#[derive(Debug)]
pub enum BuildError {
    /// The machine's RAM ran out.
    OutOfMemory,
    /// One of its sections of the payload is damaged.
    Payload(hardtack_manifest::Error),
    /// The guest of this name cannot have one of the appliance's custom devices.
    Device(Name, Refusal),
}

impl From<OutOfMemory> for BuildError {
    fn from(_: OutOfMemory) -> Self {
        Self::OutOfMemory
    }
}

/// One virtual machine: all that its vCPUs share.
pub struct Guest {
    pub(crate) machine: Machine,
    pub(crate) lifecycle: Lifecycle,
    /// Held while a locked instruction is emulated, and taken before any device's lock.
    pub(crate) bus_lock: Lock<()>,
    /// The registered hypercall page, with the completion vector in its low byte.
    pub(crate) hypercall_page: Lock<Option<u64>>,
    /// The memory of its baked disks.
    #[cfg(any(test, feature = "handover"))]
    pub(crate) overlays: heapless::Vec<hardtack_mmu::Extent, { limit::DISKS }>,
}

impl Guest {
    /// Puts a guest together in `arena`, with a vCPU for each of `wakers`, up to
    /// [`limit::CPUS`]. It boots when the first of its tasks runs.
    pub fn new(
        arena: &mut Arena,
        parts: Parts,
        wakers: &[Waker],
    ) -> Result<&'static Self, BuildError> {
        Self::with_extras(arena, parts, wakers, Extras::default())
    }

    /// Likewise, with `extras`. Internal to Hardtack's crates.
    #[doc(hidden)]
    pub fn with_extras(
        arena: &mut Arena,
        parts: Parts,
        wakers: &[Waker],
        extras: Extras,
    ) -> Result<&'static Self, BuildError> {
        let Parts { config, identity, memory, payload, link: channel, console, .. } = parts;
        let Extras { passed, device_task, rx_queues, strings, lacks_secrets, overlays } = extras;
        let mut kept = overlays.iter_mut().map_while(Option::take);
        #[cfg(any(test, feature = "handover"))]
        let mut overlays = heapless::Vec::new();
        let mut devices = Devices::default();
        devices.attach_virtio(arena, slot::RNG, Rng::new(Random::new([0; 32])), Entropy)?;

        // The builder refuses a host whose features leave out a device that a guest has.
        let firmware = config.firmware().filter(|_| cfg!(feature = "firmware"));
        let (passed, mut lacks) = match passed {
            Passed::None => (None, None),
            Passed::Refused => (None, Some(StopReason::NoDevice)),
            Passed::Functions(functions) => (Some(functions), None),
        };
        let mut variables = None;
        let disks = config.disks.iter().zip(parts.leases).zip(slot::FIRST_DISK..);
        for (number, ((disk, block_channel), slot)) in disks.enumerate() {
            let role = firmware.map_or(DiskRole::Block, |_| config.role_of(disk));
            match (disk.target, block_channel) {
                (_, channel @ Some(_)) if role == DiskRole::Variables => variables = channel,
                (Some(target), Some(block_channel)) if cfg!(feature = "storage") => {
                    let BlockChannel { shape, limits, .. } = block_channel;
                    let blk =
                        RemoteBlk::new(block_channel, shape, limits, target.name().as_bytes())
                            .for_vcpus(config.cpus);
                    let attached = devices.attach_virtio(arena, slot, blk, HostDrive)?;
                    devices.subscribe(attached, Signal::Storage);
                }
                (None, _) if cfg!(feature = "baked-disks") => {
                    let memory = match kept.next().filter(|_| cfg!(any(test, feature = "handover")))
                    {
                        Some(frames) => arena.adopt(frames)?,
                        None => arena.pages(BakedDisk::memory_needed(disk.overlay))?,
                    };
                    #[cfg(any(test, feature = "handover"))]
                    overlays.extend([hardtack_mmu::Extent::holding(memory)]);
                    let baked = baked_disk(memory, disk, payload)?;
                    let monitor = DiskMonitor { number, has_logged: false };
                    if role == DiskRole::CdRom {
                        devices.attach_virtio(arena, slot, CdRom::new(baked), Disc(monitor))?;
                        continue;
                    }
                    let mut serial = heapless::String::<20>::new();
                    let _fits = write!(serial, "disk{number}");
                    let backend = Overlay { monitor, keep_changes: disk.keep_changes };
                    let blk = Blk::new(baked, &serial).for_vcpus(config.cpus);
                    devices.attach_virtio(arena, slot, blk, backend)?;
                }
                (Some(_), None) => lacks = Some(StopReason::NoDisk),
                _ => {}
            }
        }
        if cfg!(feature = "network") {
            let mut rx_queues = rx_queues.iter_mut().map(core::mem::take);
            for (nic @ Nic { mac, mtu, .. }, slot) in parts.nics.into_iter().zip(slot::FIRST_NIC..)
            {
                let nic = MultiqueueNic::new(nic, rx_queues.next().unwrap_or_default());
                let attached =
                    devices.attach_virtio(arena, slot, Net::new(nic, mac, mtu), SwitchPort)?;
                devices.subscribe(attached, Signal::Network);
            }
        }
        let health = HealthMonitor::new(&config.supervision, Instant::ZERO, false);
        let watchdog = firmware.map_or(slot::WATCHDOG, |_| slot::FIRMWARE_WATCHDOG);
        let health = devices.attach(arena, Location::Pci(watchdog), health)?;
        match firmware {
            Some(kind) => firmware::attach(&mut devices, arena, kind)?,
            None => _ = devices.attach(arena, Location::Pci(HostBridge::SLOT), HostBridge)?,
        }
        if let Some(segment) = firmware.and(config.flash()) {
            let len = open(payload, segment.section)?.len();
            flash::attach(&mut devices, arena, segment.at, len, variables)?;
        }
        (parts.attach)(&mut Board::new(&config, watchdog, arena, &mut devices))
            .map_err(|why| BuildError::Device(config.name.clone(), why))?;

        let vcpus = wakers.iter().zip(&channel.vitals.exits);
        let vcpus = arena.try_map(vcpus, |arena, (&waker, exits)| handle(arena, waker, exits))?;
        let mut delegation = None;
        if let Some(waker) = device_task.filter(|_| cfg!(any(test, feature = "direct-interrupts")))
        {
            let alarms = arena.collect(vcpus.iter().map(|_| Alarm::default()))?;
            let no_exits = arena.zeroed()?;
            let task = handle(arena, waker, no_exits)?;
            delegation = Some(&*arena.place(Delegation::new(task, alarms))?);
        }
        let machine = Machine {
            reporter: Reporter { channel, console, name: Lock::new(config.name.clone()) },
            config,
            memory,
            interrupts: InterruptController::new(vcpus, delegation),
            serial: Lock::default(),
            config_ports: Lock::default(),
            devices,
            passed,
            health,
        };
        let (date, clock_start, steered_date) =
            (parts.date, parts.clock_start, &channel.steered_date);
        let source = BootSource { payload, identity, date, steered_date, strings, clock_start };
        let lacks = lacks.or(lacks_secrets.then_some(StopReason::NoSecret));
        let lifecycle = Lifecycle::new(source, Loader::new(arena, wakers.len())?, lacks);
        #[cfg(any(test, feature = "handover"))]
        let lifecycle = lifecycle.with_records(arena, wakers.len())?;
        let (bus_lock, hypercall_page) = Default::default();
        Ok(arena.place(Self {
            machine,
            lifecycle,
            bus_lock,
            hypercall_page,
            #[cfg(any(test, feature = "handover"))]
            overlays,
        })?)
    }

    /// The RAM that `config` takes, but for a few hundred KiB of state.
    pub fn ram_needed(config: &hardtack_manifest::Guest) -> u64 {
        let overlays = config.disks.iter().map(|disk| BakedDisk::memory_needed(disk.overlay));
        overlays.fold(config.memory_with_rom(), u64::saturating_add)
    }

    /// The guest's RAM.
    pub fn memory(&self) -> &GuestMemory {
        &self.machine.memory
    }
}

fn handle(
    arena: &mut Arena,
    waker: Waker,
    counters: &'static ExitCounters,
) -> Result<VcpuHandle, OutOfMemory> {
    let posted = arena.place(PostedInterruptDescriptor::default())?;
    Ok(VcpuHandle { mailbox: Mailbox::default(), posted, address: 0.into(), waker, counters })
}

fn open(payload: &[u8], section: Extent) -> Result<Section<'_>, BuildError> {
    Section::open(payload.get(section.range()).unwrap_or_default()).map_err(BuildError::Payload)
}

fn baked_disk(
    memory: &'static mut [u8],
    disk: &Disk,
    payload: &'static [u8],
) -> Result<BakedDisk<'static>, BuildError> {
    let baked = BakedDisk::new(open(payload, disk.section)?, disk.read_only, disk.overlay, memory);
    Ok(baked.map_err(|_too_little_memory| OutOfMemory)?)
}
