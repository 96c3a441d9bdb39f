//! The phases in which a guest is paused under one host, and resumed under the next.
//!
//! Each step waits for every vCPU, so that no interrupt is sent to one that has been saved, or that has
//! yet to be restored.

use core::sync::atomic::Ordering;

use hardtack_cpu::Platform;
use hardtack_mmu::{Arena, OutOfMemory};
use hardtack_types::Instant;
use hardtack_types::Severity::{Error, Notice};

use super::paused::{Slot, Step, VcpuRecord};
use super::power_on::Epoch;
use super::state::{CrashInfo, Lifecycle, Phase, Shared, wake_all};
use crate::machine::pc::Machine;
use crate::stats::Stage;
use crate::stop_reason::StopReason;

/// What a vCPU is to do.
pub(crate) enum Turn {
    Wait,
    Drain,
    Save,
    Restore(Epoch),
}

fn all_vcpus(machine: &Machine) -> u64 {
    u64::MAX >> 64usize.saturating_sub(machine.interrupts.vcpus.len())
}

impl Shared {
    /// The phase that a stop for `reason` begins, if any. Any other reason ends a pause.
    pub fn phase_after(
        &self,
        machine: &Machine,
        reason: StopReason,
        crash: Option<CrashInfo>,
    ) -> Option<Phase> {
        Some(match (&self.phase, reason) {
            (&Phase::Running(epoch), StopReason::Handover) if self.joined == all_vcpus(machine) => {
                Phase::Handover(epoch, Step::Draining)
            }
            // It has only just been powered on.
            (Phase::Running(_), StopReason::Handover) => {
                Phase::Stopping(StopReason::Shutdown, None)
            }
            (_, StopReason::Handover) => return None,
            (Phase::Running(_) | Phase::Handover(_, Step::Draining), _) => {
                Phase::Stopping(reason, crash)
            }
            _ => return None,
        })
    }
}

impl Lifecycle {
    /// Adds room for the records of its `vcpus`.
    pub fn with_records(mut self, arena: &mut Arena, vcpus: usize) -> Result<Self, OutOfMemory> {
        self.saved.vcpus = arena.slice(vcpus, |arena, _| VcpuRecord::new(arena))?;
        Ok(self)
    }

    pub fn record(&self, index: u8) -> Slot<'_> {
        Slot(self.saved.vcpus.get(usize::from(index)))
    }

    /// Whether the guest has yet to be loaded, and lacks nothing for that.
    pub fn may_start(&self) -> bool {
        matches!(self.shared.lock().phase, Phase::Loading)
    }

    /// Has a guest whose devices and records are restored go on, in place of its first boot.
    pub fn resume(&self) {
        self.shared.lock().phase = Phase::Handover(self.saved.pause.lock().0, Step::Restoring(0));
    }

    /// Keeps a guest from its first boot.
    pub fn stay_stopped(&self) {
        self.shared.lock().phase = Phase::Finished;
    }

    /// What vCPU `index` is to do, if a handover is under way.
    pub fn turn(&self, index: u8) -> Option<Turn> {
        let shared = self.shared.lock();
        let Phase::Handover(epoch, step) = shared.phase else { return None };
        Some(match step {
            Step::Draining if index == 0 && shared.joined == 0 && !shared.is_served => Turn::Drain,
            Step::Saving(done) if done >> index & 1 == 0 => Turn::Save,
            Step::Restoring(done) if done >> index & 1 == 0 => Turn::Restore(epoch),
            _ => Turn::Wait,
        })
    }

    /// Records that the boot of `epoch` is paused from `now` on.
    pub fn note_pause(&self, epoch: Epoch, now: Instant) {
        *self.saved.pause.lock() = (epoch, now);
    }

    /// Follows each [`Turn::Drain`]. Returns whether that was the last.
    pub fn end_drain(&self, machine: &Machine, platform: &impl Platform, is_drained: bool) -> bool {
        let mut shared = self.shared.lock();
        shared.phase = match shared.phase {
            Phase::Handover(epoch, _) if is_drained => Phase::Handover(epoch, Step::Saving(0)),
            _ if machine.reporter.channel.must_stop.load(Ordering::Acquire) => {
                Phase::Stopping(StopReason::Handover, None)
            }
            _ => return false,
        };
        wake_all(machine, platform);
        true
    }

    /// Follows the turn in which vCPU `index` was saved or restored.
    pub fn end_turn(
        &self,
        machine: &Machine,
        platform: &impl Platform,
        index: u8,
        succeeded: bool,
    ) {
        let (mut shared, reporter) = (self.shared.lock(), &machine.reporter);
        let Phase::Handover(epoch, step) = &mut shared.phase else { return };
        let (epoch, is_saving) = (*epoch, matches!(step, Step::Saving(_)));
        let (Step::Saving(done) | Step::Restoring(done)) = step else { return };
        *done |= 1 << index;
        self.saved.has_failed.fetch_or(!succeeded, Ordering::Relaxed);
        if *done != all_vcpus(machine) {
            return;
        }
        shared.phase = match (is_saving, self.saved.has_failed.swap(false, Ordering::Relaxed)) {
            (true, true) => Phase::Stopping(StopReason::Handover, None),
            (true, false) => {
                reporter.channel.paused.store(true, Ordering::Release);
                reporter.channel.vitals.finish();
                reporter.console.wake(platform);
                Phase::Finished
            }
            (false, true) => {
                reporter.log(
                    platform,
                    Error,
                    format_args!(" restarts, as this host cannot give it the CPU that it had"),
                );
                Phase::Loading
            }
            (false, false) => {
                self.saved.is_resumed.store(true, Ordering::Relaxed);
                self.announce_resumption(machine, platform);
                Phase::Running(epoch)
            }
        };
        wake_all(machine, platform);
    }

    fn announce_resumption(
        &self,
        Machine { reporter, health, .. }: &Machine,
        platform: &impl Platform,
    ) {
        let pause = platform.host_time().since(self.saved.pause.lock().1);
        let health = &mut health.state.lock().device;
        health.postpone(pause);
        reporter.log(
            platform,
            Notice,
            format_args!(" goes on, after a pause of {} ms", pause.as_millis()),
        );
        reporter.channel.vitals.enter(Stage::Booting, reporter.channel.vitals.since());
        if health.is_ready() {
            reporter.set_stage(platform, Stage::Running);
        }
    }
}
