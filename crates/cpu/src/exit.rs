//! VM exits, and the exceptions that a handler can inject in response.

use hardtack_types::{GuestPhysAddr, GuestVirtAddr, Width};

use crate::spec::vector;

/// The reason for a VM exit. If an instruction caused it, the instruction has not run, and the
/// handler finishes it with [`Vcpu::skip`](crate::Vcpu::skip) or
/// [`Vcpu::raise`](crate::Vcpu::raise).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    /// A host interrupt, NMI or SMI. The host services it on leaving the inner loop.
    HostEvent,
    /// The time given to [`Vcpu::set_timer`](crate::Vcpu::set_timer) has come.
    Timer,
    /// `cpuid`.
    Cpuid,
    /// `vmcall` or `vmmcall`, whichever the vendor.
    Hypercall,
    /// `rdmsr`.
    ReadMsr,
    /// `wrmsr`.
    WriteMsr,
    /// `hlt`.
    Halt,
    /// `mov` to CR4, with the value.
    WriteCr4(u64),
    /// `mov` to CR8, with the value.
    WriteCr8(u64),
    /// `xsetbv`.
    Xsetbv,
    /// `in`, `out`, `ins` or `outs`.
    Port(PortAccess),
    /// An instruction accessed an address that is not RAM. The caller must decode it to find its
    /// length.
    Mmio {
        /// The first byte that is not RAM.
        at: GuestPhysAddr,
        /// The access is a write.
        write: bool,
    },
    /// The CPU itself accessed an address that is not RAM: in an instruction fetch, a page walk or
    /// the delivery of an event.
    NotRam(GuestPhysAddr),
    /// The guest is in a PAUSE loop (PLE, or AMD's pause filter), so another task could use the
    /// CPU.
    Spinning,
    /// The guest takes a bus lock, which stalls every CPU. The next entry lets it continue.
    BusLock,
    /// NMIs are unmasked again, after [`NmiStatus::Masked`](crate::NmiStatus::Masked).
    NmiWindow,
    /// A triple fault.
    Shutdown,
    /// A machine check, which the host must handle.
    MachineCheck,
    /// VM entry failed. The text names the consistency check that the guest's state violates.
    Refused(&'static str),
    /// An exit that the backend did not ask for, with the vendor's exit code.
    Unknown(u64),
}

/// A port access.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PortAccess {
    /// The first port.
    pub port: u16,
    /// At most [`Width::Dword`].
    pub width: Width,
    /// It is `out` or `outs`.
    pub write: bool,
    /// It is `ins` or `outs`.
    pub string: bool,
}

/// An exception for the instruction that exited.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exception {
    /// #UD.
    InvalidOpcode,
    /// #GP(0).
    GeneralProtection,
    /// #PF, with the address and error code.
    PageFault(GuestVirtAddr, u32),
}

impl Exception {
    /// The vector, and the error code that is pushed outside real mode.
    pub fn parts(self) -> (u8, Option<u32>) {
        match self {
            Self::InvalidOpcode => (vector::UD, None),
            Self::GeneralProtection => (vector::GP, Some(0)),
            Self::PageFault(_, code) => (vector::PF, Some(code)),
        }
    }
}
