//! Terminal control codes: ECMA-48, and the DEC and xterm extensions in common use.

/// The size that a guest assumes of a terminal that does not answer.
pub const COLUMNS: usize = 80;
pub const ROWS: u16 = 24;
pub const TAB_STOP: usize = 8;

pub mod control {
    pub const BEL: u8 = 0x07;
    pub const BS: u8 = 0x08;
    pub const HT: u8 = 0x09;
    pub const LF: u8 = 0x0a;
    pub const CR: u8 = 0x0d;
    pub const SI: u8 = 0x0f;
    pub const CAN: u8 = 0x18;
    pub const SUB: u8 = 0x1a;
    pub const ESC: u8 = 0x1b;
    /// Ctrl-].
    pub const GS: u8 = 0x1d;
    pub const DEL: u8 = 0x7f;
}

/// The byte after ESC.
pub mod esc {
    pub const CSI: u8 = b'[';
    /// DCS, SOS, OSC, PM, APC, and the title string of screen and tmux.
    pub const STRINGS: &[u8] = b"PX]^_k";
    pub const RESET: u8 = b'c';
    pub const KEYPAD_ON: u8 = b'=';
    pub const KEYPAD_OFF: u8 = b'>';
    pub const G0: u8 = b'(';
    pub const G1: u8 = b')';
    /// After [`G0`] or [`G1`]: the character set.
    pub const LINE_DRAWING: u8 = b'0';
    pub const ASCII: u8 = b'B';
    /// Save and restore the cursor, index, next line, reverse index, and the keypad's modes.
    pub const DRAWING: &[u8] = b"78DEM=>";
}

/// The last byte of a control sequence.
pub mod csi {
    pub const INSERT: u8 = b'@';
    pub const UP: u8 = b'A';
    pub const RIGHT: u8 = b'C';
    pub const LEFT: u8 = b'D';
    pub const COLUMN: u8 = b'G';
    pub const POSITION: u8 = b'H';
    pub const ERASE_SCREEN: u8 = b'J';
    pub const ERASE_LINE: u8 = b'K';
    pub const DELETE: u8 = b'P';
    pub const SCROLL_DOWN: u8 = b'T';
    pub const ERASE: u8 = b'X';
    pub const ROW: u8 = b'd';
    pub const HVP: u8 = b'f';
    pub const SET: u8 = b'h';
    pub const UNSET: u8 = b'l';
    pub const STYLE: u8 = b'm';
    pub const REPORT: u8 = b'n';
    /// After [`SOFT`].
    pub const RESET: u8 = b'p';
    pub const REGION: u8 = b'r';
    /// The sequences that, whatever their parameters, only move the cursor or change cells.
    pub const DRAWING: &[u8] = b"@ABCDEFGHIKLMPSXZ`abdefmrsu";

    /// Marks DEC's private modes.
    pub const DEC: u8 = b'?';
    pub const SOFT: u8 = b'!';

    /// Parameters of [`ERASE_SCREEN`] and [`ERASE_LINE`].
    pub const TO_END: u16 = 0;
    pub const TO_START: u16 = 1;
    pub const ALL: u16 = 2;
    /// The parameter of [`REPORT`] that asks where the cursor is.
    pub const CURSOR: u16 = 6;

    /// Programs learn the size by moving this far out and asking where the cursor is.
    pub const PROBE: u16 = 999;
    /// How far systemd moves.
    pub const SYSTEMD_PROBE: u16 = 32766;
}

pub mod mode {
    /// The one mode here that is not DEC's.
    pub const INSERT: u16 = 4;
    pub const CURSOR_KEYS: u16 = 1;
    pub const WRAP: u16 = 7;
    pub const CURSOR_SHOWN: u16 = 25;
    pub const ALTERNATE: [u16; 3] = [47, 1047, 1049];
    pub const BRACKETED_PASTE: u16 = 2004;
}

/// Parameters of [`csi::STYLE`].
pub mod sgr {
    pub const RESET: u16 = 0;
    /// What turns each on and off: bold, faint, italic, underline, blink, inverse, struck out.
    pub const ATTRIBUTES: [(u16, u16); 7] =
        [(1, 22), (2, 22), (3, 23), (4, 24), (5, 25), (7, 27), (9, 29)];
    /// The first of ten: eight colours, [`EXTENDED`] and [`DEFAULT`].
    pub const FOREGROUND: u16 = 30;
    pub const BACKGROUND: u16 = 40;
    pub const UNDERLINE: u16 = 50;
    pub const COLOURS: u8 = 8;
    pub const EXTENDED: u16 = 8;
    pub const DEFAULT: u16 = 9;
    /// What the bright colours add.
    pub const BRIGHT: u16 = 60;
    /// After [`EXTENDED`].
    pub const RGB: u16 = 2;
    pub const INDEXED: u16 = 5;
    /// The palette's colour cube: its first index, which is black, and its side.
    pub const CUBE: u8 = 16;
    pub const CUBE_SIDE: u8 = 6;
}

/// The sequences that the console itself sends.
pub mod send {
    pub const NEWLINE: &str = "\r\n";
    pub const ERASE_LINE: &str = "\x1b[K";
    pub const CLEAR: &str = "\x1b[H\x1b[J";
    pub const ALTERNATE_ON: &str = "\x1b[?1049h";
    pub const ALTERNATE_OFF: &str = "\x1b[?1049l";
    pub const CURSOR_KEYS: &str = "\x1b[?1h";
    pub const KEYPAD: &str = "\x1b=";
    pub const HIDE_CURSOR: &str = "\x1b[?25l";
    pub const G1_LINE_DRAWING: &str = "\x1b)0";
    /// Undoes all that a guest may set, and erases from the cursor's row down.
    pub const RESTORE: &str = concat!(
        "\x1b7\x1b[r\x1b8",         // the scrolling region, without moving the cursor
        "\x0f\x1b(B\x1b)B\x1b[0m",  // character sets and style
        "\x1b[?1l\x1b>\x1b[?2004l", // what keys send
        "\x1b[4l\x1b[?7h\x1b[?25h", // insertion, wrapping, the cursor
        "\r\x1b[J\r\n",
    );
}

/// Whether a character could break a line, or turn the text around it right to left.
pub fn is_layout_control(character: char) -> bool {
    matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}
