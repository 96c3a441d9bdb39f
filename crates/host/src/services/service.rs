//! The interface of a host service, and the task that runs services.

use hardtack_cpu::{ApicId, Platform};
use hardtack_manifest::state::State;
use hardtack_mmu::{Access, Arena, Extent, OutOfMemory};
use hardtack_platform::{Cpu, IO_BELL, Machine};
use hardtack_sync::Doorbell;
use hardtack_types::Instant;
use hardtack_vmm::{BuildError, Context, Poll, Task};

use super::guest_handle::GuestHandle;
use super::log::{HostLog, LogCopy};
use super::machine_shutdown::MachineShutdown;
use crate::address_space::AddressSpaceBuilder;
use crate::guest::{BuiltGuest, GuestSpec};
use crate::plan::BootPlan;
use crate::this_machine::ThisMachine;

/// Something that the host does for its guests or its operator, in short steps.
pub(crate) trait Service: Send + 'static {
    /// Sets the service up, if the appliance needs it: takes over its hardware, and gives the
    /// guests their ends of its channels.
    fn new(setup: &mut Setup) -> Result<Option<Self>, BuildError>
    where
        Self: Sized;

    /// The guests now have their RAM.
    fn connect(&mut self, _: &Machine, _: &mut Arena, _: &[BuiltGuest]) -> Result<(), OutOfMemory> {
        Ok(())
    }

    /// What wakes it. Services that name the same doorbell run together, and end together.
    fn doorbell(&self) -> &'static Doorbell {
        &IO_BELL
    }

    /// Does one step. The doorbell is answered only once the service sleeps, so that while there is
    /// work no guest interrupts this CPU.
    fn run(&mut self, cpu: &Cpu, now: Instant) -> Poll;
}

pub(super) type DynService = &'static mut dyn Service;

/// What a service is set up with.
pub(crate) struct Setup<'a, 'pool> {
    pub machine: &'pool Machine,
    pub plan: &'a BootPlan,
    /// The services' address space, and their CPU.
    pub io: &'a mut AddressSpaceBuilder<'pool>,
    pub cpu: ApicId,
    /// The guests, for adding devices to.
    #[cfg_attr(
        not(any(feature = "network", feature = "passthrough", feature = "storage")),
        expect(dead_code)
    )]
    pub specs: &'a mut [GuestSpec],
    /// The guests, for a service to keep.
    pub guests: &'static [GuestHandle],
    pub log: &'static HostLog,
    /// Where an earlier service wants the console to copy the host's lines, then each guest's.
    pub log_copies: &'static [&'static LogCopy],
    pub shutdown: &'static MachineShutdown,
    /// A bit for each guest that is only there to drive an uplink's NIC.
    pub driver_guests: u64,
    /// The network service looks again, once it knows the MACs.
    pub this_machine: ThisMachine<'static>,
    /// What the block service has read of the host's own partition.
    pub state: Option<&'static State>,
    /// Where an earlier service wants the drives' health.
    #[cfg(any(feature = "network", feature = "storage"))]
    pub drive_table: Option<&'static super::drive_stats::DriveTable>,
    /// Where the network service leaves what a handover carries of it.
    #[cfg(feature = "updates")]
    pub network: super::saved_network::SavedNetwork,
    /// For a service to record which PCI functions it uses.
    #[cfg(feature = "passthrough")]
    pub pci: crate::passthrough::Inventory,
    /// The IOMMUs, or why they could not be turned on.
    #[cfg(feature = "iommu")]
    pub iommu: Option<Result<&'static crate::iommu::SharedIommu, hardtack_iommu::Error>>,
}

impl<'a, 'pool> Setup<'a, 'pool> {
    pub fn new(
        machine: &'pool Machine,
        plan: &'a BootPlan,
        io: &'a mut AddressSpaceBuilder<'pool>,
        specs: &'a mut [GuestSpec],
        shutdown: &'static MachineShutdown,
    ) -> Result<Self, BuildError> {
        for spec in specs.iter() {
            io.map(Extent::holding(spec.channel), Access::Data)?;
        }
        let guests = io.arena.try_map(specs.iter(), |arena, spec| {
            let device_task = spec.device_task.map(|task| arena.place(task)).transpose()?;
            let wakers = device_task.map_or(spec.wakers, |task| core::slice::from_ref(task));
            Ok::<_, OutOfMemory>(GuestHandle { channel: spec.channel, wakers })
        })?;
        let log = io.arena.zeroed()?;
        let cpu = plan.apic_id(plan.placement.io);
        Ok(Self {
            machine,
            plan,
            io,
            cpu,
            specs,
            guests,
            log,
            log_copies: &[],
            shutdown,
            driver_guests: 0,
            this_machine: ThisMachine::find(plan.records, machine, &[]),
            state: None,
            #[cfg(any(feature = "network", feature = "storage"))]
            drive_table: None,
            #[cfg(feature = "updates")]
            network: Default::default(),
            #[cfg(feature = "passthrough")]
            pci: crate::passthrough::Inventory::new(machine, plan)?,
            #[cfg(feature = "iommu")]
            iommu: None,
        })
    }

    /// Once the services have their PCI functions, gives the guests theirs.
    #[cfg(feature = "passthrough")]
    pub fn grant_functions(
        &mut self,
        common: &mut Arena,
    ) -> Result<&'static mut [crate::passthrough::Answer], OutOfMemory> {
        #[cfg(feature = "network")]
        if self.pci.lacks_macs() {
            self.pci.share_nics(&mut super::nics::find_nics(self.machine, self.io, self.cpu)?, &[]);
        }
        let iommu: Result<_, &dyn core::fmt::Display> = match &self.iommu {
            Some(Ok(iommu)) => Ok(*iommu),
            Some(Err(why)) => Err(why),
            None => Err(&"the IOMMU is off: boot without `no-iommu`"),
        };
        crate::passthrough::grant_all(self.machine, &self.pci, iommu, self.specs, common)
    }
}

#[inline(never)]
pub(super) fn start<S: Service>(setup: &mut Setup) -> Result<Option<DynService>, BuildError> {
    let Some(service) = S::new(setup)? else { return Ok(None) };
    Ok(Some(setup.io.arena.place(service)?))
}

/// Runs the services that share one doorbell.
pub(crate) struct ServiceTask {
    pub bell: &'static Doorbell,
    services: &'static mut [DynService],
    /// Every service's doorbell, to tell them that this task has ended.
    all_bells: &'static [&'static Doorbell],
}

impl ServiceTask {
    /// Connects the services to the `guests`, and makes a task for each doorbell.
    pub fn group(
        machine: &Machine,
        services: &'static mut [DynService],
        arena: &mut Arena,
        guests: &[BuiltGuest],
    ) -> Result<&'static mut [Self], OutOfMemory> {
        services.iter_mut().try_for_each(|service| service.connect(machine, arena, guests))?;
        let all_bells = &*arena.collect(services.iter().map(|service| service.doorbell()))?;
        let groups = services.chunk_by_mut(|a, b| core::ptr::eq(a.doorbell(), b.doorbell()));
        arena.collect(groups.filter_map(|services| {
            Some(Self { bell: services.first()?.doorbell(), services, all_bells })
        }))
    }
}

impl<B> Task<B, Cpu> for ServiceTask {
    fn run(&mut self, context: &mut Context<B, Cpu>) -> Poll {
        let (cpu, now) = (&context.platform, context.platform.host_time());
        let polls = self.services.iter_mut().map(|service| service.run(cpu, now));
        match polls.fold(Poll::Sleep(Instant::NEVER), most_urgent) {
            Poll::Sleep(_) if self.bell.answer() => Poll::Again,
            Poll::Done => {
                self.all_bells.iter().for_each(|bell| _ = bell.ring());
                Poll::Done
            }
            poll => poll,
        }
    }
}

fn most_urgent(first: Poll, second: Poll) -> Poll {
    match (first, second) {
        (Poll::Done, _) | (_, Poll::Done) => Poll::Done,
        (Poll::Sleep(a), Poll::Sleep(b)) => Poll::Sleep(a.min(b)),
        (Poll::Sleep(a) | Poll::Nap(a), Poll::Sleep(b) | Poll::Nap(b)) => Poll::Nap(a.min(b)),
        _ => Poll::Again,
    }
}

#[cfg(test)]
mod tests {
    use super::Poll::*;
    use super::*;

    #[test]
    fn services_that_run_together_miss_no_deadline() {
        let [soon, late] = [1, 2].map(Instant::from_nanos);
        assert_eq!(most_urgent(Sleep(late), Sleep(soon)), Sleep(soon));
        assert_eq!(most_urgent(Sleep(soon), Nap(late)), Nap(soon));
        assert_eq!([most_urgent(Nap(soon), Again), most_urgent(Again, Done)], [Again, Done]);
    }
}
