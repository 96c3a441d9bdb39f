//! Which of the machine's serial ports is the console, in the syntax of Linux's `console=`.

use core::fmt;
use core::str::FromStr;

use crate::spec::{UartRecord, setting};

/// The ports of `ttyS0` to `ttyS3`.
const COM_PORTS: [u64; 4] = [0x3f8, 0x2f8, 0x3e8, 0x2e8];
/// The first address that the host cannot map.
const ADDRESS_LIMIT: u64 = 1 << 47;

setting! {
    /// How a UART's eight registers are reached.
    UartAccess {
        /// As ports.
        #[default]
        Port = 0,
        /// As bytes of memory.
        Memory8 = 1,
        /// As 32-bit words of memory.
        Memory32 = 2,
    }
}

/// A 16550, which runs with eight bits, no parity and one stop bit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Uart {
    /// Its first register.
    pub at: u64,
    /// What kind of address that is.
    pub access: UartAccess,
    /// The speed to set, or none to keep the firmware's.
    pub baud: Option<u32>,
}

impl Uart {
    /// The baud rate of a PC's UART with a divisor of one.
    pub const FASTEST: u32 = 115_200;
    /// `ttyS0`.
    pub const COM1: Self =
        Self { at: COM_PORTS[0], access: UartAccess::Port, baud: Some(Self::FASTEST) };

    /// Checks that the registers can be reached, and that a 16-bit divisor gives the speed.
    pub fn new(access: UartAccess, at: u64, baud: Option<u32>) -> Result<Self, UartError> {
        let reachable = match access {
            UartAccess::Port => at <= 0xfff8,
            UartAccess::Memory8 => at < ADDRESS_LIMIT,
            UartAccess::Memory32 => at < ADDRESS_LIMIT && at.is_multiple_of(4),
        };
        if at == 0 || !reachable {
            return Err(UartError::Address);
        }
        if baud.is_some_and(|baud| baud < 2 || !Self::FASTEST.is_multiple_of(baud)) {
            return Err(UartError::Speed);
        }
        Ok(Self { at, access, baud })
    }

    /// The `N` of its name `ttySN`, if it has one.
    pub fn number(&self) -> Option<usize> {
        COM_PORTS.iter().position(|&port| (self.access, self.at) == (UartAccess::Port, port))
    }

    pub(crate) fn decode(record: &UartRecord) -> Option<Self> {
        let baud = Some(record.baud.get()).filter(|&baud| baud != 0);
        Self::new(UartAccess::decode(record.access)?, record.at.get(), baud).ok()
    }
}

impl FromStr for Uart {
    type Err = UartError;

    /// Reads `ttyS1,57600n8`, `uart8250,io,0x2f8` or `uart,mmio32,0xfe032000,115200`.
    fn from_str(text: &str) -> Result<Self, UartError> {
        let mut words = text.split(',');
        let (access, at, default) = match words.next().unwrap_or_default() {
            "uart" | "uart8250" => {
                let access = match words.next() {
                    Some("io") => UartAccess::Port,
                    Some("mmio") => UartAccess::Memory8,
                    Some("mmio32") => UartAccess::Memory32,
                    _ => return Err(UartError::Name),
                };
                let digits = words.next().and_then(|word| word.strip_prefix("0x"));
                let at = digits.and_then(|digits| u64::from_str_radix(digits, 16).ok());
                (access, at.ok_or(UartError::Address)?, None)
            }
            name => {
                let number = name.strip_prefix("ttyS").and_then(|n| n.parse::<usize>().ok());
                let port = number.and_then(|number| COM_PORTS.get(number));
                (UartAccess::Port, *port.ok_or(UartError::Name)?, Some(Self::FASTEST))
            }
        };
        let speed = |word: &str| word.strip_suffix("n8").unwrap_or(word).parse().ok();
        let baud = words.next().map(|word| speed(word).ok_or(UartError::Speed)).transpose()?;
        if words.next().is_some() {
            return Err(UartError::Speed);
        }
        Self::new(access, at, baud.or(default))
    }
}

impl fmt::Display for Uart {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.number(), self.access) {
            (Some(number), _) => write!(f, "ttyS{number}"),
            (None, UartAccess::Port) => write!(f, "uart8250,io,{:#x}", self.at),
            (None, UartAccess::Memory8) => write!(f, "uart8250,mmio,{:#x}", self.at),
            (None, UartAccess::Memory32) => write!(f, "uart8250,mmio32,{:#x}", self.at),
        }?;
        self.baud.map_or(Ok(()), |baud| write!(f, ",{baud}"))
    }
}

/// Which part of a serial port's description is wrong. It displays as the remedy.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum UartError {
    /// The port's name or access type is unknown.
    Name,
    /// The address is missing, misaligned or out of range.
    Address,
    /// The baud rate is invalid, or something follows it.
    Speed,
}

impl fmt::Display for UartError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Name => {
                "write ttyS0 to ttyS3, or uart8250 with io, mmio or mmio32 and an address"
            }
            Self::Address => "give the first register's address, as in uart8250,io,0x2f8",
            Self::Speed => {
                "end with a speed that divides 115200, as in ttyS1,57600 or ttyS1,9600n8"
            }
        })
    }
}
