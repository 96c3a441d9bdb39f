use std::sync::{Arc, Mutex};
use std::time::Duration;

use hardtack_cpu::Platform;
use hardtack_mmu::{AddressSpace, Domain, FramePool, PageSize};
use hardtack_types::{Instant, MIB};

use super::fake::{self, FakeBackend, FakeHost, FakePlatform};
use super::rig::waker;
use crate::{Context, Poll, Scheduler, Task, TaskSlot, Waker};

const MILLISECOND: Duration = Duration::from_millis(1);

/// A task's name, or its capital for an unload, and the millisecond.
type Events = Arc<Mutex<Vec<(char, u64)>>>;

/// Works for a millisecond before each of `polls`, and then wakes `next` and is done.
struct Scripted {
    name: char,
    polls: std::vec::IntoIter<Poll>,
    next: Waker,
    host: Arc<FakeHost>,
    events: Events,
}

impl Scripted {
    fn record(&self, name: char) {
        self.events.lock().unwrap().push((name, self.host.now().as_nanos() / 1_000_000));
    }
}

impl Task<FakeBackend, FakePlatform> for Scripted {
    fn run(&mut self, context: &mut Context<FakeBackend, FakePlatform>) -> Poll {
        self.record(self.name);
        self.host.advance(MILLISECOND);
        self.polls.next().unwrap_or_else(|| {
            self.next.wake(&context.platform);
            Poll::Done
        })
    }

    fn unload(&mut self, _: &mut Context<FakeBackend, FakePlatform>) {
        self.record(self.name.to_ascii_uppercase());
    }
}

/// Runs the tasks on one CPU. `s` is a service, and the others are vCPUs.
fn run(tasks: &[(char, &[Poll])]) -> Vec<(char, u64)> {
    let pool = FramePool::over(vec![0; 8 << 20].leak());
    let mut space = AddressSpace::new(&pool, PageSize::Large).unwrap();
    let (host, events) = (Arc::<FakeHost>::default(), Events::default());
    let wakers = Vec::from_iter(tasks.iter().map(|_| waker(0)));
    let slots = tasks.iter().enumerate().map(|(index, &(name, polls))| {
        let (polls, next) = (Vec::from(polls).into_iter(), wakers[(index + 1) % tasks.len()]);
        let task = Scripted { name, polls, next, host: host.clone(), events: events.clone() };
        let slot = if name == 's' { TaskSlot::io } else { TaskSlot::vcpu };
        let domain = Domain::new(&pool, &mut space, MIB).unwrap();
        slot(Box::leak(Box::new(task)), domain, wakers[index].bell)
    });
    let (slots, platform) = (Vec::from_iter(slots).leak(), FakePlatform::new(&host));
    let platform = Scheduler::run(slots, FakeBackend, platform, fake::plan(), &[0; _]);
    assert_eq!((platform.timer, platform.host_time()), (Instant::NEVER, host.now()));
    events.lock().unwrap().clone()
}

fn order(tasks: &[(char, &[Poll])]) -> String {
    run(tasks).into_iter().map(|(name, _)| name).collect()
}

#[test]
fn a_vcpu_is_unloaded_for_another_vcpu_and_not_for_a_service() {
    let busy = &[Poll::Again; 3];
    assert_eq!(order(&[('a', busy), ('b', busy)]), "aaAbbbbBaaA");
    assert_eq!(order(&[('a', busy), ('s', busy)]), "aassssaaA");
}

#[test]
fn an_idle_cpu_sleeps_until_a_deadline_and_a_doorbell_ends_a_sleep_but_not_a_nap() {
    let at = |millis| Instant::ZERO.after(millis * MILLISECOND);
    let waker: (_, &[_]) = ('s', &[Poll::Sleep(at(10))]);
    assert_eq!(run(&[waker, ('a', &[Poll::Sleep(at(50))])])[2..4], [('s', 10), ('a', 11)]);
    assert_eq!(run(&[waker, ('a', &[Poll::Nap(at(50))])])[2..4], [('s', 10), ('a', 50)]);
}
