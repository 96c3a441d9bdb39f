//! Why a guest left, and the exceptions it can be sent back with.

use hardtack_types::{GuestPhysAddr, GuestVirtAddr, Width};

use crate::spec::vector;

/// Why a guest left. Where an instruction is the cause, it has not run, and the handler ends it
/// with [`Vcpu::skip`](crate::Vcpu::skip) or [`Vcpu::raise`](crate::Vcpu::raise).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    /// The host has an interrupt, NMI or SMI, which it takes on leaving the inner loop.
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
    /// An instruction reached for an address that is not RAM. It has no length yet.
    Mmio {
        /// The first byte that is not RAM.
        at: GuestPhysAddr,
        /// It was a write.
        write: bool,
    },
    /// The CPU itself reached for an address that is not RAM: for code, a page table or an
    /// interrupt's frame.
    NotRam(GuestPhysAddr),
    /// The guest spins, and someone else could use the CPU.
    Spinning,
    /// The guest locks the memory bus, which stalls every CPU. The next entry lets it go on.
    BusLock,
    /// NMIs are unmasked again, after [`NmiStatus::Masked`](crate::NmiStatus::Masked).
    NmiWindow,
    /// A triple fault.
    Shutdown,
    /// A machine check, which the host must handle.
    MachineCheck,
    /// The CPU refuses the guest's state, for breaking this rule.
    Refused(&'static str),
    /// An exit that the backend did not ask for, by the vendor's number.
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
    /// Its vector, and the error code that it has outside real mode.
    pub fn parts(self) -> (u8, Option<u32>) {
        match self {
            Self::InvalidOpcode => (vector::UD, None),
            Self::GeneralProtection => (vector::GP, Some(0)),
            Self::PageFault(_, code) => (vector::PF, Some(code)),
        }
    }
}
