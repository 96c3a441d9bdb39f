//! Hypercalls, and who may make them.

use hardtack_cpu::spec::{gpr, rflags};
use hardtack_vmm::hypercall::{FORBIDDEN, INVALID, REGISTER_PAGE, RING, UNKNOWN};

use super::spec::RFLAGS_STATUS;
use super::traps::in_ring_3;
use super::{apic, check, ops, wait_for};
use crate::calls::{MIX, PRIVILEGE, UNUSED, mix};
use crate::map;

/// KVM's call that does nothing, and a number of KVM's that means nothing.
const POLL_IRQ: u64 = 1;
const UNUSED_BY_KVM: u64 = 0xff;

/// Runs an instruction with every register from an array, and puts them back there. RFLAGS takes
/// the place of RSP.
macro_rules! with_registers {
    ($instruction:literal, $registers:expr) => {
        run!(
            "push rbx", "push rbp", "push rdi", "push qword ptr [rdi + 4*8]", "popfq",
            "mov rax, [rdi]", "mov rcx, [rdi + 8]", "mov rdx, [rdi + 2*8]", "mov rbx, [rdi + 3*8]",
            "mov rbp, [rdi + 5*8]", "mov rsi, [rdi + 6*8]",
            ".irp n, 8,9,10,11,12,13,14,15", r"mov r\n, [rdi + \n*8]", ".endr",
            "mov rdi, [rdi + 7*8]",
            $instruction,
            "xchg rdi, [rsp]", "pop qword ptr [rdi + 7*8]", "pushfq", "pop qword ptr [rdi + 4*8]",
            "mov [rdi], rax", "mov [rdi + 8], rcx", "mov [rdi + 2*8], rdx", "mov [rdi + 3*8], rbx",
            "mov [rdi + 5*8], rbp", "mov [rdi + 6*8], rsi",
            ".irp n, 8,9,10,11,12,13,14,15", r"mov [rdi + \n*8], r\n", ".endr",
            "cld", "pop rbp", "pop rbx",
            inout("rdi") &raw mut $registers => _,
            out("r12") _, out("r13") _, out("r14") _, out("r15") _,
            clobber_abi("sysv64"),
        )
    };
}

pub fn call(number: u64, [rbx, rcx, rdx, rsi]: [u64; 4]) -> u64 {
    let result;
    run!(
        "xchg rbx, rdi", "vmmcall", "xchg rbx, rdi",
        inout("rax") number => result, in("rdi") rbx, in("rcx") rcx, in("rdx") rdx, in("rsi") rsi,
    );
    result
}

/// A hypercall changes no register but RAX, on the fast path and the slow path, with either
/// vendor's instruction.
pub fn registers() {
    let mut before: [u64; 16] =
        core::array::from_fn(|n| 0x8103_0507_090b_0d0fu64.wrapping_mul(n as u64));
    let mixed = mix([gpr::RBX, gpr::RCX, gpr::RDX, gpr::RSI].map(|register| before[register]));
    let flags = [rflags::ALWAYS | RFLAGS_STATUS | rflags::DF, rflags::ALWAYS];
    for (number, result) in
        [(MIX, mixed), (UNUSED, UNKNOWN), (POLL_IRQ, 0), (UNUSED_BY_KVM, UNKNOWN)]
    {
        for flags in flags {
            (before[gpr::RAX], before[gpr::RSP]) = (number, flags);
            let (mut intel, mut amd, mut expected) = (before, before, before);
            with_registers!("vmcall", intel);
            with_registers!("vmmcall", amd);
            expected[gpr::RAX] = result;
            for (instruction, after) in [("vmcall", intel), ("vmmcall", amd)] {
                for (index, name) in gpr::NAMES.into_iter().enumerate() {
                    let name = if index == gpr::RSP { "rflags" } else { name };
                    let what = format_args!("{name} after {instruction} {number:#x}");
                    check(what, after[index], expected[index]);
                }
            }
        }
    }
}

/// Checks the results of one call in ring 0 and in ring 3.
fn callers(what: &str, number: u64, expected: [u64; 2]) {
    let call = || call(number, [map::SCRATCH, 0, 0, 0]);
    check(format_args!("{what} from rings 0 and 3"), [call(), in_ring_3(call)], expected);
}

pub fn from_any_ring() {
    callers("the privilege level", PRIVILEGE, [0, 3]);
    callers("an unknown call", UNUSED, [UNKNOWN; 2]);
    callers("KVM's call", POLL_IRQ, [0, FORBIDDEN]);
    callers("registering a page", REGISTER_PAGE, [0, FORBIDDEN]);
}

pub fn from_ring_0() {
    callers("the privilege level", PRIVILEGE, [0, FORBIDDEN]);
    callers("an unknown call", UNUSED, [UNKNOWN, FORBIDDEN]);
    callers("the doorbell", RING, [INVALID, FORBIDDEN]);
}

pub fn from_nobody() {
    callers("the privilege level", PRIVILEGE, [FORBIDDEN; 2]);
    callers("registering a page", REGISTER_PAGE, [FORBIDDEN; 2]);
    callers("KVM's call", POLL_IRQ, [0, FORBIDDEN]);
}

pub fn doorbell() {
    let (page, vector) = (map::SCRATCH, apic::VECTOR.into());
    let register = |page, vector| call(REGISTER_PAGE, [page, vector, 0, 0]);
    apic::enable();
    check("a ring with no page", call(RING, [0; 4]), INVALID);
    check("registering a page that is not RAM", register(map::RAM[0].end, vector), INVALID);
    check("registering an unaligned page", register(page + 8, vector), INVALID);
    check("registering an exception's vector", register(page, 2), INVALID);
    check("registering a page", register(page, vector), 0);
    for question in 1..=3 {
        ops::store(page, question);
        check("a ring", call(RING, [0; 4]), 0);
        // This loop causes no exit, so the host must run the doorbell's handler unprompted.
        wait_for("an answer in the page", || ops::load(page + 4) == !question);
        ops::take_interrupts();
        check("the interrupts for completion", apic::taken(), question);
    }
}
