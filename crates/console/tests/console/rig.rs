//! Rings, a UART and a clock that the tests control.

use std::collections::VecDeque;
use std::time::Duration;

use hardtack_console::{Channels, Console, Slot, Terminal, Wake};
use hardtack_types::Instant;

pub const NAMES: [&str; 3] = ["web", "db", "cache"];
const FIFO: usize = 16;

#[derive(Default)]
pub struct Guest {
    output: VecDeque<u8>,
    queued: u64,
    notices: VecDeque<(u64, VecDeque<u8>)>,
    pub dropped: u64,
    pub input: Vec<u8>,
    /// How long `input` may grow, if there is a limit.
    pub input_limit: Option<usize>,
}

/// With the host's log.
#[derive(Default)]
pub struct Guests(pub [Guest; 3], VecDeque<u8>);

impl Channels for Guests {
    fn output(&mut self, guest: usize) -> Option<u8> {
        self.0[guest].output.pop_front()
    }

    fn dropped(&mut self, guest: usize) -> u64 {
        self.0[guest].dropped
    }

    fn notice_after(&mut self, guest: usize) -> Option<u64> {
        self.0[guest].notices.front().map(|&(after, _)| after)
    }

    fn notice(&mut self, guest: usize) -> Option<u8> {
        let notices = &mut self.0[guest].notices;
        let byte = notices.front_mut()?.1.pop_front();
        notices.pop_front_if(|(_, text)| text.is_empty());
        byte
    }

    fn has_host_log(&mut self) -> bool {
        !self.1.is_empty()
    }

    fn host_log(&mut self) -> Option<u8> {
        self.1.pop_front()
    }

    fn input(&mut self, guest: usize, byte: u8) -> bool {
        let Guest { input, input_limit, .. } = &mut self.0[guest];
        let room = input_limit.is_none_or(|limit| input.len() < limit);
        input.extend(room.then_some(byte));
        room
    }
}

#[derive(Default)]
pub struct Uart {
    pub sent: Vec<u8>,
    pub keys: VecDeque<u8>,
    room: usize,
}

impl Terminal for Uart {
    fn try_write(&mut self, byte: u8) -> bool {
        let Some(room) = self.room.checked_sub(1) else { return false };
        self.room = room;
        self.sent.push(byte);
        true
    }

    fn read(&mut self) -> Option<u8> {
        self.keys.pop_front()
    }
}

pub struct Rig<'a> {
    console: Console<'a>,
    pub guests: Guests,
    pub uart: Uart,
    pub now: Instant,
    taken: usize,
}

/// Runs a test on a console with the guests of [`NAMES`].
pub fn with_rig<T>(test: impl FnOnce(&mut Rig) -> T) -> T {
    let mut slots = NAMES.map(Slot::new);
    test(&mut Rig {
        console: Console::new(&mut slots),
        guests: Guests::default(),
        uart: Uart::default(),
        now: Instant::ZERO,
        taken: 0,
    })
}

impl Rig<'_> {
    pub fn print(&mut self, guest: usize, bytes: impl AsRef<[u8]>) -> &mut Self {
        let guest = &mut self.guests.0[guest];
        guest.output.extend(bytes.as_ref());
        guest.queued += bytes.as_ref().len() as u64;
        self
    }

    pub fn notice(&mut self, guest: usize, text: &str) -> &mut Self {
        let guest = &mut self.guests.0[guest];
        guest.notices.push_back((guest.queued, text.bytes().chain(*b"\n").collect()));
        self
    }

    pub fn log(&mut self, text: &str) -> &mut Self {
        self.guests.1.extend(text.bytes().chain(*b"\n"));
        self
    }

    pub fn press(&mut self, keys: &str) -> &mut Self {
        self.uart.keys.extend(keys.bytes());
        self.wait(0)
    }

    /// One poll, with room for `room` bytes.
    pub fn poll(&mut self, room: usize) -> Wake {
        self.uart.room = room;
        self.console.poll(self.now, &mut self.guests, &mut self.uart)
    }

    /// Lets time pass, and polls only when the console asked for it.
    pub fn wait(&mut self, milliseconds: u64) -> &mut Self {
        let end = self.now.after(Duration::from_millis(milliseconds));
        for _ in 0..1_000_000 {
            match self.poll(FIFO) {
                Wake::Now | Wake::OnRoom => {}
                Wake::At(at) if at <= end => self.now = at,
                Wake::At(_) | Wake::OnData => {
                    self.now = end;
                    return self;
                }
            }
        }
        panic!("the console never rests");
    }

    pub fn is_drained(&mut self) -> bool {
        self.console.is_drained(&mut self.guests)
    }

    pub fn end_output(&mut self) -> bool {
        self.console.end_output(&mut self.guests)
    }

    /// What was sent since the last call, with no time passing.
    pub fn now_sent(&mut self) -> String {
        self.wait(0);
        let from = std::mem::replace(&mut self.taken, self.uart.sent.len());
        String::from_utf8(self.uart.sent[from..].to_vec()).unwrap()
    }

    /// The same, once the guests have been silent for a moment.
    pub fn sent(&mut self) -> String {
        self.wait(100).now_sent()
    }

    /// A terminal that has been sent everything so far.
    pub fn terminal(&mut self, rows: u16, columns: u16) -> vt100::Screen {
        self.sent();
        let mut terminal = emulator(rows, columns);
        terminal.process(&self.uart.sent);
        terminal.screen().clone()
    }

    /// The rows in use on a terminal of 24 by 200.
    pub fn rows(&mut self) -> Vec<String> {
        self.terminal(24, 200).contents().lines().map(|row| row.trim_end().into()).collect()
    }
}

/// A terminal that has just been turned on.
pub fn emulator(rows: u16, columns: u16) -> vt100::Parser {
    vt100::Parser::new(rows.try_into().unwrap(), columns.try_into().unwrap(), 0)
}
