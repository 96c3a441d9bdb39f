//! How much a line of the host's matters. Internal to Hardtack's crates.

/// The value is syslog's (RFC 5424, 6.2.1).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Severity {
    /// The host stops.
    Critical = 2,
    /// A guest or a device has failed, or cannot start.
    Error = 3,
    /// The operator should look into it.
    Warning = 4,
    /// All is as it should be.
    #[default]
    Notice = 5,
}

impl Severity {
    /// What precedes such a line on its way to the syslog server. The console drops it.
    pub fn mark(self) -> &'static str {
        match self {
            Self::Critical => "\x02",
            Self::Error => "\x03",
            Self::Warning => "\x04",
            Self::Notice => "",
        }
    }

    /// The severity that `byte` is the mark of.
    pub fn of_mark(byte: u8) -> Option<Self> {
        [Self::Critical, Self::Error, Self::Warning].into_iter().find(|&it| it as u8 == byte)
    }
}
