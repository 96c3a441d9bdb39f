//! The device task of a guest with direct interrupts.
//!
//! Such a guest's CPUs take none of the host's interrupts and have no timer of the host's. So this task
//! runs on another CPU, in the guest's address space. It takes the services' signals, keeps the
//! devices' deadlines and sends their interrupts, none of which costs a vCPU an exit.

use hardtack_cpu::{Clock, Platform};
use hardtack_types::Instant;

use crate::guest::Guest;
use crate::lifecycle::Epoch;
use crate::machine::bus::{Bus, BusState};
use crate::machine::delegation::Delegation;
use crate::machine::device::PollReason;
use crate::machine::pending::PendingWork;
use crate::scheduler::{Context, Poll, Task};
use crate::stop_reason::StopReason;

/// Serves the devices of a guest with direct interrupts. Internal to Hardtack's crates.
pub struct DeviceTask {
    guest: &'static Guest,
    delegation: &'static Delegation,
    /// The boot that it has joined.
    boot: Option<(Epoch, BusState)>,
}

impl DeviceTask {
    /// The task of `guest`, if that needs one.
    pub fn new(guest: &'static Guest) -> Option<Self> {
        Some(Self { guest, delegation: guest.machine.interrupts.delegation()?, boot: None })
    }

    fn step(&mut self, platform: &impl Platform) -> Poll {
        let Self { guest: Guest { machine, lifecycle, .. }, delegation, .. } = *self;
        let rang = delegation.task.waker.bell.answer();
        let Some((epoch, state)) = self.boot.as_mut().filter(|_| !lifecycle.is_stopping()) else {
            return self.between_boots(platform, rang);
        };
        if let Err(reason) = serve(state, platform, delegation, rang) {
            lifecycle.stop(machine, platform, reason, None);
        }
        match state.pending.busy {
            0 => Poll::Sleep(epoch.to_host_time(state.pending.due())),
            _ => Poll::Again,
        }
    }

    #[cold]
    fn between_boots(&mut self, platform: &impl Platform, rang: bool) -> Poll {
        let Self { guest: Guest { machine, lifecycle, .. }, delegation, .. } = *self;
        self.boot = None;
        let joined = lifecycle.join_devices();
        // Until the next boot, the services' signals are for the BSP, which brings that about.
        if let Some(bsp) = machine.interrupts.vcpus.first().filter(|_| rang && joined.is_err()) {
            bsp.waker.wake(platform);
        }
        let epoch = match joined {
            Ok(epoch) => epoch,
            Err(poll) => return poll,
        };
        let (vcpu, clock) = (&delegation.task, Clock::new(platform.clock().hz(), epoch.tsc));
        let (pending, acts_for) = (PendingWork::NONE, u64::MAX);
        self.boot = Some((epoch, BusState { machine, vcpu, clock, pending, acts_for }));
        let _already_here = vcpu.waker.bell.ring();
        Poll::Again
    }
}

fn serve<P: Platform>(
    state: &mut BusState,
    platform: &P,
    delegation: &Delegation,
    rang: bool,
) -> Result<(), StopReason> {
    if rang {
        let (devices, chipset) = delegation.take();
        if chipset {
            state.pending.chipset_due = Instant::ZERO;
        }
        // Any device may be told of a deadline early, and then says what it needs.
        Bus { state, platform }.poll(devices, PollReason::Deadline)?;
        Bus { state, platform }.take_host_events()?;
    }
    let now = state.clock.at(platform.read_tsc());
    Bus { state, platform }.run_due_work(now)?;
    let polling = if state.pending.busy == 0 { state.pending.polling } else { 0 };
    Bus { state, platform }.poll(polling, PollReason::Idle)
}

impl<B, P: Platform> Task<B, P> for DeviceTask {
    fn run(&mut self, Context { platform, .. }: &mut Context<B, P>) -> Poll {
        let poll = self.step(platform);
        let alarm = self.delegation.ring_alarms(self.guest.machine.interrupts.vcpus, platform);
        if let Poll::Sleep(due) = poll { Poll::Sleep(due.min(alarm)) } else { poll }
    }
}
