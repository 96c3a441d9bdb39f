//! Connecting granted functions to their guest's RAM, CPUs and buses.

use hardtack_cpu::ApicId;
use hardtack_iommu::{Address, Error, INTERRUPTS_OF_A_SOURCE};
use hardtack_mmu::{Access, GuestMemory, OutOfMemory};
use hardtack_platform::internal::say_as;
use hardtack_platform::{Machine, say};
use hardtack_types::{Severity, Vector, low8, low16, low32};
use hardtack_vdev::msi::Msi;
use hardtack_vdev::passthrough::{Function, assign_addresses};
use hardtack_vmm::{Passed, Passthrough, Retarget, Wiring};

use super::grant::{Answer, Grant};
use super::inventory::address_of;
use crate::address_space::AddressSpaceBuilder;
use crate::guest::GuestSpec;
use crate::iommu::SharedIommu;

/// The interrupt remapping entries of one function.
struct Remapping {
    iommu: &'static SharedIommu,
    function: Address,
}

impl Retarget for Remapping {
    fn retarget(&self, message: Msi, target: Option<(Vector, ApicId)>) {
        let message = (low32(message.address), low16(message.data.into()));
        let target = target.map(|(Vector(vector), cpu)| (vector, cpu));
        // A unit that takes no more commands may keep the old target, which is the guest's too.
        let _stuck = self.iommu.lock().retarget_msi(self.function, message, target);
    }
}

/// Gives the guest of `spec`, whose address space is `space`, what it has been granted.
pub fn wire(
    machine: &Machine,
    spec: &GuestSpec,
    answer: Answer,
    space: &mut AddressSpaceBuilder,
    memory: &mut GuestMemory,
) -> Result<Passed, OutOfMemory> {
    let Some(granted) = answer else { return Ok(Passed::None) };
    let why = match granted.map(|grant| connect(machine, spec, grant, space, memory)) {
        Some(Ok(passed)) => return Ok(passed),
        None => return Ok(Passed::Refused),
        Some(Err(Error::OutOfMemory)) => return Err(OutOfMemory),
        Some(Err(why)) => why,
    };
    say_as(Severity::Error, format_args!("{}: {why}", spec.config.name));
    Ok(Passed::Refused)
}

fn connect(
    machine: &Machine,
    spec: &GuestSpec,
    Grant { iommu, functions, vectors, inboxes }: Grant,
    space: &mut AddressSpaceBuilder,
    memory: &mut GuestMemory,
) -> Result<Passed, Error> {
    let shared = iommu;
    let (pool, name, iommu, count) =
        (&machine.pool, &spec.config.name, &mut shared.lock(), functions.len());
    // With direct interrupts, one entry follows the guest's message from vCPU to vCPU.
    let is_direct = cfg!(feature = "direct-interrupts") && spec.device_task.is_some();
    let vcpus = spec.wakers.get(..1).filter(|_| is_direct).unwrap_or(spec.wakers);
    let granted = &*space.arena.collect(functions.into_iter().take(count))?;
    let each = vectors
        .len()
        .checked_div(count)
        .min(INTERRUPTS_OF_A_SOURCE.checked_div(vcpus.len()))
        .unwrap_or(0);
    let functions = space.arena.collect(granted.iter().map(|(_, devfn, passed)| {
        let mut function = Function::new(passed, low16(each as u64));
        function.is_multifunction =
            granted.iter().any(|(_, other, _)| other != devfn && other >> 3 == devfn >> 3);
        function
    }))?;
    if !assign_addresses(functions, spec.config.memory) {
        say_as(
            Severity::Error,
            format_args!(
                "{name}: its PCI functions' 32-bit BARs do not fit in 510 MiB: remove one"
            ),
        );
        return Ok(Passed::Refused);
    }

    // Aliases have one domain, so all are revoked before any is mapped.
    granted.iter().try_for_each(|&(real, ..)| iommu.revoke(real.into()))?;
    let each_function = granted.iter().zip(&*functions).zip(vectors.step_by(each.max(1)));
    let wiring = space.arena.try_map(each_function, |arena, ((&(real, devfn, ref passed), function), first_vector)| {
        for region in memory.regions() {
            iommu.map(pool, real.into(), region.at.0, region.extent)?;
        }
        let count = usize::from(function.vectors()).wrapping_mul(vcpus.len());
        let each_vector = (first_vector..).take(low8(function.vectors().into()).into());
        let targets = each_vector.flat_map(|vector| vcpus.iter().map(move |waker| (vector, waker.cpu)));
        let messages = arena.try_map(targets.take(count), |_, (vector, cpu)| {
            let (address, data) = iommu.remap_msi(pool, real.into(), vector, cpu)?.ok_or(Error::NotCovered(real.into()))?;
            Ok::<_, Error>(Msi { address: address.into(), data: data.into() })
        })?;
        let ((vendor, device), vectors) = (real.id(), function.vectors());
        say(format_args!(
            "{name}: PCI {real} ({vendor:04x}:{device:04x}) as 00:{:02x}.{}, {vectors} vector{}, {}",
            devfn >> 3,
            devfn & 7,
            if vectors == 1 { "" } else { "s" },
            function.reset,
        ));
        let retarget = is_direct.then(|| arena.place(Remapping { iommu: shared, function: real.into() })).transpose()?;
        let (pages, retarget) = (passed.mappable(), retarget.map(|it| &*it as _));
        Ok::<_, Error>(Wiring { name: address_of(real), devfn, pages, first_vector, messages, retarget })
    })?;
    if is_direct {
        shared.map_into(space)?;
        let mut tables =
            granted.iter().filter_map(|&(real, ..)| iommu.interrupt_pages(real.into()));
        tables.try_for_each(|pages| space.map(pages, Access::Data))?;
    }

    let mut registers = granted.iter().flat_map(|(.., passed)| passed.pages());
    registers.try_for_each(|pages| space.map(pages, Access::Device))?;
    let bars = wiring.iter().flat_map(|it| it.pages).flatten();
    let map = memory.device_map(pool, bars, &mut |table| space.map(table, Access::Data))?;
    Ok(Passed::Functions(space.arena.place(Passthrough::new(functions, wiring, inboxes, map))?))
}
