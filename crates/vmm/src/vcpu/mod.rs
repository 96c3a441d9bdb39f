//! One vCPU. `task` is its outer loop, and `fastpath` its inner one.

mod apic;
mod context;
mod direct;
mod direct_state;
mod emulate;
mod exits;
mod fastpath;
#[cfg(any(test, feature = "handover"))]
mod handover;
mod interpreter;
mod io;
mod msr;
mod paravirt;
mod pv_eoi;
mod state;
mod task;

pub use task::VcpuTask;
