//! The text that a terminal would show, for a machine that has a screen.

use crate::escape::{Csi, Event, Parser};
use crate::spec::control::{BS, CR, LF};
use crate::spec::csi;

const COLUMNS: usize = 160;
const ROWS: usize = 64;
const BLANK: u8 = 0;
/// No cell ever holds this.
const UNKNOWN: u8 = 0xff;

type Cells = [[u8; COLUMNS]; ROWS];

/// A plain ASCII terminal of up to 160 by 64. It remembers what it has painted, since a screen's
/// memory is slow to write and slower to read.
pub struct Grid {
    cells: Cells,
    painted: Cells,
    columns: usize,
    rows: usize,
    /// The cursor. It rests past the last column until another character comes.
    column: usize,
    row: usize,
    /// The row at which painting resumes, so that text which keeps changing starves no row.
    next_row: usize,
    changed: bool,
    parser: Parser,
}

impl Grid {
    /// A grid of size zero, which shows nothing.
    pub const EMPTY: Self = Self {
        cells: [[BLANK; COLUMNS]; ROWS],
        painted: [[BLANK; COLUMNS]; ROWS],
        columns: 0,
        rows: 0,
        column: 0,
        row: 0,
        next_row: 0,
        changed: false,
        parser: Parser::Ground,
    };

    /// Sets the size of an empty grid, for a screen that is blank.
    pub fn fit(&mut self, columns: usize, rows: usize) {
        (self.columns, self.rows) = (columns.min(COLUMNS), rows.min(ROWS));
    }

    /// Copies `other` in place. A grid is too large to pass through a task's stack.
    pub fn copy_from(&mut self, other: &Self) {
        self.cells.copy_from_slice(&other.cells);
        self.painted.copy_from_slice(&other.painted);
        (self.columns, self.rows) = (other.columns, other.rows);
        (self.column, self.row, self.changed) = (other.column, other.row, other.changed);
    }

    /// Marks every cell for repainting, after something else has drawn on the screen.
    pub fn forget(&mut self) {
        self.painted.as_flattened_mut().fill(UNKNOWN);
        self.changed = true;
    }

    /// Whether [`Self::paint`] may have work to do.
    pub fn has_changed(&self) -> bool {
        self.changed
    }

    /// Takes a byte that was sent to the terminal.
    pub fn write(&mut self, byte: u8) {
        let mut next = Some(byte);
        while next.is_some() {
            match self.parser.feed(&mut next) {
                Some(Event::Text(character)) => self.print(character),
                Some(Event::Control(CR)) => self.column = 0,
                Some(Event::Control(LF)) => self.line_feed(),
                Some(Event::Control(BS)) => self.column = self.column.saturating_sub(1),
                Some(Event::Csi(sequence)) if sequence.marker.is_none() => self.control(&sequence),
                _ => {}
            }
        }
        self.changed = true;
    }

    fn print(&mut self, character: char) {
        if self.column >= self.columns {
            self.column = 0;
            self.line_feed();
        }
        if let Some(cell) = self.cells.get_mut(self.row).and_then(|row| row.get_mut(self.column)) {
            *cell = match u8::try_from(character) {
                Ok(b' ') => BLANK,
                Ok(byte) if byte.is_ascii() => byte,
                _ => b'?',
            };
        }
        self.column = self.column.saturating_add(1);
    }

    fn line_feed(&mut self) {
        if self.row.saturating_add(1) < self.rows {
            self.row = self.row.saturating_add(1);
        } else if let Some(rows @ [_, ..]) = self.cells.get_mut(..self.rows) {
            rows.copy_within(1.., 0);
            rows.iter_mut().skip(self.row).for_each(|row| row.fill(BLANK));
        }
    }

    /// Follows the cursor and erases. The rest of a full-screen program's drawing is left out.
    fn control(&mut self, sequence: &Csi) {
        let place = |index, count: usize| {
            usize::from(sequence.parameter(index)).min(count).saturating_sub(1)
        };
        let start = self.row.saturating_mul(COLUMNS);
        let cursor = start.saturating_add(self.column);
        let span = match sequence.last {
            csi::POSITION | csi::HVP => {
                (self.row, self.column) = (place(0, self.rows), place(1, self.columns));
                return;
            }
            csi::ERASE_LINE => start..start.saturating_add(COLUMNS),
            csi::ERASE_SCREEN => 0..COLUMNS * ROWS,
            _ => return,
        };
        let span = match sequence.parameter(0) {
            csi::TO_END => cursor..span.end,
            csi::TO_START => span.start..cursor,
            _ => span,
        };
        self.cells.as_flattened_mut().get_mut(span).unwrap_or_default().fill(BLANK);
    }

    /// Gives `draw` the column, row and character of up to `budget` cells that are out of date.
    pub fn paint(&mut self, mut budget: usize, mut draw: impl FnMut(usize, usize, u8)) {
        for row in (self.next_row..self.rows).chain(0..self.next_row) {
            let (Some(cells), Some(painted)) = (self.cells.get(row), self.painted.get_mut(row))
            else {
                break;
            };
            let pairs = cells.iter().zip(painted).take(self.columns).enumerate();
            for (column, (&cell, painted)) in pairs.filter(|(_, (cell, old))| *cell != *old) {
                let Some(left) = budget.checked_sub(1) else {
                    self.next_row = row;
                    return;
                };
                budget = left;
                *painted = cell;
                draw(column, row, cell.max(b' '));
            }
        }
        self.changed = false;
    }
}

#[cfg(test)]
mod tests {
    extern crate std;

    use proptest::prelude::*;

    use super::*;

    type Screen = [[u8; 8]; 3];

    fn shown(bytes: &[u8], budget: usize) -> Screen {
        let (mut grid, mut screen) = (Grid::EMPTY, [[b' '; 8]; 3]);
        grid.fit(8, 3);
        let mut draw = |column: usize, row: usize, byte| screen[row][column] = byte;
        for &byte in bytes {
            grid.write(byte);
            grid.paint(budget, &mut draw);
        }
        while grid.has_changed() {
            grid.paint(1, &mut draw);
        }
        screen
    }

    #[test]
    fn text_wraps_scrolls_and_is_erased() {
        let text = "gone\r\n\x1b[32m12345678\r\nwrapped é!\r\x1b[Kab";
        assert_eq!(shown(text.as_bytes(), 9), [*b"12345678", *b"wrapped ", *b"ab      "]);
        assert_eq!(shown("é\x1b[9;2Hx".as_bytes(), 9), [*b"?       ", [b' '; 8], *b" x      "]);
        assert_eq!(shown(b"a\r\nb\x1b[H\x1b[Jc", 9), [*b"c       ", [b' '; 8], [b' '; 8]]);
    }

    proptest! {
        #![proptest_config(ProptestConfig::with_cases(32))]
        #[test]
        fn painting_late_ends_in_the_same_picture(text in "(\x1b\\[[0-9;]{0,3}[HJK]|\r|\n|.){0,80}") {
            prop_assert_eq!(shown(text.as_bytes(), 0), shown(text.as_bytes(), usize::MAX));
        }
    }
}
