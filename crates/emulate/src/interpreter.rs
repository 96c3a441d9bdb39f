//! Internal to Hardtack's crates. Emulates one instruction that accessed a device, including its
//! effect on the flags.
//!
//! [`decode_mmio`](crate::decode_mmio) is the fast path, for plain moves that the CPU has already
//! allowed. This is for the rest. It takes nothing from the exit on trust: it checks each operand's
//! segment and page as a CPU would, before it touches any of them. So an instruction that faults
//! has no effect on a device, and one that another vCPU has just changed gains no privilege.
//!
//! Hosts build this crate for speed, and this module must be small. So each function is generic or
//! `#[inline]`, which has it compiled with the settings of the crate that calls it.

mod alu;
mod decode;
mod execute;
mod memory;
mod opcodes;
mod segments;

use hardtack_types::{GuestPhysAddr, GuestVirtAddr, Width};

pub use self::decode::Instruction;
use crate::{CodeSize, Paging, Registers};

/// The part of a vCPU's state that an instruction can use. After a [`Fault`] it must be discarded.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Cpu {
    /// The general registers, including RSP.
    pub registers: Registers,
    /// RIP.
    pub rip: u64,
    /// RFLAGS.
    pub rflags: u64,
    /// CR0, CR3, CR4 and EFER.
    pub paging: Paging,
    /// The rights of each protection key.
    pub pkru: u32,
    /// In the order of [`Segment`](crate::Segment), and then LDTR and TR.
    pub segments: [Descriptor; 8],
    /// The GDT's base and limit.
    pub gdt: (u64, u32),
    /// Which of `segments` the instruction has loaded.
    pub loaded_segment: Option<u8>,
    /// The default operand size of the code segment: 16, 32 or 64 bits.
    pub size: CodeSize,
    /// The current privilege level.
    pub privilege: u8,
    /// Without BMI1, `tzcnt` is `bsf`.
    pub has_tzcnt: bool,
    /// Without LZCNT, `lzcnt` is `bsr`.
    pub has_lzcnt: bool,
}

/// A segment register with its hidden part (the descriptor cache).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Descriptor {
    /// The visible part.
    pub selector: u16,
    /// Descriptor bits 40 to 47, then 52 to 55.
    pub attributes: u16,
    /// The limit in bytes, whatever the granularity.
    pub limit: u32,
    /// The linear base address.
    pub base: u64,
}

/// The rest of the guest's machine. Each access writes `value`, or without one reads.
pub trait Bus {
    /// Accesses RAM or a device, within one page.
    fn memory(&mut self, at: GuestPhysAddr, width: Width, value: Option<u64>) -> u64;

    /// Accesses a port. Returns `None` unless this is the very access that the CPU has checked and
    /// exited for.
    fn port(&mut self, port: u16, width: Width, value: Option<u64>) -> Option<u64>;

    /// Accesses an MMX register, or half of an XMM register.
    fn vector(&mut self, register: VectorRegister, value: Option<u64>) -> u64;

    /// One aligned, atomic load from a page table, if that is in RAM.
    fn load_entry(&mut self, at: GuestPhysAddr) -> Option<u64>;

    /// Atomically replaces the low half of a page-table entry, and returns whether it was `old`.
    fn replace_entry(&mut self, at: GuestPhysAddr, old: u32, new: u32) -> bool;
}

/// Eight bytes of the vector registers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum VectorRegister {
    /// MM0 to MM7.
    Mmx(u8),
    /// The low half of XMM0, its high half, the low half of XMM1 and so on.
    XmmHalf(u8),
}

/// Why an instruction did not complete. It has changed nothing but accessed and dirty bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// #DE.
    Divide,
    /// #NP, with its error code.
    NotPresent(u16),
    /// #SS, with its error code.
    Stack(u16),
    /// #GP, with its error code.
    GeneralProtection(u16),
    /// #PF, with the address and error code.
    Page(GuestVirtAddr, u32),
    /// Another vCPU has changed the instruction or the page tables. The guest should retry.
    Changed,
    /// A far jump leads to a gate or a task, which is not emulated.
    Unsupported,
}
