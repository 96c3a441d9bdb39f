//! Each kind of instruction that the host emulates on device memory. Each runs on RAM too, so
//! that the CPU itself says what it should do.

use core::sync::atomic::AtomicU8;

use hardtack_cpu::msr;
use hardtack_cpu::spec::{cr4, vector};
use hardtack_types::{PAGE_SIZE, Width, low32};

use super::check;
use super::ops::{self, get, set};
use super::spec::device::{BYTE, DWORD, QWORD, WORD};
use super::spec::selector;
use super::traps::{Fault, in_ring_3};
use crate::map;

#[repr(align(4096))]
pub struct Page(#[expect(dead_code, reason = "only its address is used")] AtomicU8);

/// The host maps the device's BAR here as well, within reach of RIP.
pub static NEAR_BAR: Page = Page(AtomicU8::new(0));

const DIVIDE_ERROR: u8 = 0;

/// Negative at every width.
const HELD: u64 = 0x8192_a3b4_c5d6_e7f8;

/// Runs `instruction` on a register of `width` and on RAM, and compares all that it can change.
fn compare(text: &str, width: Width, instruction: fn(u64) -> [u64; 3]) {
    let outcome = |at: u64| {
        let mut left = 0u64;
        macro_rules! around {
            ($store:literal, $load:literal) => {{
                run!($store, in("rdi") at, in("rax") HELD);
                let registers = instruction(at);
                run!($load, in("rdi") at, inout("rax") left);
                registers
            }};
        }
        let registers = match width {
            Width::Byte => around!("mov [rdi], al", "mov al, [rdi]"),
            Width::Word => around!("mov [rdi], ax", "mov ax, [rdi]"),
            Width::Dword => around!("mov [rdi], eax", "mov eax, [rdi]"),
            Width::Qword => around!("mov [rdi], rax", "mov rax, [rdi]"),
        };
        (registers, left)
    };
    let register = match width {
        Width::Byte => BYTE,
        Width::Word => WORD,
        Width::Dword => DWORD,
        Width::Qword => QWORD,
    };
    check(
        format_args!("`{text}`, as RAX, RSI, R9 and memory"),
        outcome(register),
        outcome(map::SCRATCH),
    );
    // The widest register is the selected queue's.
    run!("mov word ptr [{}], 0", in(reg) WORD);
}

macro_rules! compare {
    ($width:ident: $($instruction:expr),+) => {$(
        compare($instruction, Width::$width, |at| {
            let mut r = [0x0102_0304_0506_0708, 0x1112_1314_1516_1718, 0x2122_2324_2526_2728];
            run!($instruction, in("rdi") at, inout("rax") r[0], inout("rsi") r[1], inout("r9") r[2]);
            r
        });
    )+};
}

/// Like `compare!`, with the flags of `mask` in R9. CF is set at the start.
macro_rules! compare_flags {
    ($width:ident, $mask:literal: $($instruction:literal),+) => {
        compare!($width: $(concat!("cmp rsi, r9; ", $instruction, "; pushfq; pop r9; and r9d, ", $mask)),+)
    };
}

pub fn loads() {
    compare!(Byte: "mov al, [rdi]", "mov ah, [rdi]", "mov sil, [rdi]", "mov r9b, [rdi]");
    compare!(Word: "mov si, [rdi]");
    compare!(Dword: "mov r9d, [rdi]", "movsxd rsi, dword ptr [rdi]");
    compare!(Qword: "mov r9, [rdi]");
    compare!(Byte: "movzx si, byte ptr [rdi]", "movzx esi, byte ptr [rdi]", "movzx r9, byte ptr [rdi]");
    compare!(Byte: "movsx si, byte ptr [rdi]", "movsx esi, byte ptr [rdi]", "movsx r9, byte ptr [rdi]");
    compare!(Word: "movzx esi, word ptr [rdi]", "movzx r9, word ptr [rdi]");
    compare!(Word: "movsx esi, word ptr [rdi]", "movsx r9, word ptr [rdi]");
}

pub fn stores() {
    compare!(Byte: "mov [rdi], al", "mov [rdi], ah", "mov [rdi], sil", "mov byte ptr [rdi], -2");
    compare!(Word: "mov [rdi], si", "mov word ptr [rdi], -2");
    compare!(Dword: "mov [rdi], r9d", "mov dword ptr [rdi], -2");
    compare!(Qword: "mov [rdi], r9", "mov qword ptr [rdi], -2");
    compare!(Byte: "xchg [rdi], ah");
    compare!(Word: "xchg [rdi], si");
    compare!(Dword: "xchg [rdi], esi", "lock xchg [rdi], r9d");
    compare!(Qword: "xchg [rdi], r9");
}

pub fn arithmetic() {
    compare_flags!(Byte, 0x8d5: "cmp byte ptr [rdi], 0x78", "inc byte ptr [rdi]", "xadd [rdi], ah");
    compare_flags!(Word, 0x8d5: "sbb si, [rdi]", "neg word ptr [rdi]");
    compare_flags!(Dword, 0x8d5: "adc [rdi], esi", "lock cmpxchg [rdi], esi");
    compare_flags!(Qword, 0x8d5: "lock add [rdi], rax");
    compare_flags!(Dword, 0x8c5: "test [rdi], esi", "or dword ptr [rdi], 3", "shl dword ptr [rdi], 1");
    compare_flags!(Dword, 1: "btr dword ptr [rdi], 3", "imul esi, [rdi]", "cmovb esi, [rdi]");
    compare!(Byte: "div byte ptr [rdi]");
    compare!(Qword: "push qword ptr [rdi]; pop rsi", "push rsi; pop qword ptr [rdi]");

    ops::store(DWORD, 0);
    let fault = attempt!("div dword ptr [rdi]", in("rdi") DWORD, out("rax") _, out("rdx") _);
    check("a division by zero", fault, Some(Fault(DIVIDE_ERROR, 0)));
    let mut words = [0u32; 2];
    ops::store(DWORD, 7);
    run!(
        "std; rep movsd; cld",
        inout("rsi") DWORD => _, inout("rdi") &raw mut words[1] => _, inout("rcx") 1 => _,
    );
    check("a string move", words, [0, 7]);
}

/// The registers that are not the general ones, which each extension keeps in its own way.
pub fn registers() {
    set!("cr4", get!("cr4") | cr4::OSFXSR);
    compare!(Qword: "movq xmm9, [rdi]; movq rsi, xmm9", "movq xmm2, rsi; movq [rdi], xmm2");
    compare!(Qword: "fld1; movq mm3, [rdi]; movq rsi, mm3; emms");

    let load = |selector: u64| {
        run!("mov [rdi], ax", in("rdi") WORD, in("rax") selector);
        let fault = attempt!("mov fs, word ptr [rdi]", in("rdi") WORD);
        let held: u64;
        run!("mov {}, fs", out(reg) held);
        (fault, held, ops::rdmsr(msr::FS_BASE))
    };
    ops::wrmsr(msr::FS_BASE, 1);
    check("a load of FS", load(selector::USER_DATA), (None, selector::USER_DATA, 0));
    let fault = Some(Fault(vector::GP, low32(selector::FIRST_TSS)));
    check("one with a TSS", load(selector::FIRST_TSS), (fault, selector::USER_DATA, 0));
    for stack in [0, selector::DATA] {
        let held: u64;
        run!("mov [rdi], ax", in("rdi") WORD, in("rax") stack);
        run!("mov ss, word ptr [rdi]", "mov {}, ss", out(reg) held, in("rdi") WORD);
        check("a load of SS", held, stack);
    }
    run!("mov word ptr [rdi], 0", in("rdi") WORD);
}

pub fn addresses() {
    let mut value = 0x8765_4321;
    macro_rules! reach {
        ($address:literal $(, $($operands:tt)*)?) => {
            let loaded: u32;
            value += 1;
            run!(concat!("mov dword ptr ", $address, ", eax"), $($($operands)*,)? in("eax") value);
            check(concat!("a store to ", $address), ops::load(DWORD), value);
            run!(concat!("mov eax, dword ptr ", $address), $($($operands)*,)? out("eax") loaded);
            check(concat!("a load from ", $address), loaded, value);
        };
    }
    reach!("[r12]", in("r12") DWORD);
    reach!("[r13 - 8]", in("r13") DWORD + 8);
    reach!("[rdi + 0x12345]", in("rdi") DWORD - 0x12345);
    reach!("[rdi + 8 * r9 + 4]", in("rdi") DWORD - 20, in("r9") 2u64);
    reach!("[4 * rdi + 16]", in("rdi") DWORD / 4 - 4);
    reach!("[edi]", in("rdi") DWORD | 0xbad << 32);
    reach!("[{}]", const DWORD);
    reach!("[rip + {} + {}]", sym NEAR_BAR, const DWORD % PAGE_SIZE);
    ops::wrmsr(msr::FS_BASE, DWORD - 1);
    ops::wrmsr(msr::GS_BASE, DWORD + 1);
    reach!("fs:[rdi]", in("rdi") 1u64);
    reach!("gs:[rdi]", in("rdi") u64::MAX);

    let (absolute, across): (u32, u32);
    run!("movabs [{0}], eax", "not eax", "movabs eax, [{0}]", const DWORD, inout("eax") 7 => absolute);
    check("movabs", [absolute, ops::load(DWORD)], [7; 2]);
    run!(
        "jmp 2f", ".balign 4096", ".skip 4095", "2: mov eax, [rdi + 8]",
        in("rdi") DWORD - 8, out("eax") across,
    );
    check("an instruction that lies in two pages", across, 7);
}

/// An exchange needs write permission, even if its exit is reported as a read.
pub fn rights() {
    let at = map::READ_ONLY_BAR + DWORD % PAGE_SIZE;
    ops::store(DWORD, 1);
    let (loaded, fault) = in_ring_3(|| {
        (ops::load(at), attempt!("xchg [rdi], esi", in("rdi") at, inout("esi") 2 => _))
    });
    check("a load from a read-only page", loaded, 1);
    check(
        "an exchange there, as a fault and the value",
        (fault.is_some(), ops::load(DWORD)),
        (true, 1),
    );
}
