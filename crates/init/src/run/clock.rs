//! Following the host's clock, which Linux's `ptp_kvm` shows as a PTP clock.

use core::time::Duration;

use super::sys::{self, File, Result};

/// A larger difference is stepped, and a smaller one slewed.
const STEP: Duration = Duration::from_millis(500);

pub fn follow(host: &File) -> Result {
    let (before, wanted, after) = (sys::date()?, host.clock()?, sys::date()?);
    // Any time between the two readings agrees with the host's.
    let own = wanted.clamp(before.min(after), after);
    if wanted.abs_diff(own) > STEP {
        return sys::set_date(wanted);
    }
    let microseconds = i64::from(wanted.abs_diff(own).subsec_micros());
    sys::slew_date(if wanted > own { microseconds } else { -microseconds })
}
