//! Resetting a port and its disk (AHCI 1.3.1, 6.2.2 and 10.4.2), in steps that never wait.
//!
//! A COMRESET may empty the disk's cache. So after an error that leaves the disk usable, such as a
//! bad sector, the cache is flushed first, and one guest's error loses no other guest's writes.

use hardtack_storage::{Event, Step};

use super::NO_DISK;
use super::port::{Fis, Port};
use super::spec::{ata, port};
use crate::disk::{SETUP_TIMEOUT_MILLIS, await_command, config};

/// An optional run of steps, which most resets skip.
#[derive(Clone, Copy, PartialEq)]
pub enum Phase {
    SaveCache,
    CyclePort,
    SpinUp,
}

#[derive(Clone, Copy)]
enum Action {
    Begin,
    Stop,
    /// A port that does not stop when it is told may still do so when its link is reset.
    AwaitStop,
    /// After an NCQ command has failed, the disk refuses every other until its error log is read.
    ReadErrorLog,
    /// Waits for the command to end, whatever its outcome.
    AwaitCommand,
    Flush,
    AwaitFlush,
    AssertComreset,
    Pause(u16),
    ReleaseComreset,
    RequireStop,
    CheckForStuckLink,
    PortOff,
    PortOn,
    RequireLink,
    RequireDisk,
    Identify,
    RequireIdentity,
    SpinUp,
    End,
}

const STEPS: &[(Option<Phase>, Action)] = {
    use Action::*;
    let [save, cycle, spin] = [Some(Phase::SaveCache), Some(Phase::CyclePort), Some(Phase::SpinUp)];
    &[
        (None, Begin),
        (None, AwaitStop),
        (save, ReadErrorLog),
        (save, AwaitCommand),
        (save, Stop),
        (save, AwaitStop),
        (save, Flush),
        (save, AwaitFlush),
        (None, Stop),
        (None, AwaitStop),
        (None, AssertComreset),
        (None, Pause(2)),
        (None, ReleaseComreset),
        (None, RequireStop),
        (None, CheckForStuckLink),
        (cycle, PortOff),
        (cycle, Pause(1000)),
        (cycle, PortOn),
        (cycle, AssertComreset),
        (cycle, Pause(2)),
        (cycle, ReleaseComreset),
        (None, RequireLink),
        (None, RequireDisk),
        (None, Identify),
        (None, RequireIdentity),
        (spin, SpinUp),
        (spin, AwaitCommand),
        (spin, Stop),
        (spin, AwaitStop),
        (spin, Identify),
        (spin, RequireIdentity),
        (None, End),
    ]
};

impl Port {
    pub(super) fn reset_step(&mut self, step: u8) -> Step {
        let Some(&(phase, action)) = STEPS.get(usize::from(step)) else { return Step::Done };
        if phase.is_some() && phase != self.phase {
            return Step::Next;
        }
        let is_running = self.read(port::COMMAND) & port::IS_RUNNING != 0;
        let is_busy = self.read(port::TASK_FILE) & port::BUSY_OR_WANTS_DATA != 0;
        let detection = self.read(port::SATA_STATUS) & port::DETECTION;
        // A disk whose link has been down may have lost power, and its cache with it.
        let is_link_stable = self.read(port::SATA_ERROR) & port::LINK_HAS_CHANGED == 0;
        let is_usable = !is_running && !is_busy && detection == port::IS_UP && is_link_stable;
        let function = self.pci.function;
        let bit = 1u16.checked_shl(self.number.into()).unwrap_or(0);
        match action {
            Action::Begin => {
                self.quiesce();
                self.phase = core::mem::take(&mut self.may_save_cache).then_some(Phase::SaveCache);
                (self.has_stopped, self.has_saved_cache) = (false, false);
            }
            Action::Stop => self.quiesce(),
            Action::AwaitStop if is_running => return Step::Pause(500),
            Action::ReadErrorLog | Action::Flush if !is_usable => self.phase = None,
            Action::ReadErrorLog if !self.is_non_queued => {
                let (command, sector) = (ata::READ_LOG, ata::NCQ_ERROR_LOG);
                self.start_with(Fis { command, sector, count: 1, features: 0 }, true);
            }
            Action::AwaitCommand if self.is_busy() && self.next_event().is_none() => {
                return Step::Pause(SETUP_TIMEOUT_MILLIS);
            }
            Action::Flush => self.start_with(Fis::plain(self.flush_command), false),
            Action::AwaitFlush => match self.next_event() {
                None => return Step::Pause(SETUP_TIMEOUT_MILLIS),
                Some(event) => {
                    self.has_saved_cache = matches!(event, Event::Done(..)) && is_link_stable
                }
            },
            Action::AssertComreset => self.control_link(port::COMRESET),
            Action::Pause(millis) => return Step::Pause(millis.into()),
            Action::ReleaseComreset => self.control_link(0),
            Action::RequireStop if is_running => return Step::Await(500, "its port does not stop"),
            Action::RequireStop => (self.has_stopped, self.phase) = (true, None),
            Action::CheckForStuckLink if self.quirks.has_sticky_links => {
                self.phase = (detection == port::IS_PRESENT).then_some(Phase::CyclePort);
                if detection != port::IS_UP {
                    return Step::Pause(2000);
                }
            }
            Action::PortOff => config::switch_intel_ports(function, bit, 0),
            Action::PortOn => config::switch_intel_ports(function, 0, bit),
            Action::RequireLink if detection != port::IS_UP => {
                return Step::Await(5000, "its link does not come up");
            }
            Action::RequireDisk => {
                // While an error says that the device has changed, the task file is not updated.
                self.write(port::SATA_ERROR, u32::MAX);
                if is_busy || !is_link_stable {
                    return Step::Await(31_000, "it stays busy");
                } else if self.read(port::SIGNATURE) != port::DISK {
                    return Step::Await(0, NO_DISK);
                }
            }
            Action::Identify => self.start_with(Fis::plain(ata::IDENTIFY), true),
            Action::RequireIdentity => match await_command(self.next_event()) {
                Step::Done => {
                    self.phase = self.identity().awaits_spin_up().then_some(Phase::SpinUp)
                }
                step => return step,
            },
            Action::SpinUp => {
                let task = Fis { features: ata::SPIN_UP, ..Fis::plain(ata::SET_FEATURES) };
                self.start_with(task, false);
            }
            Action::End => {
                // Another disk that has been put in its bay must not get its writes.
                let found = self.identity().fingerprint();
                if *self.fingerprint.get_or_insert(found) != found {
                    return Step::Await(0, "it is another disk now");
                }
                self.write(port::INTERRUPT_ENABLE, port::COMPLETIONS | port::FAULTS);
                return Step::Done;
            }
            _ => {}
        }
        Step::Next
    }

    fn control_link(&self, detection: u32) {
        let speed = match self.needs_slow_link {
            true => port::SLOWEST,
            false => self.read(port::SATA_CONTROL) & port::SPEED_LIMIT,
        };
        self.write(port::SATA_CONTROL, speed | port::NEVER_SLEEP | detection);
    }

    /// Starts the port, with a command of the driver's own that `reads` a block or has no data.
    fn start_with(&mut self, task: Fis, reads: bool) {
        self.write(port::SATA_ERROR, !port::LINK_HAS_CHANGED);
        self.write(port::INTERRUPT_STATUS, u32::MAX);
        self.change(0, port::START);
        self.issue(0, task, self.block(0).filter(|_| reads).as_slice(), false);
    }
}
