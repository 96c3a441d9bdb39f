//! The scheduler that decides whose output goes to the terminal next.
//!
//! The console moves in steps, each of which reads or writes a few bytes and starts only once the
//! terminal has taken those of the step before. Output that must not be interleaved is a [`Job`],
//! and nothing else happens until that is done.

use hardtack_types::Instant;

use crate::detector::Transition;
use crate::escape::Event;
use crate::keyboard::{Chord, HELP, Keyboard};
use crate::line::Edit;
use crate::output::{Finish, Output, Paint};
use crate::screen::FullScreen;
use crate::slot::Next;
use crate::spec::send;
use crate::style::Style;
use crate::{Channels, Slot, Terminal, Wake};

/// The most steps in one poll.
const MAX_STEPS: usize = 2048;
/// A turn ends with a line, or after reading this many bytes without one.
const READ_BUDGET: usize = 256;
/// The bytes that a guest may send to the terminal in each round. After a longer line it skips
/// turns (deficit round robin).
const QUANTUM: usize = 128;
/// The longest row of a status. With its prefix it fits the output buffer.
const STATUS_ROW: usize = 340;

/// The multiplexer.
#[derive(Default)]
pub struct Console<'a> {
    slots: &'a mut [Slot],
    keyboard: Keyboard,
    output: Output,
    /// Set while the guest with the keyboard is in full-screen mode.
    screen: Option<FullScreen>,
    paint: Option<Paint>,
    /// The job to run once `paint` is done.
    job: Option<Job>,
    /// The guest being served, and how many bytes it has had read.
    turn: usize,
    read: usize,
}

enum Job {
    /// Begins the line that follows the one being painted.
    Edit(usize, Event),
    /// Enters full-screen mode for the guest with the keyboard, and draws the event that triggered
    /// it.
    Take(Event),
    BeginNotice(usize),
    /// Copies the rest of a guest's notice, or with `None` the rest of a line of the host's log.
    Notice(Option<usize>),
    /// Lists the guests from this one on.
    List(usize),
    /// Prints the status of this guest, or with `None` of the machine, from this row on.
    Status(Option<usize>, usize),
}

impl<'a> Console<'a> {
    /// A console with a slot for each guest, and the keyboard at the first. The terminal's cursor
    /// must be at the start of a line.
    pub fn new(slots: &'a mut [Slot]) -> Self {
        Self { slots, ..Self::default() }
    }

    /// The guest that has the keyboard. Internal to Hardtack's crates.
    #[doc(hidden)]
    pub fn keyboard_mut(&mut self) -> &mut usize {
        &mut self.keyboard.guest
    }

    /// Moves a bounded number of bytes each way.
    pub fn poll(
        &mut self,
        now: Instant,
        channels: &mut impl Channels,
        terminal: &mut impl Terminal,
    ) -> Wake {
        let keys_due = self.keyboard.poll(now, self.slots, channels, terminal);
        // How many guests in a row were idle, and the earliest of their deadlines.
        let (mut idle, mut due) = (0, keys_due);
        for _ in 0..MAX_STEPS {
            if !self.output.flush(terminal) {
                return Wake::OnRoom;
            }
            if self.work(channels) {
                continue;
            }
            if idle >= self.slots.len() {
                return match due {
                    Instant::NEVER => Wake::OnData,
                    _ if due <= now => Wake::Now,
                    _ => Wake::At(due),
                };
            }
            (idle, due) = match self.take_turn(now, channels) {
                None => (0, keys_due),
                Some(at) => (idle.saturating_add(1), due.min(at)),
            };
        }
        Wake::Now
    }

    /// Whether the terminal has taken all that the guests and the host have said so far, unfinished
    /// lines and counts of drops included. Polling makes it so, unless a guest has the screen.
    ///
    /// If every guest's output ended with a notice, the cursor is then at the start of a line and
    /// the terminal in its usual modes.
    pub fn is_drained(&mut self, channels: &mut impl Channels) -> bool {
        let mut slots = self.slots.iter_mut().enumerate();
        self.output.is_empty()
            && self.paint.is_none()
            && self.job.is_none()
            && !channels.has_host_log()
            && slots.all(|(guest, slot)| {
                slot.lost_output.total = channels.dropped(guest);
                !slot.has_output(guest, channels)
                    && channels.notice_after(guest).is_none()
                    && !slot.line.is_changed()
                    && slot.lost_output.is_reported()
                    && slot.lost_input.is_reported()
            })
    }

    /// Does for guests that have fallen silent what their last notices would: leaves full-screen mode,
    /// and at last ends an unfinished line. Returns whether it needs another poll for that. Internal to
    /// Hardtack's crates.
    #[doc(hidden)]
    pub fn end_output(&mut self, channels: &mut impl Channels) -> bool {
        if !self.output.is_empty() || self.paint.is_some() || self.job.is_some() {
            return false;
        }
        if self.screen.is_some() {
            self.return_to_lines();
        } else if self.is_drained(channels) {
            self.output.close_line();
        }
        !self.output.is_empty()
    }

    /// Takes one step of the current paint, job or chord, or starts on the host's log. Returns
    /// whether there was any to take.
    fn work(&mut self, channels: &mut impl Channels) -> bool {
        if let Some(paint) = &mut self.paint {
            let slot = self.slots.get_mut(paint.guest);
            if !slot.is_some_and(|slot| paint.step(&mut self.output, slot)) {
                self.paint = None;
            }
        } else if let Some(job) = self.job.take() {
            self.run(job, channels);
        } else if let Some(chord) = self.keyboard.chord.take() {
            self.run_chord(chord);
        } else if channels.has_host_log() && self.screen.is_some() {
            self.return_to_lines();
        } else if channels.has_host_log() {
            self.output.begin_host_line();
            self.job = Some(Job::Notice(None));
        } else {
            return false;
        }
        true
    }

    fn run(&mut self, job: Job, channels: &mut impl Channels) {
        match job {
            Job::Edit(guest, event) => self.edit(guest, event),
            Job::Take(event) => {
                self.take_screen(false);
                self.draw(&event);
            }
            Job::BeginNotice(guest) => {
                self.output.begin_host_line();
                self.job = Some(Job::Notice(Some(guest)));
            }
            Job::Notice(guest) => match next_byte(channels, guest) {
                None | Some(b'\n') => self.output.put(send::NEWLINE),
                Some(byte) => {
                    self.output.put_byte(if byte.is_ascii_control() { b' ' } else { byte });
                    self.job = Some(job);
                }
            },
            Job::List(guest) => {
                let Some(slot) = self.slots.get(guest) else { return };
                let number = guest.saturating_add(1);
                let mark = if guest == self.keyboard.guest { " (keyboard)" } else { "" };
                self.output.host_line(format_args!("  {number} {}{mark}", slot.name));
                self.job = Some(Job::List(number));
            }
            Job::Status(guest, row) => {
                let mut text = heapless::String::<STATUS_ROW>::new();
                let _cut_short = channels.status(guest, row, &mut text);
                let next = guest.map_or(0, |guest| guest.saturating_add(1));
                if !text.is_empty() {
                    self.output.host_line(text);
                    self.job = Some(Job::Status(guest, row.saturating_add(1)));
                } else if next < self.slots.len() {
                    self.job = Some(Job::Status(Some(next), 0));
                }
            }
        }
    }

    fn run_chord(&mut self, chord: Chord) {
        let had_screen = self.release_screen();
        if let Some(slot) = self.slots.get_mut(self.keyboard.guest) {
            slot.detector.disarm();
            slot.urgent = false;
        }
        if let Chord::Pick(guest) = chord {
            self.keyboard.pick(guest);
        }
        let guest = self.keyboard.guest;
        let Some(slot) = self.slots.get_mut(guest) else { return };
        slot.show_again();
        match chord {
            Chord::Help => {
                self.output.host_line(HELP);
                self.job = Some(Job::List(0));
            }
            Chord::Status => self.job = Some(Job::Status(None, 0)),
            Chord::FullScreen if !had_screen => {
                self.output
                    .host_line(format_args!("full screen: {} (Ctrl-] f ends it)", slot.name));
                self.take_screen(true);
                self.begin_paint(guest, Finish::Bare);
            }
            Chord::FullScreen | Chord::Pick(_) => {
                self.output.host_line(format_args!("keyboard: {}", slot.name));
            }
        }
    }

    /// Takes a step for the guest whose turn it is. If that is idle, returns its next deadline.
    fn take_turn(&mut self, now: Instant, channels: &mut impl Channels) -> Option<Instant> {
        if self.screen.is_some() {
            self.output.take_cost();
            return self.serve(now, self.keyboard.guest, channels);
        }
        let slot = self.slots.get_mut(self.turn)?;
        let cost = self.output.take_cost();
        slot.debt = slot.debt.saturating_add(cost);
        let mut due = None;
        if slot.debt == 0 && self.read < READ_BUDGET {
            self.read = self.read.saturating_add(1);
            due = Some(self.serve(now, self.turn, channels)?);
        } else {
            slot.debt = slot.debt.saturating_sub(QUANTUM);
        }
        self.turn = self.turn.saturating_add(1).checked_rem(self.slots.len()).unwrap_or(0);
        self.read = 0;
        due
    }

    fn serve(&mut self, now: Instant, guest: usize, rings: &mut impl Channels) -> Option<Instant> {
        let slot = self.slots.get_mut(guest)?;
        slot.lost_output.total = rings.dropped(guest);
        let losses_due = slot.lost_output.due(now).min(slot.lost_input.due(now));
        if losses_due <= now && self.screen.is_none() {
            self.report_losses(guest);
            return None;
        }
        match (slot.next(now, guest, rings), &self.screen) {
            (Next::Parsed(None), _) => {}
            (Next::Parsed(Some(event)), _) => self.handle(guest, event),
            (Next::Notice, Some(_)) => self.return_to_lines(),
            (Next::Notice, None) if losses_due != Instant::NEVER => self.report_losses(guest),
            (Next::Notice, None) => {
                slot.reset();
                self.finish_line(guest);
                self.job = Some(Job::BeginNotice(guest));
            }
            (Next::Nothing, Some(screen)) if screen.pinned || !slot.detector.looks_finished() => {
                return Some(Instant::NEVER);
            }
            (Next::Nothing, Some(_)) if now < slot.silent_at() => return Some(slot.silent_at()),
            (Next::Nothing, Some(_)) => self.return_to_lines(),
            // The ring is empty, so this is where the dropped bytes belong.
            (Next::Nothing, None) if !slot.lost_output.is_reported() => self.report_losses(guest),
            (Next::Nothing, None) if slot.line.looks_ended() && now < slot.silent_at() => {
                return Some(slot.silent_at().min(losses_due));
            }
            (Next::Nothing, None) if slot.line.looks_ended() => {
                self.begin_paint(guest, Finish::Ended);
            }
            (Next::Nothing, None) if !slot.line.is_changed() => return Some(losses_due),
            (Next::Nothing, None) if now < slot.line_due() => {
                return Some(slot.line_due().min(losses_due));
            }
            (Next::Nothing, None) if slot.line.cells().is_empty() && !self.output.shows(guest) => {
                slot.line.take_change();
            }
            (Next::Nothing, None) => self.begin_paint(guest, Finish::Open),
        }
        None
    }

    fn handle(&mut self, guest: usize, event: Event) {
        let Some(slot) = self.slots.get_mut(guest) else { return };
        match (slot.detector.observe(&event), &self.screen) {
            (Some(Transition::Release), Some(FullScreen { pinned: false, .. })) => {
                self.draw(&event);
                self.return_to_lines();
            }
            (_, Some(_)) => self.draw(&event),
            (Some(Transition::Take), None) => {
                self.finish_line(guest);
                self.job = Some(Job::Take(event));
            }
            (_, None) => self.edit(guest, event),
        }
    }

    fn edit(&mut self, guest: usize, event: Event) {
        let Some(slot) = self.slots.get_mut(guest) else { return };
        match slot.line.apply(&event, slot.urgent) {
            Edit::Done => {}
            Edit::Ended => self.begin_paint(guest, Finish::Ended),
            Edit::Blocked => {
                self.finish_line(guest);
                self.job = Some(Job::Edit(guest, event));
            }
        }
    }

    /// Draws on the screen, and keeps the guest's last line for when the line view returns.
    fn draw(&mut self, event: &Event) {
        let slot = self.slots.get_mut(self.keyboard.guest);
        let (Some(slot), Some(screen)) = (slot, &mut self.screen) else { return };
        screen.draw(&mut self.output, event);
        if slot.line.apply(event, false) != Edit::Done {
            slot.line.clear();
            slot.line.apply(event, false);
        }
        slot.line.take_change();
    }

    fn begin_paint(&mut self, guest: usize, finish: Finish) {
        let slot = self.slots.get_mut(guest);
        self.paint = slot.map(|slot| Paint::begin(&mut self.output, guest, slot, finish));
    }

    /// Ends a guest's unfinished line, and paints it unless the operator has already seen it as it
    /// is.
    fn finish_line(&mut self, guest: usize) {
        let Some(Slot { line, .. }) = self.slots.get_mut(guest) else { return };
        if self.output.shows(guest) || line.is_changed() && !line.cells().is_empty() {
            self.begin_paint(guest, Finish::Ended);
        } else {
            line.clear();
        }
    }

    fn report_losses(&mut self, guest: usize) {
        let Some(slot) = self.slots.get_mut(guest) else { return };
        for (count, what) in
            [(slot.lost_output.take(), "output"), (slot.lost_input.take(), "input")]
        {
            if count > 0 {
                let (name, s) = (&slot.name, if count == 1 { "" } else { "s" });
                self.output.host_line(format_args!("{name}: {count} byte{s} of {what} dropped"));
            }
        }
    }

    fn take_screen(&mut self, pinned: bool) {
        let Some(slot) = self.slots.get(self.keyboard.guest) else { return };
        self.screen = Some(FullScreen::take(&mut self.output, slot.detector.modes, pinned));
        if pinned {
            return;
        }
        if slot.detector.starts_frame() {
            self.output.put(send::CLEAR);
        }
        if slot.line.pen != Style::PLAIN {
            self.output.put(slot.line.pen);
        }
    }

    /// Leaves full-screen mode. Returns whether the console was in it.
    fn release_screen(&mut self) -> bool {
        let Some(screen) = self.screen.take() else { return false };
        screen.release(&mut self.output);
        true
    }

    /// Leaves full-screen mode. That erases the guest's last line, so it is painted again under the
    /// guest's name.
    fn return_to_lines(&mut self) {
        self.release_screen();
        if let Some(slot) = self.slots.get_mut(self.keyboard.guest) {
            slot.line.touch();
        }
    }
}

fn next_byte(channels: &mut impl Channels, guest: Option<usize>) -> Option<u8> {
    match guest {
        Some(guest) => channels.notice(guest),
        None => channels.host_log(),
    }
}
