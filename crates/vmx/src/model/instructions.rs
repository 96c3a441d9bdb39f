//! The VMX instructions, on a CPU that exists in a test's thread.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};

use crate::backend::HostState;

pub(crate) type Fields = BTreeMap<u32, u64>;

/// One CPU, and a record of what was asked of it.
#[derive(Default)]
pub(crate) struct Cpu {
    pub vmcss: BTreeMap<u64, Fields>,
    pub current: Option<u64>,
    /// The VMCSs that have been current since their last VMCLEAR, and those entered since.
    pub active: BTreeSet<u64>,
    pub launched: BTreeSet<u64>,
    pub clears: u32,
    pub is_off: bool,
    pub reads: Vec<u32>,
    pub writes: Vec<u32>,
    pub flushes: Vec<u16>,
    pub msr_writes: Vec<(u32, u64)>,
    pub nmis: u32,
    pub interrupts: Vec<u8>,
}

thread_local! {
    pub(crate) static CPU: RefCell<Cpu> = RefCell::default();
}

impl Cpu {
    pub fn fields(&mut self) -> &mut Fields {
        self.vmcss.get_mut(&self.current.expect("a VMCS is current")).unwrap()
    }
}

pub(crate) fn vmread(field: u32) -> u64 {
    CPU.with_borrow_mut(|cpu| {
        cpu.reads.push(field);
        cpu.fields().get(&field).copied().unwrap_or(0)
    })
}

pub(crate) unsafe fn vmwrite(field: u32, value: u64) {
    assert_ne!(field >> 10 & 3, 1, "{field:#x} is read-only");
    CPU.with_borrow_mut(|cpu| {
        cpu.writes.push(field);
        cpu.fields().insert(field, value);
    });
}

pub(crate) fn vmptrst() -> Option<u64> {
    CPU.with_borrow(|cpu| cpu.current)
}

pub(crate) unsafe fn vmptrld(address: u64) -> bool {
    CPU.with_borrow_mut(|cpu| {
        assert!(cpu.vmcss.contains_key(&address), "VMCLEAR comes first");
        cpu.current = Some(address);
        cpu.active.insert(address);
    });
    true
}

pub(crate) unsafe fn vmclear(address: u64) {
    CPU.with_borrow_mut(|cpu| {
        cpu.vmcss.entry(address).or_default();
        cpu.current.take_if(|current| *current == address);
        cpu.active.remove(&address);
        cpu.launched.remove(&address);
        cpu.clears += 1;
    });
}

pub(crate) unsafe fn vmxoff(_host: &HostState) {
    CPU.with_borrow_mut(|cpu| {
        assert!(cpu.active.is_empty(), "VMXOFF would corrupt {:x?}", cpu.active);
        cpu.is_off = true;
    });
}

/// The model has no extended page tables.
pub(crate) fn invept() {}

pub(crate) fn invvpid(vpid: u16) {
    CPU.with_borrow_mut(|cpu| cpu.flushes.push(vpid));
}

pub(crate) fn forward_nmi() {
    CPU.with_borrow_mut(|cpu| cpu.nmis += 1);
}

pub(crate) fn forward_interrupt(_host: &HostState, vector: u8) {
    CPU.with_borrow_mut(|cpu| cpu.interrupts.push(vector));
}

pub(crate) unsafe fn write_msr(msr: u32, value: u64) {
    CPU.with_borrow_mut(|cpu| cpu.msr_writes.push((msr, value)));
}
