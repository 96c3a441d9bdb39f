//! A guest's interrupt table, each vCPU's own data, and the way to ring 3 and back.

use core::arch::naked_asm;
use core::fmt;
use core::mem::offset_of;
use core::sync::atomic::Ordering::SeqCst;
use core::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};

use hardtack_cpu::spec::vector;
use hardtack_types::{high32, low8, low32};

use super::ops::get;
use super::spec::{descriptor, selector};
use super::{apic, as_function, at, fail};
use crate::map;

/// In R14, this says that a fault is expected, and that R15 is the address to resume at.
pub const EXPECTING: u64 = 0x7465_7374_5f6d_6521;
/// The interrupt that brings ring 3 back to ring 0.
const TO_RING_0: u8 = 0x80;
/// The length of a `call`.
const STUB: u64 = 5;
/// Where in a vCPU's block the stack for traps from ring 3 ends.
const TRAP_STACK: u64 = map::CPU_BYTES / 4;

/// An exception's vector and error code.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Fault(pub u8, pub u32);

pub const UD: Option<Fault> = Some(Fault(vector::UD, 0));
pub const GP: Option<Fault> = Some(Fault(vector::GP, 0));

impl Fault {
    /// From what R14 holds after an attempt.
    pub fn of(outcome: u64) -> Option<Self> {
        (outcome != EXPECTING).then(|| Self(low8(outcome), high32(outcome)))
    }
}

impl fmt::Debug for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "exception {} with code {:#x}", self.0, self.1)
    }
}

/// The start of a vCPU's block.
#[repr(C)]
pub struct Cpu {
    tss: [AtomicU32; 26],
    /// How often each vector has come.
    counts: [AtomicU32; 256],
    hooks: [AtomicU64; 256],
    pub x2apic: AtomicBool,
    /// Scratch space for a hook's results.
    pub results: [AtomicU64; 2],
}

impl Cpu {
    pub fn number(index: u64) -> &'static Self {
        at(map::CPUS + index * map::CPU_BYTES)
    }

    pub fn this() -> &'static Self {
        at(block())
    }

    pub fn count(&self, vector: u8) -> u32 {
        self.counts[usize::from(vector)].load(SeqCst)
    }

    /// Installs `hook` as the handler of `vector`. It must send any EOI itself.
    pub fn hook(&self, vector: u8, hook: fn(&mut Frame)) {
        self.hooks[usize::from(vector)].store(hook as *const () as u64, SeqCst);
    }
}

fn block() -> u64 {
    let stack: u64;
    run!("mov {}, rsp", out(reg) stack);
    stack - stack % map::CPU_BYTES
}

#[repr(C)]
pub struct Frame {
    r15: u64,
    r14: u64,
    caller_saved: [u64; 9],
    after_stub: u64,
    code: u64,
    pub rip: u64,
    cs: u64,
    pub rflags: u64,
    rsp: u64,
    ss: u64,
}

/// A `call` for each vector, whose return address tells which it was.
#[unsafe(naked)]
extern "sysv64" fn stubs() {
    naked_asm!(
        ".rept 256", "call 2f", ".endr",
        // The CPU aligned the stack, so the alignment shows whether it pushed an error code.
        "2: test spl, 8", "jnz 3f", "push qword ptr [rsp]", "mov qword ptr [rsp + 8], 0", "3:",
        ".irp r, rax,rcx,rdx,rsi,rdi,r8,r9,r10,r11,r14,r15", r"push \r", ".endr",
        "mov rdi, rsp", "cld", "call {handle}",
        ".irp r, r15,r14,r11,r10,r9,r8,rdi,rsi,rdx,rcx,rax", r"pop \r", ".endr",
        "add rsp, 16", "iretq",
        handle = sym handle,
    )
}

extern "sysv64" fn handle(frame: &mut Frame) {
    let (cpu, vector) =
        (Cpu::this(), low8((frame.after_stub - stubs as *const () as u64) / STUB - 1));
    cpu.counts[usize::from(vector)].fetch_add(1, SeqCst);
    if let Some(hook) = as_function::<fn(&mut Frame)>(cpu.hooks[usize::from(vector)].load(SeqCst)) {
        return hook(frame);
    }
    match vector {
        TO_RING_0 => (frame.cs, frame.ss) = (selector::CODE, selector::DATA),
        vector::NMI => {}
        vector::EXTERNAL.. => apic::eoi(),
        // A fault must point at its instruction, not after it.
        _ if frame.r14 == EXPECTING && frame.rip < frame.r15 => {
            (frame.rip, frame.r14) = (frame.r15, frame.code << 32 | u64::from(vector));
        }
        _ => {
            let (fault, rip, cr2) = (Fault(vector, low32(frame.code)), frame.rip, get!("cr2"));
            fail(format_args!("expected no fault, saw {fault:?} at {rip:#x}, CR2 {cr2:#x}"))
        }
    }
}

/// Sets up this vCPU's IDT and TSS.
pub fn install() {
    let describe = |address: u64, words: [u64; 2]| {
        at::<[AtomicU64; 2]>(address)
            .iter()
            .zip(words)
            .for_each(|(to, word)| to.store(word, SeqCst));
    };
    for vector in 0..256 {
        let stub = stubs as *const () as u64 + vector * STUB;
        let low = stub & 0xffff | selector::CODE << 16 | descriptor::GATE | stub >> 16 << 48;
        describe(map::IDT + vector * descriptor::BYTES, [low, stub >> 32]);
    }
    let idtr = u128::from(map::IDT) << 16 | u128::from(256 * descriptor::BYTES - 1);
    run!("lidt [{}]", in(reg) &raw const idtr);

    let (block, tss) = (block(), block() + offset_of!(Cpu, tss) as u64);
    let selector = selector::FIRST_TSS + (block - map::CPUS) / map::CPU_BYTES * descriptor::BYTES;
    Cpu::this().tss[1].store(low32(block + TRAP_STACK), SeqCst);
    Cpu::this().x2apic.store(false, SeqCst);
    describe(map::GDT + selector, [descriptor::TSS | tss << 16, 0]);
    run!("ltr {:x}", in(reg) selector);
}

/// Makes each delivery of `vector` switch to the stack at `top`, through the IST.
pub fn use_stack(vector: u8, top: u64) {
    Cpu::this().tss[descriptor::FIRST_IST_WORD].store(low32(top), SeqCst);
    let gate = at::<AtomicU64>(map::IDT + u64::from(vector) * descriptor::BYTES);
    gate.fetch_or(descriptor::ON_FIRST_IST, SeqCst);
}

/// Runs `work` in ring 3, where it can check nothing: it has no way to report.
pub fn in_ring_3<R>(work: impl FnOnce() -> R) -> R {
    run!(
        "mov {0}, rsp", "push {data}", "push {0}", "pushfq", "push {code}",
        "lea {0}, [rip + 2f]", "push {0}", "iretq", "2:",
        out(reg) _,
        data = const selector::USER_DATA,
        code = const selector::USER_CODE,
    );
    let result = work();
    run!("int {}", const TO_RING_0);
    result
}
