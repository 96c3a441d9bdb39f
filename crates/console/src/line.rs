//! A guest's unfinished line: a terminal one row high. Edits happen here, so none can reach the
//! prefix or another line.

use core::ops::Range;

use crate::escape::{Csi, Event};
use crate::spec::control::{BS, CR, HT, LF};
use crate::spec::{COLUMNS, TAB_STOP, csi, esc};
use crate::style::Style;

/// A line longer than this continues on a new line, under the guest's name.
pub const LINE_LIMIT: usize = 512;

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Cell {
    /// `None` where nothing was written, or it was erased.
    pub character: Option<char>,
    pub style: Style,
}

const BLANK: Cell = Cell { character: None, style: Style::PLAIN };

#[derive(PartialEq, Eq)]
pub enum Edit {
    Done,
    /// The event ended the line.
    Ended,
    /// The event belongs to the next line: clear this one and apply it again.
    Blocked,
}

pub struct Line {
    cells: [Cell; LINE_LIMIT],
    /// The cells from here on are blank.
    length: usize,
    cursor: usize,
    /// Where the cursor is shown. It stays put for a carriage return, as a line feed mostly
    /// follows.
    caret: usize,
    /// The guest treats the line as rows of [`COLUMNS`], as a shell does with a long command.
    wrapped: bool,
    /// If the last character filled such a row: its position, and the carriage returns since.
    margin: Option<(usize, u8)>,
    /// A line feed has left the last row. That ends the line, unless the shell comes back up.
    below: bool,
    /// The first cell that has changed since the line was last painted. It is past the end if only
    /// the caret has moved.
    changed: Option<usize>,
    /// The style of the characters that come next.
    pub pen: Style,
}

impl Default for Line {
    fn default() -> Self {
        Self {
            cells: [BLANK; _],
            length: 0,
            cursor: 0,
            caret: 0,
            wrapped: false,
            margin: None,
            below: false,
            changed: None,
            pen: Style::PLAIN,
        }
    }
}

impl Line {
    pub fn cells(&self) -> &[Cell] {
        self.cells.get(..self.length).unwrap_or_default()
    }

    pub fn caret(&self) -> usize {
        self.caret.min(self.length)
    }

    pub fn is_changed(&self) -> bool {
        self.changed.is_some()
    }

    /// The first changed cell, for a painter that is about to catch up.
    pub fn take_change(&mut self) -> usize {
        self.changed.take().unwrap_or(LINE_LIMIT)
    }

    /// Marks the line for repainting although no cell has changed.
    pub fn touch(&mut self) {
        self.change(LINE_LIMIT);
    }

    fn change(&mut self, at: usize) {
        self.changed = Some(self.changed.map_or(at, |first| first.min(at)));
    }

    /// Starts the next line, with the same pen.
    pub fn clear(&mut self) {
        self.erase(0..LINE_LIMIT);
        (self.cursor, self.caret, self.changed) = (0, 0, None);
        (self.wrapped, self.margin, self.below) = (false, None, false);
    }

    /// Whether the line is complete if the guest now falls silent.
    pub fn looks_ended(&self) -> bool {
        self.below
    }

    /// Applies `event` to the line. `echo` says that it is the response to a key, so a shell may be
    /// moving between rows.
    pub fn apply(&mut self, event: &Event, echo: bool) -> Edit {
        let (caret, margin) = (self.caret(), self.margin.take());
        let mut edit = Edit::Done;
        match *event {
            Event::Text(_) | Event::Control(LF | HT) if self.below => return Edit::Blocked,
            Event::Text(character) => {
                let Some(cell) = self.cells.get_mut(self.cursor) else { return Edit::Blocked };
                let new = Cell { character: Some(character), style: self.pen };
                if core::mem::replace(cell, new) != new {
                    self.change(self.cursor.min(self.length));
                }
                self.move_to(self.cursor.saturating_add(1));
                self.length = self.length.max(self.cursor);
                self.margin = self.cursor.is_multiple_of(COLUMNS).then_some((self.cursor, 0));
            }
            Event::Control(BS) => self.move_to(self.cursor.saturating_sub(1)),
            Event::Control(HT) => {
                self.move_to(self.cursor.saturating_add(1).next_multiple_of(TAB_STOP))
            }
            Event::Control(CR) => {
                // Readline makes a terminal wrap by writing one character too many and returning.
                self.wrapped |= self.cursor > COLUMNS && self.cursor % COLUMNS == 1;
                self.cursor = self.row().start;
                self.margin = margin.map(|(at, returns)| (at, returns.saturating_add(1)));
            }
            // BusyBox's shell wraps with a CRLF, to which the tty adds a CR.
            Event::Control(LF) if echo && let Some((at, 2)) = margin => {
                self.wrapped = true;
                self.move_to(at);
            }
            Event::Control(LF) if self.row().end < self.length => self.move_to(self.row().end),
            Event::Control(LF) if echo && self.wrapped && self.row().end < LINE_LIMIT => {
                self.below = true;
                self.touch();
                self.move_to(self.row().end);
            }
            Event::Control(LF) => return Edit::Ended,
            Event::Escape { intermediate: None, last: esc::RESET } => self.pen = Style::PLAIN,
            Event::Csi(ref csi) if csi.marker.is_none() => edit = self.sequence(csi),
            _ => {}
        }
        if self.caret() != caret {
            self.touch();
        }
        edit
    }

    fn sequence(&mut self, sequence: &Csi) -> Edit {
        let (cursor, row) = (self.cursor, self.row());
        let first = sequence.parameter(0);
        let count = usize::from(first.max(1));
        let ahead = cursor.saturating_add(count).min(row.end);
        let column = |number: u16| row.start.saturating_add(number.saturating_sub(1).into());
        match (sequence.last, first) {
            (csi::STYLE, _) => self.pen.apply(sequence),
            (csi::LEFT, _) => self.move_to(cursor.saturating_sub(count)),
            (csi::RIGHT, ..csi::PROBE) => self.move_to(ahead),
            (csi::COLUMN, ..csi::PROBE) => self.move_to(column(first)),
            (csi::UP, _) => {
                if let Some(above) = cursor.checked_sub(count.saturating_mul(COLUMNS)) {
                    (self.wrapped, self.below) = (true, false);
                    self.move_to(above);
                }
            }
            (csi::POSITION | csi::HVP | csi::ROW, ..csi::PROBE) => match self.length {
                0 => self.move_to(column(sequence.parameter(1))),
                _ => return Edit::Blocked,
            },
            (csi::ERASE_LINE, csi::TO_END) => self.erase(cursor..row.end),
            (csi::ERASE_LINE, csi::TO_START) => self.erase(row.start..cursor.saturating_add(1)),
            (csi::ERASE_LINE, csi::ALL) => self.erase(row),
            (csi::ERASE_SCREEN, csi::TO_END) => self.erase(cursor..LINE_LIMIT),
            (csi::ERASE, _) => self.erase(cursor..ahead),
            (csi::DELETE, _) => {
                let kept = ahead..row.end;
                let vacated = cursor.saturating_add(kept.len())..row.end;
                self.shift(kept, cursor, vacated);
            }
            (csi::INSERT, _) => {
                let kept = cursor..cursor.saturating_add(row.end.saturating_sub(ahead));
                self.shift(kept, ahead, cursor..ahead);
            }
            _ => {}
        }
        Edit::Done
    }

    /// The cells of the row that the guest takes the cursor to be in.
    fn row(&self) -> Range<usize> {
        if !self.wrapped {
            return 0..LINE_LIMIT;
        }
        let start = self.cursor.saturating_sub(self.cursor % COLUMNS);
        start..start.saturating_add(COLUMNS).min(LINE_LIMIT)
    }

    fn move_to(&mut self, to: usize) {
        self.cursor = to.min(LINE_LIMIT);
        self.caret = self.cursor;
    }

    /// Moves cells within the cursor's row, at or after the cursor.
    fn shift(&mut self, cells: Range<usize>, to: usize, vacated: Range<usize>) {
        if self.cursor < self.length {
            self.change(self.cursor);
            self.length = LINE_LIMIT;
            self.cells.copy_within(cells, to);
            self.erase(vacated);
        }
    }

    fn erase(&mut self, cells: Range<usize>) {
        let Some(erased @ [_, ..]) = self.cells.get_mut(cells.start..cells.end.min(self.length))
        else {
            return;
        };
        erased.fill(BLANK);
        let last = self.cells().iter().rposition(|cell| cell.character.is_some());
        self.length = last.map_or(0, |last| last.saturating_add(1));
        self.change(cells.start.min(self.length));
    }
}
