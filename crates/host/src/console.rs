//! The task that carries text between the guests' links and the machine's serial port, and that
//! carries the supervisor's orders out.

use core::fmt::{self, Write};
use core::sync::atomic::{AtomicBool, Ordering};
use core::time::Duration;

use hardtack_boot::{
    Cpu, DEVICE_BELL, DISK_BELL, IO_BELL, Machine, Power, Screen, Serial, next_look, nmis,
};
use hardtack_console::{Channels, Console, Slot, Terminal, Wake};
use hardtack_cpu::{ApicId, Platform};
use hardtack_manifest::WhenOff;
use hardtack_mmu::{Arena, OutOfMemory};
use hardtack_sync::{Lock, Ring};
use hardtack_types::Instant;
use hardtack_vmm::{Context, Link, Poll, Task, Waker};

use crate::banner::Title;
use crate::start::Layout;
use crate::status::{self, Facts};
use crate::supervise::{Order, Outlook, Seen, Supervisor, Ward};

/// While output flows, the doorbell is left ringing and the rings are looked at this often, so
/// that a guest does not interrupt this CPU for every byte.
const BATCH: Duration = Duration::from_millis(2);
/// For a port whose interrupt cannot be had. Its FIFO holds a person's typing for longer.
const INPUT_POLL: Duration = Duration::from_millis(20);
/// The pause between two steps of painting, which leaves most of the CPU to its other tasks.
const PAINT_PAUSE: Duration = Duration::from_millis(4);

/// The console's end of one guest's link.
pub(crate) struct Port {
    link: &'static Link,
    /// The vCPU that takes input.
    reader: Waker,
    /// The place in the output of the notice that is being read.
    notice_after: Option<u64>,
    facts: Facts,
}

impl Port {
    pub fn new(link: &'static Link, reader: Waker, facts: Facts) -> Self {
        Self { link, reader, notice_after: None, facts }
    }
}

/// What the console shares with the other tasks of host I/O, which run on its CPU.
#[derive(Clone, Copy)]
pub(crate) struct Relay {
    /// Lines of the host's own, which go out as notices of the first guest's.
    pub lines: &'static Ring<4096>,
    /// Where to copy the host's lines and then each guest's, if anywhere.
    pub taps: &'static [&'static Ring<{ 64 * 1024 }>],
    /// The console has said all.
    pub ended: &'static AtomicBool,
}

impl Relay {
    pub fn new(arena: &mut Arena) -> Result<Self, OutOfMemory> {
        Ok(Self { lines: arena.zeroed()?, taps: &[], ended: arena.zeroed()? })
    }

    fn tell(&self, text: fmt::Arguments) {
        let mut line = heapless::String::<128>::new();
        let _fits = writeln!(line, "{text}");
        let _lost = !self.lines.push(line.as_bytes());
    }

    fn copy(&self, tap: usize, byte: u8) {
        if self.taps.get(tap).is_some_and(|tap| tap.push(&[byte])) && byte == b'\n' {
            let _same_cpu = DEVICE_BELL.ring();
        }
    }

    fn end(&self) -> Poll {
        self.ended.store(true, Ordering::Relaxed);
        let _same_cpu = (DEVICE_BELL.ring(), DISK_BELL.ring());
        Poll::Done
    }
}

struct Links<'a> {
    ports: &'a mut [Port],
    relay: Relay,
    cpu: &'a Cpu,
    title: Title,
    flowing: bool,
}

impl Channels for Links<'_> {
    fn output(&mut self, guest: usize) -> Option<u8> {
        let byte = self.ports.get(guest)?.link.output.pop()?;
        self.relay.copy(guest.wrapping_add(1), byte);
        self.flowing = true;
        Some(byte)
    }

    fn dropped(&mut self, guest: usize) -> u64 {
        self.ports.get(guest).map_or(0, |port| port.link.dropped.load(Ordering::Relaxed))
    }

    fn notice_after(&mut self, guest: usize) -> Option<u64> {
        let Port { link, notice_after, .. } = self.ports.get_mut(guest)?;
        if notice_after.is_none() && guest == 0 && !self.relay.lines.is_empty() {
            return Some(0);
        }
        if notice_after.is_none() && !link.notices.is_empty() {
            *notice_after =
                Some(u64::from_le_bytes([(); 8].map(|()| link.notices.pop().unwrap_or(0))));
        }
        *notice_after
    }

    fn notice(&mut self, guest: usize) -> Option<u8> {
        let Port { link, notice_after, .. } = self.ports.get_mut(guest)?;
        let byte = if notice_after.is_none() { self.relay.lines } else { &link.notices }.pop()?;
        *notice_after = notice_after.filter(|_| byte != b'\n');
        self.relay.copy(0, byte);
        Some(byte)
    }

    fn input(&mut self, guest: usize, byte: u8) -> bool {
        let port = self.ports.get(guest).filter(|port| port.link.input.push(&[byte]));
        port.inspect(|port| port.reader.wake(self.cpu)).is_some()
    }

    fn status(&mut self, guest: Option<usize>, row: usize, out: &mut dyn Write) -> fmt::Result {
        let now = self.cpu.clock().now();
        match guest.and_then(|guest| self.ports.get(guest)) {
            Some(Port { facts, link, .. }) => status::row(out, row, facts, link, now),
            None if row == 0 => {
                write!(out, "{}, up {}", self.title, status::span(now.since(Instant::ZERO)))
            }
            None => Ok(()),
        }
    }
}

/// The serial port, and the screen that shows what it sends.
struct Wire {
    serial: Serial,
    /// What is typed is read.
    listens: bool,
    screen: Option<&'static mut Screen>,
    /// When the screen may be painted again, once it has been taken over.
    next_paint: Option<Instant>,
}

impl Wire {
    /// Paints a little, and returns when to come back for more.
    fn paint(&mut self, now: Instant) -> Instant {
        let Some(screen) = &mut self.screen else { return Instant::NEVER };
        let next = self.next_paint.get_or_insert_with(|| {
            screen.begin();
            now
        });
        if screen.is_behind() && now >= *next {
            screen.paint();
            *next = now.after(PAINT_PAUSE);
        }
        if screen.is_behind() { *next } else { Instant::NEVER }
    }
}

impl Terminal for Wire {
    fn try_write(&mut self, byte: u8) -> bool {
        let sent = self.serial.try_write(byte);
        if sent && let Some(screen) = &mut self.screen {
            screen.write(byte);
        }
        sent
    }

    fn read(&mut self) -> Option<u8> {
        self.listens.then(|| self.serial.read())?
    }
}

pub(crate) struct ConsoleTask {
    console: Console<'static>,
    ports: &'static mut [Port],
    wire: Wire,
    /// Input and the power button ring the doorbell.
    interrupts: bool,
    relay: Relay,
    nmis_told: u64,
    power: Power,
    title: Title,
    supervisor: Supervisor<'static>,
    grace: Duration,
    /// When the supervisor must run.
    orders_due: Instant,
    /// Tells the last CPU that a guest has asked for this.
    ending: &'static Lock<WhenOff>,
}

impl ConsoleTask {
    /// The task, which is to run on `cpu`.
    pub fn new(
        arena: &mut Arena,
        machine: &Machine,
        layout: &Layout,
        ports: &'static mut [Port],
        relay: Relay,
        cpu: ApicId,
        ending: &'static Lock<WhenOff>,
    ) -> Result<&'static mut Self, OutOfMemory> {
        let slot = |_: &mut Arena, index: usize| {
            layout.guests.get(index).map(|g| Slot::new(&g.name)).ok_or(OutOfMemory)
        };
        let console = Console::new(arena.slice(layout.guests.len(), slot)?);
        let host = layout.payload.host();
        let (listens, grace) = (host.console_input, host.power_button_grace);
        let wire = Wire {
            serial: Serial::default(),
            listens,
            screen: Screen::new(arena)?,
            next_paint: None,
        };
        let ward = |_: &mut Arena, index: usize| {
            layout
                .guests
                .get(index)
                .map(|g| Ward::new(g.supervision.after, grace))
                .ok_or(OutOfMemory)
        };
        let supervisor = Supervisor::new(arena.slice(layout.guests.len(), ward)?);
        arena.place(Self {
            console,
            ports,
            wire,
            interrupts: machine.listen_on(cpu, listens),
            relay,
            nmis_told: 0,
            power: machine.power,
            title: Title::of(&layout.payload),
            supervisor,
            grace,
            orders_due: Instant::NEVER,
            ending,
        })
    }

    fn tell_of_nmis(&mut self) {
        let count = nmis();
        if self.relay.lines.is_empty() && self.nmis_told != count {
            self.nmis_told = count;
            self.relay.tell(format_args!("NMI received ({count} since boot)"));
        }
    }

    fn supervise(&mut self, cpu: &Cpu, now: Instant) -> Outlook {
        let Self { ports, relay, grace, .. } = self;
        let seen = |guest: usize| {
            ports.get(guest).map_or_else(Seen::default, |Port { link, .. }| Seen {
                // In this order, so that a guest that has settled by stopping is seen to have stopped.
                settled: link.vitals.has_settled(),
                finished: link.is_finished().then(|| link.last_wish()),
            })
        };
        let mut obey = |order| {
            let (guest, act): (_, fn(&Link)) = match order {
                Order::Release(guest) => (guest, Link::release),
                Order::AskToStop(guest) => (guest, Link::ask_to_stop),
                Order::ForceToStop(guest) => (guest, Link::force_to_stop),
                Order::Announce(guest) => {
                    let cause = fmt::from_fn(|f| match guest.and_then(|guest| ports.get(guest)) {
                        Some(port) => write!(f, "{} takes the machine down", port.facts.name),
                        None => f.write_str("power button pressed"),
                    });
                    let grace = grace.as_secs();
                    return relay.tell(format_args!("{cause}: guests have {grace} s to shut down"));
                }
            };
            if let Some(port) = ports.get(guest) {
                act(port.link);
                port.reader.wake(cpu);
            }
        };
        self.supervisor.poll(now, self.power.button_was_pressed(), &seen, &mut obey)
    }

    /// Moves what text it can, and says whether any was a guest's output. It is done once every
    /// guest is, and has been heard out.
    fn poll(&mut self, cpu: &Cpu, now: Instant) -> Option<(Wake, bool)> {
        self.tell_of_nmis();
        let outlook = self.supervise(cpu, now);
        self.orders_due = match outlook {
            Outlook::Watching(due) => due,
            Outlook::Finished => Instant::NEVER,
            Outlook::Abandoned => return None,
        };
        let Self { ports, relay, title, .. } = self;
        let mut links = Links { ports, relay: *relay, cpu, title: *title, flowing: false };
        let wake = self.console.poll(now, &mut links, &mut self.wire);
        let is_done = outlook == Outlook::Finished && self.console.is_drained(&mut links);
        (!is_done).then_some((wake, links.flowing))
    }
}

impl<B> Task<B, Cpu> for ConsoleTask {
    fn run(&mut self, context: &mut Context<B, Cpu>) -> Poll {
        let (cpu, now) = (&context.platform, context.platform.clock().now());
        // The first call takes the screen over, so it comes before any text.
        self.wire.paint(now);
        let due = match self.poll(cpu, now) {
            None => {
                self.wire.screen.iter_mut().for_each(|screen| screen.end());
                *self.ending.lock() = self.supervisor.ending;
                return self.relay.end();
            }
            Some((Wake::Now, _)) => return Poll::Again,
            Some((Wake::OnRoom, _)) => return Poll::Nap(now.after(Serial::DRAIN_TIME)),
            Some((_, true)) => return Poll::Nap(now.after(BATCH)),
            Some((Wake::At(due), _)) => due,
            Some((Wake::OnData, _)) => Instant::NEVER,
        };
        if IO_BELL.answer() {
            return Poll::Again;
        }
        let due = due.min(self.orders_due).min(next_look()).min(self.wire.paint(now));
        Poll::Sleep(if self.interrupts { due } else { due.min(now.after(INPUT_POLL)) })
    }
}
