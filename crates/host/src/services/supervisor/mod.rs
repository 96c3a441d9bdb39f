//! The supervisor: starts guests in the order of `after`, and shuts them down in reverse.

mod policy;
mod service;
mod shutdown;

pub(super) use service::SupervisorService;
