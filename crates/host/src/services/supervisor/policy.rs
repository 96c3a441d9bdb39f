//! The supervisor's decisions, as a state machine.

use core::time::Duration;

use hardtack_manifest::WhenOff;
use hardtack_types::Instant;

use super::shutdown::{Shutdown, Step};

/// How long a guest's drives have to finish its requests, so that it can be paused.
const PAUSE_TIMEOUT: Duration = Duration::from_secs(30);

/// What the supervisor knows of one guest.
#[derive(Clone, Copy, Default)]
pub(crate) struct GuestState {
    /// The guests that come after it may start.
    pub settled: bool,
    /// It has stopped for good, and asked this of the machine.
    pub finished: Option<WhenOff>,
    /// That stop was a failure.
    pub failed: bool,
}

/// What the supervisor wants done.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Action {
    /// Say that the machine shuts down, and which guest asked for it if the button did not.
    Announce(Option<usize>),
    Release(usize),
    /// Keep the first guest from starting, as the second has failed.
    Refuse(usize, usize),
    AskToStop(usize),
    AskToPause(usize),
    ForceToStop(usize),
}

/// One guest's dependencies, and how far its start and its shutdown have come.
pub(crate) struct SupervisedGuest {
    /// A bit for each guest that it comes after, directly or not.
    after: u64,
    /// Those of them whose failure keeps it from starting.
    requires: u64,
    released: bool,
    shutdown: Shutdown,
}

impl SupervisedGuest {
    pub fn new(after: u64, requires: u64, grace: Duration) -> Self {
        Self { after, requires, released: after == 0, shutdown: Shutdown::new(grace) }
    }
}

pub(crate) struct Supervisor<'a> {
    guests: &'a mut [SupervisedGuest],
    /// A bit for each driver guest. They stop once all others have, shutdown or not.
    drivers: u64,
    /// How the shutdown ends, once it has begun.
    pub ending: WhenOff,
    /// If that is a handover: a bit for each guest that is paused, once all others have stopped. The power
    /// button and a guest that cannot be stopped call it off, unless a guest has been paused.
    pub kept: Option<u64>,
    is_pausing: bool,
}

/// The result of a poll.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Progress {
    /// Poll again at this time, or when a guest has news.
    Watching(Instant),
    /// Every guest has stopped for good.
    Finished,
    /// Every guest has stopped, or has ignored a forced stop.
    Abandoned,
}

fn bit(index: usize) -> u64 {
    1 << (index % 64)
}

impl<'a> Supervisor<'a> {
    pub fn new(guests: &'a mut [SupervisedGuest], drivers: u64) -> Self {
        Self { guests, drivers, ending: WhenOff::Nothing, kept: None, is_pausing: false }
    }

    fn kept(&mut self, pressed: bool) -> u64 {
        if !cfg!(any(test, feature = "updates")) {
            return 0;
        }
        let is_off = pressed || self.guests.iter().any(|it| it.shutdown.is_abandoned());
        self.kept.take_if(|_| is_off && !self.is_pausing);
        self.kept.unwrap_or(0)
    }

    /// Calls `act` for each action that is due. `pressed` is whether the power button ever was.
    pub fn poll(
        &mut self,
        now: Instant,
        pressed: bool,
        state: &dyn Fn(usize) -> GuestState,
        act: &mut dyn FnMut(Action),
    ) -> Progress {
        let (mut settled, mut alive, mut needed, mut requested) = (0, 0, 0, None);
        let (mut failed, kept) = (0, self.kept(pressed));
        for (index, supervised) in self.guests.iter().enumerate() {
            let guest = state(index);
            failed |= if guest.failed { bit(index) } else { 0 };
            settled |= if guest.settled { bit(index) } else { 0 };
            match guest.finished {
                None => alive |= bit(index),
                Some(WhenOff::Nothing) => {}
                Some(ending) => requested = requested.or(Some((ending, Some(index)))),
            }
            if guest.finished.is_none()
                && !supervised.shutdown.is_abandoned()
                && kept & bit(index) == 0
            {
                needed |= supervised.after;
                needed |= if self.drivers & bit(index) == 0 { self.drivers } else { 0 };
            }
        }
        if let Some((ending, by)) = pressed.then_some((WhenOff::PowerOff, None)).or(requested)
            && core::mem::replace(&mut self.ending, ending) == WhenOff::Nothing
        {
            act(Action::Announce(by));
        }

        let shutting_down = self.ending != WhenOff::Nothing;
        let (mut due, mut is_waiting) = (Instant::NEVER, false);
        let living =
            self.guests.iter_mut().enumerate().filter(|&(index, _)| alive & bit(index) != 0);
        for (index, supervised) in living {
            if !shutting_down && !supervised.released && supervised.after & !settled == 0 {
                supervised.released = true;
                act(match supervised.requires & failed {
                    0 => Action::Release(index),
                    missing => Action::Refuse(index, missing.trailing_zeros() as usize),
                });
            }
            let may_stop = shutting_down || self.drivers & bit(index) != 0;
            let is_kept = kept & bit(index) != 0;
            let is_next = if is_kept { alive & !kept == 0 } else { needed & bit(index) == 0 };
            if is_kept && is_next {
                supervised.shutdown.grace = PAUSE_TIMEOUT;
            }
            match supervised.shutdown.step(may_stop && is_next, now) {
                None => {}
                Some(Step::Ask) if is_kept => {
                    self.is_pausing = true;
                    act(Action::AskToPause(index));
                }
                Some(Step::Ask) => act(Action::AskToStop(index)),
                Some(Step::Force) => act(Action::ForceToStop(index)),
                // The guests that it came after need wait no longer.
                Some(Step::Abandon) => due = now,
            }
            due = due.min(supervised.shutdown.due);
            is_waiting |= !supervised.shutdown.is_abandoned();
        }
        match (alive, is_waiting) {
            (0, _) => Progress::Finished,
            (_, true) => Progress::Watching(due),
            (_, false) => Progress::Abandoned,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Action::*;
    use super::*;

    const GRACE: Duration = Duration::from_secs(3);
    const BOOTING: GuestState = GuestState { settled: false, finished: None, failed: false };
    const READY: GuestState = GuestState { settled: true, finished: None, failed: false };
    const OFF: GuestState = GuestState { finished: Some(WhenOff::Nothing), ..READY };

    /// The first guest comes after the second, which comes after the third.
    fn chain() -> Supervisor<'static> {
        supervisor([0b110, 0b100, 0], 0)
    }

    fn supervisor(after: [u64; 3], drivers: u64) -> Supervisor<'static> {
        let guests = after.map(|after| SupervisedGuest::new(after, 0, GRACE));
        Supervisor::new(Vec::from(guests).leak(), drivers)
    }

    fn poll(
        it: &mut Supervisor,
        second: u64,
        pressed: bool,
        state: [GuestState; 3],
    ) -> (Vec<Action>, Progress) {
        let (now, mut actions) = (Instant::ZERO.after(Duration::from_secs(second)), Vec::new());
        let progress =
            it.poll(now, pressed, &|guest| state[guest], &mut |action| actions.push(action));
        (actions, progress)
    }

    #[test]
    fn a_guest_starts_once_those_before_it_are_ready_or_gone() {
        let it = &mut chain();
        assert_eq!(poll(it, 0, false, [BOOTING; 3]), (vec![], Progress::Watching(Instant::NEVER)));
        assert_eq!(poll(it, 1, false, [BOOTING, BOOTING, READY]).0, [Release(1)]);
        assert_eq!(poll(it, 2, false, [BOOTING, OFF, READY]).0, [Release(0)]);
        assert_eq!(poll(it, 3, false, [OFF; 3]), (vec![], Progress::Finished));
    }

    #[test]
    fn only_a_guest_that_requires_a_failed_one_is_refused() {
        let failed = GuestState { failed: true, ..OFF };
        for (last, first_gets) in [(failed, Refuse(0, 2)), (OFF, Release(0))] {
            let it = &mut supervisor([0b100, 0b100, 0], 0);
            it.guests[0].requires = 0b100;
            assert_eq!(poll(it, 0, false, [BOOTING, BOOTING, last]).0, [first_gets, Release(1)]);
        }
    }

    #[test]
    fn kept_guests_are_paused_together_once_the_others_have_stopped() {
        let it = &mut chain();
        (it.ending, it.kept) = (WhenOff::Reboot, Some(0b101));
        assert_eq!(poll(it, 0, false, [READY; 3]).0, [AskToStop(1)]);
        assert_eq!(poll(it, 1, false, [READY, OFF, READY]).0, [AskToPause(0), AskToPause(2)]);
        assert_eq!(poll(it, 2, true, [OFF; 3]), (vec![], Progress::Finished));
        assert!(it.kept.is_some(), "the button comes too late");
    }

    #[test]
    fn the_button_and_a_stuck_guest_call_a_handover_off() {
        for (second, pressed) in [(4, true), (18, false)] {
            let it = &mut chain();
            (it.ending, it.kept) = (WhenOff::Reboot, Some(0b101));
            let polls = [(0, false), (3, false), (second, pressed), (second, pressed)];
            let actions = polls.map(|(second, pressed)| poll(it, second, pressed, [READY; 3]).0);
            assert_eq!(
                (actions.concat(), it.kept),
                (vec![AskToStop(1), ForceToStop(1), AskToStop(0)], None)
            );
        }
    }

    #[test]
    fn a_shutdown_goes_backwards_starts_nobody_and_outlasts_a_stuck_guest() {
        let it = &mut chain();
        assert_eq!(poll(it, 0, true, [READY; 3]).0, [Announce(None), AskToStop(0)]);
        assert_eq!(poll(it, 3, true, [READY; 3]).0, [ForceToStop(0)]);
        assert_eq!(poll(it, 18, true, [READY; 3]).0, []);
        assert_eq!(poll(it, 18, true, [READY; 3]).0, [AskToStop(1)]);
        assert_eq!(poll(it, 19, true, [READY, OFF, READY]).0, [AskToStop(2)]);
        assert_eq!(poll(it, 20, true, [READY, OFF, OFF]), (vec![], Progress::Abandoned));
    }

    #[test]
    fn a_driver_guest_stops_last() {
        let it = &mut supervisor([0; 3], 0b100);
        assert_eq!(poll(it, 0, true, [READY; 3]).0, [Announce(None), AskToStop(0), AskToStop(1)]);
        assert_eq!(poll(it, 1, true, [OFF, READY, READY]).0, []);
        assert_eq!(poll(it, 2, true, [OFF, OFF, READY]).0, [AskToStop(2)]);
    }

    #[test]
    fn driver_guests_do_not_keep_the_machine_on() {
        let it = &mut supervisor([0; 3], 0b110);
        assert_eq!(poll(it, 0, false, [BOOTING, READY, READY]).0, []);
        assert_eq!(poll(it, 1, false, [OFF, READY, BOOTING]).0, [AskToStop(1), AskToStop(2)]);
        assert_eq!(poll(it, 2, false, [OFF; 3]), (vec![], Progress::Finished));
        assert_eq!(it.ending, WhenOff::Nothing);
    }

    #[test]
    fn a_chosen_guest_reboots_the_machine_unless_the_button_is_pressed() {
        let (it, chosen) = (&mut chain(), GuestState { finished: Some(WhenOff::Reboot), ..OFF });
        assert_eq!(poll(it, 0, false, [READY, chosen, READY]).0, [Announce(Some(1)), AskToStop(0)]);
        assert_eq!(it.ending, WhenOff::Reboot);
        assert_eq!(poll(it, 1, true, [OFF, chosen, READY]).0, [AskToStop(2)]);
        assert_eq!(it.ending, WhenOff::PowerOff);
    }
}
