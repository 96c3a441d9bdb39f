//! Sharing a host CPU among a fixed list of tasks.

mod cpu;
mod fairness;
mod task;

pub use cpu::{Scheduler, TaskSlot};
pub use task::{Context, Poll, Task, Waker};
