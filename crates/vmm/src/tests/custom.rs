//! The timer and the lifecycle of a custom device.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use hardtack_cpu::Exit;
use hardtack_manifest::layout::{port, slot};
use hardtack_types::Width::{Byte, Word};
use hardtack_types::{GuestRam, Instant};

use super::rig::{Rig, SECOND};
use crate::Poll;
use crate::device::virtio::{self, Fault, Id, Pass};
use crate::device::{Access, Device};

/// Goes off a second after its guest starts. A start counts 0x10, and a stop 1.
struct Alarm {
    due: Instant,
    rang: bool,
    events: &'static AtomicU32,
}

impl Alarm {
    fn new(events: &'static AtomicU32) -> Self {
        Self { due: Instant::NEVER, rang: false, events }
    }

    fn start(&mut self, now: Instant) {
        (self.due, self.rang) = (now.after(SECOND), false);
        self.events.fetch_add(0x10, Relaxed);
    }
}

impl Device for Alarm {
    fn read(&mut self, _: &Access) -> u64 {
        0
    }

    fn write(&mut self, _: &Access, _: u64) {}

    fn reset(&mut self) {}

    fn is_interrupting(&self) -> bool {
        self.rang
    }

    fn timer_deadline(&self) -> Instant {
        self.due
    }

    fn timer_expired(&mut self, _: Instant, _: &dyn GuestRam) {
        (self.due, self.rang) = (Instant::NEVER, true);
    }

    fn guest_started(&mut self, now: Instant) {
        self.start(now);
    }

    fn guest_stopped(&mut self) {
        self.events.fetch_add(1, Relaxed);
    }
}

impl virtio::Device for Alarm {
    const ID: Id = Id::Rng;
    const QUEUES: u16 = 1;

    fn serve(&mut self, _: u16, pass: &mut Pass<impl GuestRam>) -> Result<(), Fault> {
        while self.rang
            && let Some(chain) = pass.pop()?
        {
            pass.complete(chain)?;
        }
        Ok(())
    }

    fn timer_deadline(&mut self, _: Instant) -> Instant {
        self.due
    }

    fn timer_expired(&mut self, _: Instant) {
        (self.due, self.rang) = (Instant::NEVER, true);
    }

    fn guest_started(&mut self, now: Instant) {
        self.start(now);
    }

    fn guest_stopped(&mut self) {
        self.events.fetch_add(1, Relaxed);
    }
}

#[test]
fn custom_devices_have_a_timer_and_hear_of_each_start_and_stop() {
    static EVENTS: [AtomicU32; 2] = [const { AtomicU32::new(0) }; 2];
    let events = || EVENTS.each_ref().map(|count| count.load(Relaxed));
    let mut rig = Rig::boot(|parts, _| {
        parts.attach = |board| {
            board.ports(0x700..=0x700, Some(5), Alarm::new(&EVENTS[0]))?;
            board.virtio(Alarm::new(&EVENTS[1]))
        };
    });
    rig.enable_interrupts().route(5, 0x35);
    rig.start_virtio(slot::FIRST_CUSTOM, 1);
    rig.submit(slot::FIRST_CUSTOM, 0, &[(0x2_0000, 8, true)]);
    rig.exit(Exit::Halt, &[]);
    let Poll::Sleep(due) = rig.wait(SECOND / 2) else { panic!("the vCPU does not sleep") };
    assert_eq!((due.as_nanos() / 1000, rig.completed(0), events()), (1_000_000, 0, [0x10; 2]));
    rig.wait(SECOND / 2);
    assert_eq!((rig.interrupts(), rig.completed(0), rig.timer()), (vec![0x35], 1, Instant::NEVER));

    rig.port_out(0xcf9, Byte, 6);
    rig.settle();
    assert_eq!(events(), [0x21; 2]);
    rig.port_out(port::PM1_CONTROL, Word, 1 << 13 | 5 << 10);
    assert_eq!((rig.settle(), events()), (Poll::Done, [0x22; 2]));
}
