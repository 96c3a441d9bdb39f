//! Resetting a guest's functions between two boots, in steps that never wait.
//!
//! They go through each step together, as a reset of a bus reaches all that are on it.

use core::fmt;
use core::time::Duration;

use hardtack_types::{Instant, Width, low16, pci};

use super::{Function, spec};

/// The waits are those of Linux's `pci.c`. This is how long requests get to complete.
const DRAIN_TIMEOUT: Duration = Duration::from_millis(700);
/// How long D3hot takes to enter, which is longer than a bus must be held in reset.
const HOLD: Duration = Duration::from_millis(10);
/// How long a function is left alone afterwards (PCI Express Base 4.0, 6.6.1 and 6.6.2).
const RECOVERY: Duration = Duration::from_millis(100);
const BUS_RECOVERY: Duration = Duration::from_secs(1);
/// How much longer it may ask for retries.
const READY_TIMEOUT: Duration = Duration::from_mins(1);
const POLL_INTERVAL: Duration = Duration::from_millis(10);

/// How a function is reset, from the best way to the worst. It displays as the end of a sentence.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ResetMethod {
    /// PCI Express's FLR, by the capability at this offset.
    Express(u16),
    /// The FLR of the advanced features at this offset.
    Advanced(u16),
    /// A secondary bus reset.
    Bus,
    /// D3hot and back, by the capability at this offset.
    Power(u16),
    /// It only stops its DMA.
    None,
}

impl fmt::Display for ResetMethod {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Express(_) | Self::Advanced(_) => "reset by FLR",
            Self::Bus => "reset with its bus",
            Self::Power(_) => "reset by D3hot",
            Self::None => "no way to reset it",
        })
    }
}

impl Function<'_> {
    fn read_at(&self, capability: u16, offset: u8) -> u32 {
        self.physical.read_config(capability.wrapping_add(offset.into()))
    }

    fn write_at(&self, capability: u16, offset: u8, width: Width, value: u32) {
        self.physical.write_config(capability.wrapping_add(offset.into()), width, value);
    }

    pub(super) fn best_reset(&self) -> ResetMethod {
        let caps = &self.capabilities;
        let has_flr = |&at: &u16| self.read_at(at, pci::EXP_DEVCAP) & pci::EXP_DEVCAP_FLR != 0;
        let has_af = |&at: &u16| !self.read_at(at, 0) & spec::AF_CAP_TP_AND_FLR == 0;
        let forgets = |&at: &u16| {
            low16(self.read_at(at, pci::PM_CTRL).into()) & spec::PM_CTRL_NO_SOFT_RESET == 0
        };
        (caps.express.filter(has_flr).map(ResetMethod::Express))
            .or(caps.advanced.filter(has_af).map(ResetMethod::Advanced))
            .or(self.physical.can_reset_bus().then_some(ResetMethod::Bus))
            .or(caps.power.filter(forgets).map(ResetMethod::Power))
            .unwrap_or(ResetMethod::None)
    }

    fn has_pending_transactions(&self) -> bool {
        let is_set =
            |at: Option<u16>, offset, bit| at.is_some_and(|at| self.read_at(at, offset) & bit != 0);
        is_set(self.capabilities.express, pci::EXP_DEVCTL, spec::EXP_DEVSTA_TRPND)
            || is_set(self.capabilities.advanced, spec::AF_CTRL, spec::AF_STATUS_TP)
    }

    fn assert_reset(&self) {
        match self.reset {
            ResetMethod::Express(at) => {
                let control =
                    low16(self.read_at(at, pci::EXP_DEVCTL).into()) | pci::EXP_DEVCTL_BCR_FLR;
                self.write_at(at, pci::EXP_DEVCTL, Width::Word, control.into());
            }
            ResetMethod::Advanced(at) => {
                self.write_at(at, spec::AF_CTRL, Width::Byte, spec::AF_CTRL_FLR)
            }
            ResetMethod::Bus => self.physical.reset_bus(true),
            ResetMethod::Power(at) => {
                self.write_at(at, pci::PM_CTRL, Width::Word, pci::PM_CTRL_D3HOT.into())
            }
            ResetMethod::None => {}
        }
    }

    /// Returns how long it must be left alone.
    fn end_reset(&self) -> Duration {
        match self.reset {
            ResetMethod::Bus => self.physical.reset_bus(false),
            ResetMethod::Power(at) => self.write_at(at, pci::PM_CTRL, Width::Word, 0),
            _ => {}
        }
        if self.reset == ResetMethod::Bus { BUS_RECOVERY } else { RECOVERY }
    }

    fn is_ready(&self) -> bool {
        let vendor = low16(self.physical.read_config(pci::VENDOR_ID.into()).into());
        !matches!(vendor, spec::VENDOR_NOT_READY | u16::MAX)
    }
}

/// The function at this index did not come back from its reset.
#[derive(Debug, PartialEq, Eq)]
pub struct Unresponsive(pub usize);

/// How far the reset of a guest's functions has come.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Reset {
    /// A guest, or whatever ran before the host, has used them.
    #[default]
    Due,
    /// They make no new requests, and some are still to complete.
    Draining {
        /// When to reset them anyway.
        until: Instant,
    },
    /// They are being reset.
    Asserted {
        /// When that ends.
        until: Instant,
    },
    /// They are starting.
    Recovering {
        /// When they may be asked whether they are ready.
        from: Instant,
    },
    /// They are as new.
    Done,
}

impl Reset {
    /// Takes the steps that are due. Returns when to call again, unless it is done. After an error it
    /// starts over.
    pub fn poll(
        &mut self,
        functions: &[Function],
        now: Instant,
    ) -> Result<Option<Instant>, Unresponsive> {
        loop {
            *self = match *self {
                Self::Due => {
                    functions.iter().for_each(Function::quiesce);
                    Self::Draining { until: now.after(DRAIN_TIMEOUT) }
                }
                Self::Draining { until } => {
                    if now < until && functions.iter().any(Function::has_pending_transactions) {
                        return Ok(Some(now.after(POLL_INTERVAL)));
                    }
                    // Nothing can be sent to a function while its bus is in reset.
                    for by_bus in [false, true] {
                        let these =
                            functions.iter().filter(|it| (it.reset == ResetMethod::Bus) == by_bus);
                        these.for_each(Function::assert_reset);
                    }
                    Self::Asserted { until: now.after(HOLD) }
                }
                Self::Asserted { until: due } | Self::Recovering { from: due } if now < due => {
                    return Ok(Some(due));
                }
                Self::Asserted { .. } => {
                    let longest = functions.iter().map(Function::end_reset).max();
                    Self::Recovering { from: now.after(longest.unwrap_or_default()) }
                }
                Self::Recovering { from } => match functions.iter().position(|it| !it.is_ready()) {
                    Some(_) if now < from.after(READY_TIMEOUT) => {
                        return Ok(Some(now.after(POLL_INTERVAL)));
                    }
                    Some(index) => {
                        *self = Self::Due;
                        return Err(Unresponsive(index));
                    }
                    None => {
                        functions.iter().for_each(|function| function.physical.restore());
                        Self::Done
                    }
                },
                Self::Done => return Ok(None),
            };
        }
    }
}
