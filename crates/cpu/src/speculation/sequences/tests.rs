//! Runs the sequences in user mode, with a stand-in for the two privileged instructions.

use core::arch::asm;

use crate::speculation::Mitigations as M;

/// Words of stack that are painted before a run.
const DEPTH: usize = 32;
const PAINT: u64 = 0x5a5a_5a5a_5a5a_5a5a;

#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq)]
struct Frame {
    /// RAX, RCX, RDX, RSI and R8 to R15. No sequence names RBX, RBP or RDI.
    registers: [u64; 12],
    guest_spec_ctrl: u64,
    hardware_spec_ctrl: u64,
    msr_number: u64,
    calls: u64,
    jumps: u64,
    divisions: u64,
    verws: u64,
    stack_drift: u64,
    /// What lay below RSP afterwards, deepest first.
    stack: [u64; DEPTH],
}

/// Assembler macros shadow instructions of the same name. These count `call`, `jmp`, `div` and
/// `verw` (keeping the flags) and then run the real one, and put the frame in SPEC_CTRL's place.
macro_rules! run {
    ($mitigations:expr, $sequence:expr) => {{
        let mut frame = Frame::START;
        // SAFETY: the block writes the frame, the stack below RSP and the declared registers.
        unsafe {
            asm!(
                ".macro count at; pushfq; inc qword ptr [rdi + \\at]; popfq; .endm",
                ".macro call to; count 120; CALL \\to; .endm",
                ".macro jmp to; count 128; JMP \\to; .endm",
                ".macro div a:vararg; count 136; DIV dword ptr [rsp]; .endm",
                ".macro verw a:vararg; count 144; VERW word ptr [rsp]; .endm",
                ".macro rdmsr; mov [rdi + 112], rcx",
                "mov eax, [rdi + 104]; mov edx, [rdi + 108]; .endm",
                ".macro wrmsr; mov [rdi + 112], rcx",
                "mov [rdi + 104], eax; mov [rdi + 108], edx; .endm",
                "push qword ptr [rdi + 96]",
                "push rax",
                "mov [rdi + 152], rsp",
                "mov rcx, -{depth}",
                "2: mov [rsp + rcx * 8], rdx; inc rcx; jnz 2b",
                ".set .Lat, 0",
                ".irp r, rax,rcx,rdx,rsi,r8,r9,r10,r11,r12,r13,r14,r15",
                "mov \\r, [rdi + .Lat]; .set .Lat, .Lat + 8",
                ".endr",
                $sequence,
                ".set .Lat, 0",
                ".irp r, rax,rcx,rdx,rsi,r8,r9,r10,r11,r12,r13,r14,r15",
                "mov [rdi + .Lat], \\r; .set .Lat, .Lat + 8",
                ".endr",
                "sub [rdi + 152], rsp",
                "mov rcx, -{depth}",
                "2: mov rax, [rsp + rcx * 8]; mov [rdi + 160 + {depth} * 8 + rcx * 8], rax",
                "inc rcx; jnz 2b",
                "pop rax",
                "pop qword ptr [rdi + 96]",
                ".irp name, count,call,jmp,div,verw,rdmsr,wrmsr", ".purgem \\name", ".endr",
                depth = const DEPTH,
                inout("rdi") &raw mut frame => _,
                inout("rax") u64::from($mitigations.bits()) => _,
                inout("rdx") PAINT => _,
                out("r12") _, out("r13") _, out("r14") _, out("r15") _,
                clobber_abi("sysv64"),
            );
        }
        frame
    }};
}

impl Frame {
    const START: Self = Self {
        registers: [!1, !2, !3, !4, !5, !6, !7, !8, !9, !10, !11, !12],
        guest_spec_ctrl: 2,
        hardware_spec_ctrl: 4,
        msr_number: 0,
        calls: 0,
        jumps: 0,
        divisions: 0,
        verws: 0,
        stack_drift: 0,
        stack: [PAINT; DEPTH],
    };

    fn stack_used(&self) -> usize {
        8 * self.stack.iter().skip_while(|&&word| word == PAINT).count()
    }
}

// The operands are relative to RSP, which is the hardest case: the sequences move it.
fn exit(mitigations: M) -> Frame {
    run!(mitigations, after_exit!("dword ptr [rsp]", "qword ptr [rsp + 8]"))
}

fn entry(mitigations: M) -> Frame {
    run!(mitigations, before_entry!("dword ptr [rsp]", "qword ptr [rsp + 8]"))
}

const IN_ASSEMBLY: u32 = 0x7f;

#[test]
fn every_combination_keeps_the_registers_and_the_stack() {
    for mitigations in (0..=IN_ASSEMBLY).map(M::from_bits_retain) {
        for (frame, limit) in [(exit(mitigations), 128), (entry(mitigations), 32)] {
            assert_eq!((frame.registers, frame.stack_drift), (Frame::START.registers, 0));
            // Counting takes one word more.
            assert!(frame.stack_used() <= limit + 8, "{mitigations}: {}", frame.stack_used());
        }
    }
}

#[test]
fn other_mitigations_run_nothing() {
    let others = M::from_bits_truncate(!IN_ASSEMBLY);
    assert_eq!([exit(others), entry(others)], [Frame::START; 2]);
}

#[test]
fn each_mitigation_makes_its_calls_and_jumps() {
    for (mitigation, calls, jumps) in [
        (M::REFILL_RETURNS, 32, 0),
        (M::REFILL_ONE_RETURN, 1, 0),
        (M::CLEAR_HISTORY, 1 + 5, 1 + 5 * 5),
        (M::CLEAR_LONG_HISTORY, 1 + 12, 1 + 12 * 7),
        (M::REFILL_ONE_RETURN | M::CLEAR_HISTORY, 2 + 5, 1 + 5 * 5),
    ] {
        let frame = exit(mitigation);
        assert_eq!((frame.calls, frame.jumps), (calls, jumps), "{mitigation}");
    }
}

#[test]
fn buffers_are_cleared_before_entry() {
    let cleared = |mitigations| (entry(mitigations).divisions, entry(mitigations).verws);
    assert_eq!(cleared(M::CLEAR_DIVIDER), (1, 0));
    assert_eq!(cleared(M::VERW), (0, 1));
    assert_eq!(cleared(M::all()), (1, 1));
}

#[test]
fn legacy_ibrs_swaps_spec_ctrl() {
    let values = |frame: Frame| (frame.msr_number, frame.guest_spec_ctrl, frame.hardware_spec_ctrl);
    assert_eq!(values(exit(M::LEGACY_IBRS)), (0x48, 4, 1));
    assert_eq!(values(entry(M::LEGACY_IBRS)), (0x48, 2, 2));
}

#[test]
fn the_short_forms_run_as_they_are_on_a_register_that_they_borrow() {
    let mitigations = (M::all() - M::LEGACY_IBRS).bits();
    let after: u32;
    // SAFETY: they change only flags and the stack below RSP.
    unsafe { asm!(before_entry!("ecx"), after_exit!("ecx"), inout("ecx") mitigations => after) };
    assert_eq!(after, mitigations);
}
