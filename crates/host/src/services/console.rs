//! The console service: carries text between the guests, the host's log, and the machine's serial
//! port and screen.

use core::fmt::{self, Write};
use core::sync::atomic::Ordering;
use core::time::Duration;

use hardtack_console::{Channels, Console, Slot, Terminal, Wake};
use hardtack_cpu::Platform;
use hardtack_platform::{Cpu, DEVICE_BELL, Screen, Serial};
use hardtack_sync::Ring;
use hardtack_types::{Instant, Severity};
use hardtack_vmm::{BuildError, Poll};

use super::guest_handle::GuestHandle;
use super::log::{HostLog, LogCopy};
use super::machine_shutdown::{Guests, MachineShutdown};
use super::service::{Service, Setup};
use super::status::{self, GuestSummary};
use crate::plan::ImageTitle;

/// While output flows, the doorbell is left ringing and the rings are looked at this often, so
/// that a guest does not interrupt this CPU for every byte.
const BATCH: Duration = Duration::from_millis(2);
/// For a port whose interrupt cannot be routed. Its FIFO holds a person's typing for longer.
const INPUT_POLL: Duration = Duration::from_millis(20);
/// The pause between two steps of painting, which leaves most of the CPU to its other tasks.
const PAINT_PAUSE: Duration = Duration::from_millis(4);

pub(super) struct ConsoleService {
    console: Console<'static>,
    sources: Sources,
    terminal: SerialAndScreen,
    input_interrupts: bool,
    shutdown: &'static MachineShutdown,
}

impl Service for ConsoleService {
    fn new(setup: &mut Setup) -> Result<Option<Self>, BuildError> {
        let Setup { machine, plan, guests, log, log_copies, shutdown, .. } = *setup;
        let (arena, takes_input) = (&mut setup.io.arena, plan.payload.host().console_input);
        let each_guest = guests.iter().zip(plan.guests).zip(&plan.placement.guests);
        let ports = arena.collect(each_guest.map(|((guest, config), placed)| {
            let summary = GuestSummary {
                name: config.name.clone(),
                cpus: placed.cpus.clone(),
                memory: config.memory,
            };
            guest.channel.marks_severity.store(true, Ordering::Relaxed);
            Port { guest, notice_after: None, summary }
        }))?;
        let (serial, screen) = (Serial::default(), Screen::new(arena)?);
        Ok(Some(Self {
            console: Console::new(arena.collect(plan.guests.iter().map(|g| Slot::new(&g.name)))?),
            sources: Sources { ports, log, log_copies, title: ImageTitle::of(&plan.payload) },
            terminal: SerialAndScreen { serial, takes_input, screen, next_paint: None },
            input_interrupts: machine.route_serial_input(setup.cpu, takes_input),
            shutdown,
        }))
    }

    /// What is typed during a handover must not reach another guest.
    #[cfg(feature = "updates")]
    fn connect(
        &mut self,
        _: &hardtack_platform::Machine,
        _: &mut hardtack_mmu::Arena,
        _: &[crate::guest::BuiltGuest],
    ) -> Result<(), hardtack_mmu::OutOfMemory> {
        let had_it = |port: &Port| port.guest.channel.has_keyboard.swap(false, Ordering::Relaxed);
        *self.console.keyboard_mut() = self.sources.ports.iter().position(had_it).unwrap_or(0);
        Ok(())
    }

    /// It ends once every guest has stopped, and all their output has been sent.
    fn run(&mut self, cpu: &Cpu, now: Instant) -> Poll {
        // The first call takes the screen over, so it comes before any text.
        self.terminal.paint(now);
        let guests = *self.shutdown.guests.lock();
        let mut step = Step { sources: &mut self.sources, cpu, had_output: false };
        let wake = self.console.poll(now, &mut step, &mut self.terminal);
        // A paused guest has no last notice.
        if cfg!(feature = "updates")
            && guests == Guests::Stopped
            && self.console.end_output(&mut step)
        {
            return Poll::Again;
        }
        if guests == Guests::Abandoned
            || guests == Guests::Stopped && self.console.is_drained(&mut step)
        {
            if let Some(screen) = &mut self.terminal.screen {
                screen.end();
            }
            let port = self
                .sources
                .ports
                .get(*self.console.keyboard_mut())
                .filter(|_| cfg!(feature = "updates"));
            port.inspect(|port| port.guest.channel.has_keyboard.store(true, Ordering::Relaxed));
            self.sources.log.is_closed.store(true, Ordering::Relaxed);
            return Poll::Done;
        }
        let due = match wake {
            Wake::Now => return Poll::Again,
            Wake::OnRoom => return Poll::Nap(now.after(Serial::DRAIN_TIME)),
            _ if step.had_output => return Poll::Nap(now.after(BATCH)),
            Wake::At(due) => due.min(self.terminal.paint(now)),
            Wake::OnData => self.terminal.paint(now),
        };
        Poll::Sleep(if self.input_interrupts { due } else { due.min(now.after(INPUT_POLL)) })
    }
}

/// The console's end of one guest's control channel.
struct Port {
    guest: &'static GuestHandle,
    /// The position in the guest's output of the notice that is being read.
    notice_after: Option<u64>,
    summary: GuestSummary,
}

struct Sources {
    ports: &'static mut [Port],
    log: &'static HostLog,
    log_copies: &'static [&'static LogCopy],
    title: ImageTitle,
}

/// The sources, for one step of the console.
struct Step<'a> {
    sources: &'a mut Sources,
    cpu: &'a Cpu,
    had_output: bool,
}

impl Step<'_> {
    /// Passes `byte` on for the syslog server too: the host's to copy 0, and a guest's to its own.
    fn copy(&self, copy: usize, byte: u8) -> u8 {
        if self.sources.log_copies.get(copy).is_some_and(|ring| ring.push(&[byte])) && byte == b'\n'
        {
            let _same_cpu = DEVICE_BELL.ring();
        }
        byte
    }

    /// The next byte of a line of the host's. Only the copy gets the mark of its severity.
    fn own_byte(&self, lines: &Ring<4096>) -> Option<u8> {
        let mut bytes = core::iter::from_fn(|| Some(self.copy(0, lines.pop()?)));
        bytes.find(|&byte| Severity::of_mark(byte).is_none())
    }
}

impl Channels for Step<'_> {
    fn output(&mut self, guest: usize) -> Option<u8> {
        let Port { guest: GuestHandle { channel, .. }, notice_after, .. } =
            self.sources.ports.get(guest)?;
        // The next host prints the rest, so that the guest need not wait for the serial port.
        if cfg!(feature = "updates")
            && channel.is_paused()
            && notice_after.is_none()
            && channel.notices.is_empty()
        {
            return None;
        }
        let byte = channel.output.pop()?;
        self.had_output = true;
        Some(self.copy(guest.wrapping_add(1), byte))
    }

    fn dropped(&mut self, guest: usize) -> u64 {
        let port = self.sources.ports.get(guest);
        port.map_or(0, |port| port.guest.channel.dropped.load(Ordering::Relaxed))
    }

    fn notice_after(&mut self, guest: usize) -> Option<u64> {
        let port = self.sources.ports.get_mut(guest)?;
        let notices = &port.guest.channel.notices;
        if port.notice_after.is_none() && !notices.is_empty() {
            port.notice_after =
                Some(u64::from_le_bytes([(); 8].map(|()| notices.pop().unwrap_or(0))));
        }
        port.notice_after
    }

    fn notice(&mut self, guest: usize) -> Option<u8> {
        let byte = self.own_byte(&self.sources.ports.get(guest)?.guest.channel.notices)?;
        self.sources.ports.get_mut(guest)?.notice_after.take_if(|_| byte == b'\n');
        Some(byte)
    }

    fn has_host_log(&mut self) -> bool {
        !self.sources.log.lines.is_empty()
    }

    fn host_log(&mut self) -> Option<u8> {
        self.own_byte(&self.sources.log.lines)
    }

    fn input(&mut self, guest: usize, byte: u8) -> bool {
        let port =
            self.sources.ports.get(guest).filter(|port| port.guest.channel.input.push(&[byte]));
        port.inspect(|port| port.guest.wake(self.cpu)).is_some()
    }

    fn status(&mut self, guest: Option<usize>, row: usize, out: &mut dyn Write) -> fmt::Result {
        let now = self.cpu.host_time();
        match guest.and_then(|guest| self.sources.ports.get(guest)) {
            Some(port) => status::row(out, row, &port.summary, port.guest.channel, now),
            None if row == 0 => {
                let uptime = status::uptime(now.since(Instant::ZERO));
                write!(out, "{}, up {uptime}", self.sources.title)
            }
            None => Ok(()),
        }
    }
}

/// The serial port, and the screen that shows what it sends.
struct SerialAndScreen {
    serial: Serial,
    takes_input: bool,
    screen: Option<&'static mut Screen>,
    /// When the screen may be painted again, once it has been taken over.
    next_paint: Option<Instant>,
}

impl SerialAndScreen {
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

impl Terminal for SerialAndScreen {
    fn try_write(&mut self, byte: u8) -> bool {
        let sent = self.serial.try_write(byte);
        if sent && let Some(screen) = &mut self.screen {
            screen.write(byte);
        }
        sent
    }

    fn read(&mut self) -> Option<u8> {
        self.takes_input.then(|| self.serial.read())?
    }
}
