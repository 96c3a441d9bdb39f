//! The machine's screen, as the loader left it: VGA text or a framebuffer.
//!
//! The host's own lines are kept in a static, so that any CPU can add a fatal one. Guests' text
//! must not be where every address space maps it, so the console service works on a copy.

use core::fmt;

use font8x8::legacy::BASIC_LEGACY as FONT;
use hardtack_console::Grid;
use hardtack_mmu::{Arena, Extent, OutOfMemory};
use hardtack_sync::Lock;
use hardtack_types::{Width, to_usize};
use x86::io::{inb, outb};

use crate::image::physical_limit;
use crate::register::Register;

const TEXT: u64 = 0xb_8000;
const TEXT_BYTES: u64 = 0x8000;
const GREY_ON_BLACK: u32 = 0x0700;
/// Each is an index port, with its data port next to it.
const CRT_CONTROLLER: u16 = 0x3d4;
const GRAPHICS_CONTROLLER: u16 = 0x3ce;
/// Hide the cursor, and undo the scrolling that Linux does by moving the start address.
const CRT_SETTINGS: [(u8, u8); 3] = [(0x0a, 0x20), (0x0c, 0), (0x0d, 0)];
const MISCELLANEOUS: u8 = 6;
const GRAPHICS_MODE: u8 = 1;

/// A cell's pixels before scaling. Each of the font's rows is drawn twice.
const CELL: (u64, u64) = (8, 16);
/// Wider screens get larger letters.
const UNSCALED_WIDTH: u64 = 1280;
const MAX_SCALE: u64 = 4;
/// The cells of one [`Screen::paint`]: a few thousand writes to the device.
const CELLS_PER_STEP: u64 = 64;

static SURFACE: Lock<Option<Surface>> = Lock::new(None);
static HOST_TEXT: Lock<Grid> = Lock::new(Grid::EMPTY);

/// Where to draw.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "the fields are those of Linux's `screen_info`")]
pub enum Surface {
    /// VGA text mode.
    Text { columns: u8, rows: u8 },
    /// White is all ones and black all zeros, whatever the order of the colours.
    Pixels { at: u64, width: u16, height: u16, pitch: u16, depth: u8 },
}

#[expect(clippy::arithmetic_side_effects, reason = "sizes have 16 bits, and addresses 47")]
impl Surface {
    /// Whether the screen exists, and can be drawn on.
    pub fn is_usable(&self) -> bool {
        match *self {
            // SAFETY: reading a VGA's mode has no effect, and an absent one reads as all ones.
            Self::Text { columns, rows } => unsafe {
                outb(GRAPHICS_CONTROLLER, MISCELLANEOUS);
                inb(GRAPHICS_CONTROLLER) == MISCELLANEOUS
                    && inb(GRAPHICS_CONTROLLER + 1) & GRAPHICS_MODE == 0
                    && (1..=TEXT_BYTES / 2).contains(&(u64::from(columns) * u64::from(rows)))
            },
            Self::Pixels { at, width, height, pitch, depth } => {
                (1..physical_limit() - u64::from(height) * u64::from(pitch)).contains(&at)
                    && (at | u64::from(pitch)).is_multiple_of(8)
                    && matches!(depth, 15 | 16 | 24 | 32)
                    && (1..=u64::from(pitch)).contains(&(u64::from(width) * self.pixel_bytes()))
            }
        }
    }

    pub(crate) fn pages(&self) -> Extent {
        Extent::covering(match *self {
            Self::Text { .. } => TEXT..TEXT + TEXT_BYTES,
            Self::Pixels { at, height, pitch, .. } => at..at + u64::from(height) * u64::from(pitch),
        })
    }

    /// The screen's pages, if they are better mapped write-combining than uncached.
    pub fn framebuffer(self) -> Option<Extent> {
        matches!(self, Self::Pixels { .. }).then(|| self.pages())
    }

    fn pixel_bytes(&self) -> u64 {
        if let Self::Pixels { depth, .. } = self { depth.div_ceil(8).into() } else { 0 }
    }

    fn scale(&self) -> u64 {
        let Self::Pixels { width, .. } = *self else { return 1 };
        (u64::from(width) / UNSCALED_WIDTH).clamp(1, MAX_SCALE)
    }

    /// Blanks the screen, and returns the columns and rows that it has room for.
    fn clear(&self) -> (u64, u64) {
        match *self {
            Self::Text { columns, rows } => {
                for (index, value) in CRT_SETTINGS {
                    // SAFETY: `is_usable` found a VGA, and these only change its picture.
                    unsafe {
                        outb(CRT_CONTROLLER, index);
                        outb(CRT_CONTROLLER + 1, value);
                    }
                }
                (0..usize::from(columns) * usize::from(rows)).for_each(|n| self.draw(n, 0, b' '));
                (columns.into(), rows.into())
            }
            Self::Pixels { at, width, height, pitch, .. } => {
                (at..at + u64::from(height) * u64::from(pitch))
                    .step_by(8)
                    .for_each(|at| plot(at, 0));
                let scale = self.scale();
                (u64::from(width) / (CELL.0 * scale), u64::from(height) / (CELL.1 * scale))
            }
        }
    }

    fn draw(&self, column: usize, row: usize, character: u8) {
        let (column, row) = (column as u64, row as u64);
        match *self {
            Self::Text { columns, .. } => {
                let cell = Register::Memory(TEXT + 2 * (row * u64::from(columns) + column));
                // SAFETY: the cell is in the VGA's memory, which every address space maps.
                unsafe { cell.write(Width::Word, GREY_ON_BLACK | u32::from(character)) };
            }
            Self::Pixels { at, pitch, .. } => {
                // A dot of the font is so many bytes wide, so a cell's line is as many words.
                let (dot, height) = (self.scale() * self.pixel_bytes(), self.scale() * CELL.1);
                let glyph = FONT.get(usize::from(character)).copied().unwrap_or_default();
                let mut start = at + row * height * u64::from(pitch) + column * CELL.0 * dot;
                for dots in glyph {
                    let mut line = [0; to_usize(CELL.0 * MAX_SCALE * 4)];
                    let lit = line.chunks_mut(to_usize(dot).max(1)).zip(0..CELL.0);
                    lit.filter(|(_, x)| dots >> x & 1 != 0).for_each(|(bytes, _)| bytes.fill(0xff));
                    for _ in 0..height / 8 {
                        let words = line.as_chunks().0.iter().zip(0..dot);
                        words.for_each(|(&word, n)| plot(start + 8 * n, u64::from_le_bytes(word)));
                        start += u64::from(pitch);
                    }
                }
            }
        }
    }

    fn paint(&self, grid: &mut Grid, cells: usize) {
        grid.paint(cells, |column, row, character| self.draw(column, row, character));
        // SAFETY: a fence, which empties the write-combining buffers.
        unsafe { core::arch::asm!("sfence", options(nostack, preserves_flags)) };
    }
}

fn plot(at: u64, word: u64) {
    // SAFETY: `Surface` passes aligned addresses in its framebuffer, which is outside the pool and
    // which every address space maps.
    unsafe { core::ptr::with_exposed_provenance_mut::<u64>(to_usize(at)).write_volatile(word) };
}

impl fmt::Display for Surface {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Text { columns, rows } => write!(f, "VGA text {columns}x{rows}"),
            Self::Pixels { width, height, .. } => write!(f, "framebuffer {width}x{height}"),
        }
    }
}

/// Starts to show the host's lines.
///
/// # Safety
/// `surface` must be usable, mapped in every address space, and outside the pool.
pub(crate) unsafe fn init(surface: Surface) {
    let (columns, rows) = surface.clear();
    HOST_TEXT.lock().fit(to_usize(columns), to_usize(rows));
    *SURFACE.lock() = Some(surface);
}

/// Shows a byte of the host's, once its line ends. It never waits for a lock, whose holder a fatal
/// error may have stopped.
pub(crate) fn write(byte: u8) {
    let surface = SURFACE.try_lock().and_then(|surface| *surface);
    let Some((surface, mut grid)) = surface.zip(HOST_TEXT.try_lock()) else { return };
    grid.write(byte);
    if byte == b'\n' {
        surface.paint(&mut grid, usize::MAX);
    }
}

/// The screen, for the console service.
pub struct Screen {
    surface: Surface,
    grid: Grid,
}

impl Screen {
    /// Carries on below the host's lines, if the machine has a screen.
    pub fn new(arena: &mut Arena) -> Result<Option<&'static mut Self>, OutOfMemory> {
        let surface = *SURFACE.lock();
        surface.map(|surface| arena.place(Self { surface, grid: Grid::EMPTY })).transpose()
    }

    /// Takes the screen over, after the host's last line of the boot.
    pub fn begin(&mut self) {
        let mut host = HOST_TEXT.lock();
        self.grid.copy_from(&host);
        host.forget();
    }

    /// Takes a byte of what the serial port sends.
    pub fn write(&mut self, byte: u8) {
        self.grid.write(byte);
    }

    /// Whether the screen may be behind what was written.
    pub fn is_behind(&self) -> bool {
        self.grid.has_changed()
    }

    /// Redraws some of the cells that have changed.
    pub fn paint(&mut self) {
        let cells = match self.surface {
            Surface::Text { .. } => u64::MAX,
            Surface::Pixels { .. } => CELLS_PER_STEP.div_ceil(self.surface.scale().pow(2)),
        };
        self.surface.paint(&mut self.grid, to_usize(cells));
    }

    /// Hands the screen back, when no guest runs any more.
    pub fn end(&mut self) {
        self.surface.paint(&mut self.grid, usize::MAX);
        HOST_TEXT.lock().copy_from(&self.grid);
    }
}
