//! Whole guests on a fake backend and platform, in fake time.

#[cfg(test)]
mod backends;
#[cfg(test)]
mod buses;
#[cfg(test)]
mod custom;
#[cfg(test)]
mod direct;
#[cfg(all(test, feature = "storage"))]
mod drive;
mod fake;
#[cfg(all(test, feature = "firmware", feature = "storage"))]
mod flash;
#[cfg(test)]
mod handover;
#[cfg(test)]
mod interrupts;
#[cfg(test)]
mod lifecycle;
#[cfg(test)]
mod loader;
#[cfg(all(test, feature = "passthrough"))]
mod passthrough;
mod rig;
#[cfg(test)]
mod run_loop;
#[cfg(test)]
mod scheduler;
pub mod twins;
