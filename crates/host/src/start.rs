//! From a machine that has booted to guests that run. All that can be refused is refused here,
//! before any guest starts.

use hardtack_cpu::Backend;
use hardtack_platform::Machine;
use hardtack_platform::internal::copy_lines_to;
use hardtack_vmm::BuildError;
use hardtack_vmm::device::Attach;
use hardtack_vmm::hypercall::Hypercalls;

use crate::bring_up::bring_up;
use crate::builder;
use crate::cpu_info::CpuInfo;
use crate::plan::BootPlan;
use crate::refusal::{refuse, short_of_ram};

#[cfg(feature = "svm")]
type Amd = hardtack_svm::Svm;
#[cfg(not(feature = "svm"))]
type Amd = hardtack_vmx::Vmx;
#[cfg(feature = "vmx")]
type Intel = hardtack_vmx::Vmx;
#[cfg(not(feature = "vmx"))]
type Intel = hardtack_svm::Svm;

/// Runs the appliance with its own hypercalls and devices, on the backend of the CPU's vendor.
/// Where that was left out, the other says so.
pub fn start<H: Hypercalls>(machine: Machine, attach: Attach) -> ! {
    if Intel::is_native() {
        start_on::<Intel, H>(machine, attach)
    } else {
        start_on::<Amd, H>(machine, attach)
    }
}

fn start_on<B: Backend, H: Hypercalls>(mut machine: Machine, attach: Attach) -> ! {
    let free = machine.pool.free();
    #[cfg(feature = "updates")]
    let free = free.saturating_add(crate::handover::inherited_ram());
    let (payload, cpus) = bring_up::<B>(&mut machine);

    let watchdog = payload.host().watchdog.filter(|_| !machine.has_option("no-watchdog"));
    if let Some(timeout) = watchdog {
        machine.find_watchdog(timeout);
    }
    let topology = |(id, cpu): (_, CpuInfo<B>)| (id, cpu.topology);
    let fail = |error| -> ! {
        match error {
            BuildError::OutOfMemory => short_of_ram(&machine, &payload, free),
            BuildError::Payload(error) => refuse(&machine, &payload, &error),
            BuildError::Device(guest, why) => {
                refuse(&machine, &payload, &format_args!("a device of {guest}: {why}"))
            }
        }
    };
    let too_few = |why: &dyn core::fmt::Display| refuse(&machine, &payload, why);
    let plan = BootPlan::new(&machine, payload, &mut cpus.reports().map(topology), &too_few);
    let plan = plan.unwrap_or_else(|error| fail(error));
    let jobs = builder::build::<B, H>(&machine, &plan, &cpus, attach, free);
    let jobs = jobs.unwrap_or_else(|error| fail(error));
    if let Some(timeout) = watchdog {
        machine.start_lockup_detector(timeout);
    }
    copy_lines_to(None);
    cpus.launch(jobs.iter_mut().map(|job| job as _))
}
