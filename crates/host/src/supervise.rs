//! The order in which guests start, and the opposite one in which the machine shuts them down.

mod shutdown;

use core::time::Duration;

use hardtack_manifest::WhenOff;
use hardtack_types::Instant;

use self::shutdown::{Shutdown, Step};

/// What the supervisor knows of one guest.
#[derive(Clone, Copy, Default)]
pub(crate) struct Seen {
    /// The guests that come after it may start.
    pub settled: bool,
    /// It has stopped for good, and asked this of the machine.
    pub finished: Option<WhenOff>,
}

/// What is to be done.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Order {
    /// Say that the machine shuts down, and which guest asked for it if the button did not.
    Announce(Option<usize>),
    Release(usize),
    AskToStop(usize),
    ForceToStop(usize),
}

/// One guest's place in the order.
pub(crate) struct Ward {
    /// A bit for each guest that it comes after, directly or not.
    after: u64,
    released: bool,
    shutdown: Shutdown,
}

impl Ward {
    pub fn new(after: u64, grace: Duration) -> Self {
        Self { after, released: after == 0, shutdown: Shutdown::new(grace) }
    }
}

pub(crate) struct Supervisor<'a> {
    wards: &'a mut [Ward],
    /// How the shutdown ends, once it has begun.
    pub ending: WhenOff,
}

/// What a poll comes to.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Outlook {
    /// Poll again at this time, or when a guest has news.
    Watching(Instant),
    /// Every guest has stopped for good.
    Finished,
    /// Every guest has, or was told to in vain.
    Abandoned,
}

fn bit(index: usize) -> u64 {
    1 << (index % 64)
}

impl<'a> Supervisor<'a> {
    pub fn new(wards: &'a mut [Ward]) -> Self {
        Self { wards, ending: WhenOff::Nothing }
    }

    /// Gives the orders that are due. `pressed` is whether the power button ever was.
    pub fn poll(
        &mut self,
        now: Instant,
        pressed: bool,
        seen: &dyn Fn(usize) -> Seen,
        order: &mut dyn FnMut(Order),
    ) -> Outlook {
        let (mut settled, mut alive, mut needed, mut wish) = (0, 0, 0, None);
        for (index, ward) in self.wards.iter().enumerate() {
            let guest = seen(index);
            settled |= if guest.settled { bit(index) } else { 0 };
            match guest.finished {
                None => alive |= bit(index),
                Some(WhenOff::Nothing) => {}
                Some(ending) => wish = wish.or(Some((ending, Some(index)))),
            }
            if guest.finished.is_none() && !ward.shutdown.is_abandoned() {
                needed |= ward.after;
            }
        }
        if let Some((ending, by)) = pressed.then_some((WhenOff::PowerOff, None)).or(wish)
            && core::mem::replace(&mut self.ending, ending) == WhenOff::Nothing
        {
            order(Order::Announce(by));
        }

        let (closing, mut due, mut hope) = (self.ending != WhenOff::Nothing, Instant::NEVER, false);
        let living =
            self.wards.iter_mut().enumerate().filter(|&(index, _)| alive & bit(index) != 0);
        for (index, ward) in living {
            if !closing && !ward.released && ward.after & !settled == 0 {
                ward.released = true;
                order(Order::Release(index));
            }
            match ward.shutdown.step(closing && needed & bit(index) == 0, now) {
                None => {}
                Some(Step::Ask) => order(Order::AskToStop(index)),
                Some(Step::Force) => order(Order::ForceToStop(index)),
                // The guests that it came after need wait no longer.
                Some(Step::Abandon) => due = now,
            }
            (due, hope) = (due.min(ward.shutdown.due), hope || !ward.shutdown.is_abandoned());
        }
        match () {
            () if alive == 0 => Outlook::Finished,
            () if hope => Outlook::Watching(due),
            () => Outlook::Abandoned,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Order::*;
    use super::*;

    const GRACE: Duration = Duration::from_secs(3);
    const BOOTING: Seen = Seen { settled: false, finished: None };
    const READY: Seen = Seen { settled: true, finished: None };
    const OFF: Seen = Seen { settled: true, finished: Some(WhenOff::Nothing) };

    /// The first guest comes after the second, which comes after the third.
    fn chain() -> Supervisor<'static> {
        Supervisor::new(Vec::from([0b110, 0b100, 0].map(|after| Ward::new(after, GRACE))).leak())
    }

    fn poll(
        it: &mut Supervisor,
        second: u64,
        pressed: bool,
        seen: [Seen; 3],
    ) -> (Vec<Order>, Outlook) {
        let (now, mut orders) = (Instant::ZERO.after(Duration::from_secs(second)), Vec::new());
        let outlook = it.poll(now, pressed, &|guest| seen[guest], &mut |order| orders.push(order));
        (orders, outlook)
    }

    #[test]
    fn a_guest_starts_once_those_before_it_are_ready_or_gone() {
        let it = &mut chain();
        assert_eq!(poll(it, 0, false, [BOOTING; 3]), (vec![], Outlook::Watching(Instant::NEVER)));
        assert_eq!(poll(it, 1, false, [BOOTING, BOOTING, READY]).0, [Release(1)]);
        assert_eq!(poll(it, 2, false, [BOOTING, OFF, READY]).0, [Release(0)]);
        assert_eq!(poll(it, 3, false, [OFF; 3]), (vec![], Outlook::Finished));
    }

    #[test]
    fn a_shutdown_goes_backwards_starts_nobody_and_outlasts_a_stuck_guest() {
        let it = &mut chain();
        assert_eq!(poll(it, 0, true, [READY; 3]).0, [Announce(None), AskToStop(0)]);
        assert_eq!(poll(it, 3, true, [READY; 3]).0, [ForceToStop(0)]);
        assert_eq!(poll(it, 18, true, [READY; 3]).0, []);
        assert_eq!(poll(it, 18, true, [READY; 3]).0, [AskToStop(1)]);
        assert_eq!(poll(it, 19, true, [READY, OFF, READY]).0, [AskToStop(2)]);
        assert_eq!(poll(it, 20, true, [READY, OFF, OFF]), (vec![], Outlook::Abandoned));
    }

    #[test]
    fn a_chosen_guest_reboots_the_machine_unless_the_button_is_pressed() {
        let (it, chosen) = (&mut chain(), Seen { finished: Some(WhenOff::Reboot), ..OFF });
        assert_eq!(poll(it, 0, false, [READY, chosen, READY]).0, [Announce(Some(1)), AskToStop(0)]);
        assert_eq!(it.ending, WhenOff::Reboot);
        assert_eq!(poll(it, 1, true, [OFF, chosen, READY]).0, [AskToStop(2)]);
        assert_eq!(it.ending, WhenOff::PowerOff);
    }
}
