//! Sizes as people write them.

use std::fmt;

use hardtack_types::{GIB, KIB, MIB};

const UNITS: [(&str, u64); 4] = [("T", KIB * GIB), ("G", GIB), ("M", MIB), ("K", KIB)];

/// A number of bytes. It displays in the appliance file's notation, rounded up to a tenth.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Size(pub u64);

/// Why some text is not a size.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum ParseSizeError {
    NoUnit,
    Malformed,
}

impl Size {
    /// Every unit is a power of 1024, however it is spelled. Too large a size saturates.
    pub(crate) fn parse(text: &str) -> Result<Self, ParseSizeError> {
        let text = text.trim();
        let number_len = text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len());
        let (number, unit) = text.split_at(number_len);
        let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
        // Three decimals are refused, since the dot in "1.024M" may be a thousands separator.
        if whole.is_empty() || fraction.len() > 2 || fraction.contains('.') {
            return Err(ParseSizeError::Malformed);
        }
        let unit = match unit.trim_start().to_ascii_uppercase().as_str() {
            "" => return Err(ParseSizeError::NoUnit),
            "B" => 1,
            unit => {
                let spells =
                    |letter| matches!(unit.strip_prefix(letter), Some("" | "B" | "I" | "IB"));
                UNITS.iter().find(|(letter, _)| spells(letter)).ok_or(ParseSizeError::Malformed)?.1
            }
        };
        let hundredths = format!("{whole}{fraction:0<2}").parse().unwrap_or(u128::MAX);
        let bytes = hundredths.saturating_mul(unit.into()).div_ceil(100);
        Ok(Self(bytes.try_into().unwrap_or(u64::MAX)))
    }
}

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (letter, unit) =
            UNITS.into_iter().find(|&(_, unit)| self.0 >= unit).unwrap_or(("B", 1));
        let tenths = (u128::from(self.0) * 10).div_ceil(unit.into());
        match tenths % 10 {
            0 => write!(f, "{}{letter}", tenths / 10),
            tenth => write!(f, "{}.{tenth}{letter}", tenths / 10),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spellings_agree() {
        for text in ["512M", "512 MiB", "512m", "512MB", " 512\u{a0}Mi ", "0.5g", "524288 kB"] {
            assert_eq!(Size::parse(text), Ok(Size(512 * MIB)), "{text}");
        }
        assert_eq!(Size::parse("1.25T"), Ok(Size(1280 * GIB)));
        assert_eq!(Size::parse(&format!("{}G", "9".repeat(50))), Ok(Size(u64::MAX)));
    }

    #[test]
    fn nothing_is_guessed() {
        assert_eq!(Size::parse("512"), Err(ParseSizeError::NoUnit));
        for text in ["", "M", "-1G", "1,5G", "1.024M", "1..G", "1 024M", "1e3M", "2X", "1G 2M"] {
            assert_eq!(Size::parse(text), Err(ParseSizeError::Malformed), "{text}");
        }
    }

    proptest::proptest! {
        /// A remedy says "at least" a size, and typing that must be enough.
        #[test]
        fn what_is_displayed_is_enough(bytes: u64, shift in 0..64) {
            let size = Size(bytes >> shift);
            assert!(Size::parse(&size.to_string()).unwrap().0 >= size.0);
        }
    }
}
