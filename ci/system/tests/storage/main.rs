//! Disks that last, and guests that set themselves up.

mod provision;
