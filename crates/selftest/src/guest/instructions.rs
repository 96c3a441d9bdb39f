//! Instructions that exit.

use hardtack_cpu::spec::{PAT_RESET, cr4, efer, vector, xcr0};
use hardtack_cpu::{cpuid, msr};

use super::ops::{self, get, set, try_rdmsr, try_set, try_wrmsr, try_xsetbv};
use super::spec::{self, ABSENT_MSR, ABSENT_PORT, PCI_ADDRESS, uart};
use super::traps::{Fault, GP, UD, in_ring_3};
use super::{check, skip};
use crate::map;

const PATTERN: u64 = 0x1122_3344_5566_7788;

pub fn cpuid() {
    let (mut rax, mut rcx) = (!0 << 32 | u64::from(spec::HYPERVISOR_LEAF), !0u64 << 32);
    let (rbx, rdx): (u64, u64);
    // Prefixes make it longer, and mean nothing.
    run!(
        "xchg rbx, rsi", "data16", "rex64", "cpuid", "xchg rbx, rsi",
        inout("rax") rax, inout("rsi") u64::MAX => rbx, inout("rcx") rcx, inout("rdx") u64::MAX => rdx,
    );
    check("the hypervisor's signature", rbx, spec::HYPERVISOR_SIGNATURE.into());
    check("the results' high halves", (rax | rcx | rdx) >> 32, 0);
    check("the hypervisor bit", cpuid::HYPERVISOR.here(), true);
    check("the VMX and SVM bits", [cpuid::VMX.here(), cpuid::SVM.here()], [false; 2]);
}

pub fn port_io() {
    macro_rules! input {
        ($instruction:literal, $port:expr) => {{
            let mut rax = PATTERN;
            run!($instruction, inout("rax") rax, in("dx") $port);
            rax
        }};
    }
    ops::outb(uart::SCRATCH, 0xa5);
    check("a byte", input!("in al, dx", uart::SCRATCH), PATTERN & !0xff | 0xa5);
    check("a word from no device", input!("in ax, dx", ABSENT_PORT), PATTERN | 0xffff);
    run!("out dx, eax", in("dx") PCI_ADDRESS, in("rax") 0x7777_7777_8000_1234u64);
    check("a dword", input!("in eax, dx", PCI_ADDRESS), 0x8000_1234);
    check("a port in the instruction", input!("in al, 0xee", 0u16), PATTERN | 0xff);
    let fault = in_ring_3(|| attempt!("out dx, al", in("dx") uart::SCRATCH, in("al") 0u8));
    check("a write from ring 3", (fault, ops::inb(uart::SCRATCH)), (GP, 0xa5));
}

pub fn string_io() {
    /// Gives the fault, how far the pointer moved and the count that is left.
    macro_rules! transfer {
        ($instruction:literal, $register:tt, $port:expr, $start:expr, $count:literal) => {{
            let (start, end, left): (u64, u64, u64);
            start = $start;
            let fault = attempt!(
                $instruction,
                in("dx") $port, inout($register) start => end, inout("rcx") $count as u64 => left
            );
            (fault, end.wrapping_sub(start).cast_signed(), left)
        }};
    }
    let (buffer, port) = (map::SCRATCH, uart::SCRATCH);
    ops::store(buffer, 0x0403_0201);
    check("rep outsb", transfer!("rep outsb", "rsi", port, buffer, 3), (None, 3, 0));
    check("its last byte", ops::inb(port), 3);
    check("a count of zero", transfer!("rep outsb", "rsi", port, buffer, 0), (None, 0, 0));
    let backwards = transfer!("std; rep insb; cld", "rdi", port, buffer + 1, 2);
    check("rep insb backwards", (backwards, ops::load(buffer)), ((None, -2, 0), 0x0403_0303));
    ops::store(buffer, 0x8000_1234);
    check("outsd", transfer!("outsd", "rsi", PCI_ADDRESS, buffer, 9), (None, 4, 9));
    check("insd", transfer!("insd", "rdi", PCI_ADDRESS, buffer + 4, 9), (None, 4, 9));
    check("its dword", ops::load(buffer + 4), 0x8000_1234);

    let unmapped = ops::window(buffer) + hardtack_types::PAGE_SIZE;
    let fault = Some(Fault(vector::PF, spec::FAULT_ON_WRITE));
    check(
        "rep insb off a page",
        transfer!("rep insb", "rdi", port, unmapped - 2, 5),
        (fault, 2, 3),
    );
    check("CR2", get!("cr2"), unmapped);
}

pub fn msr_policy() {
    for number in spec::HOST_MSRS.into_iter().chain([ABSENT_MSR, msr::X2APIC_FIRST + 8]) {
        check(format_args!("reading MSR {number:#x}"), try_rdmsr(number).err(), GP);
        check(format_args!("writing MSR {number:#x}"), try_wrmsr(number, 0), GP);
    }
    let long = efer::LME | efer::LMA;
    check("EFER", ops::rdmsr(msr::EFER), long);
    check("setting EFER.SVME", try_wrmsr(msr::EFER, long | efer::SVME), GP);
    check("clearing EFER.LME", try_wrmsr(msr::EFER, efer::LMA), GP);
    check("the PAT", ops::rdmsr(msr::PAT), PAT_RESET);
    check("a reserved type in the PAT", try_wrmsr(msr::PAT, PAT_RESET & !0xff | 2), GP);
    check("writing a read-only MSR", try_wrmsr(msr::MTRR_CAP, 0), GP);
    check("reading from ring 3", in_ring_3(|| try_rdmsr(msr::EFER)).err(), GP);
    for (number, value) in [
        (msr::EFER, long | efer::NXE | efer::SCE),
        (msr::PAT, PAT_RESET | 1 << 56),
        (msr::LSTAR, 0xffff_8000_1234_5678),
    ] {
        ops::wrmsr(number, value);
        ops::exit();
        check(format_args!("MSR {number:#x}"), ops::rdmsr(number), value);
    }
}

pub fn cr4() {
    let legal = cr4::PAE | cr4::MCE | cr4::PGE | cr4::TSD | cr4::OSFXSR;
    set!("cr4", legal);
    check("CR4", get!("cr4"), legal);
    let fault = in_ring_3(|| attempt!("rdtsc", out("eax") _, out("edx") _));
    check("rdtsc in ring 3 under CR4.TSD", fault, GP);
    for value in [cr4::VMXE, cr4::LA57, cr4::PAE, 1 << 15, 1 << 63].map(|bit| legal ^ bit) {
        check(format_args!("writing {value:#x} to CR4"), try_set!("cr4", value), GP);
        check("CR4 after a refused write", get!("cr4"), legal);
    }
}

/// The host keeps bits of its own set in the real register.
pub fn cr4_shadow() {
    for value in [cr4::PAE, cr4::PAE | cr4::MCE, cr4::PAE] {
        set!("cr4", value);
        check("CR4", get!("cr4"), value);
    }
}

pub fn xsetbv() {
    if !cpuid::XSAVE.here() {
        skip("there is no XSAVE");
    }
    let both = xcr0::X87 | xcr0::SSE;
    check("xsetbv without CR4.OSXSAVE", try_xsetbv(0, both), UD);
    set!("cr4", cr4::PAE | cr4::OSXSAVE);
    check("CPUID's copy of CR4.OSXSAVE", cpuid::OSXSAVE.here(), true);
    check("XCR0 at power-on", ops::xgetbv(), xcr0::X87);
    check("xsetbv", try_xsetbv(0, both), None);
    for (register, value) in [(0, 0), (0, xcr0::X87 | xcr0::AVX), (0, both | 1 << 62), (1, both)] {
        check(format_args!("writing {value:#x} to XCR{register}"), try_xsetbv(register, value), GP);
    }
    check("xsetbv in ring 3", in_ring_3(|| try_xsetbv(0, xcr0::X87)), GP);
    check("XCR0", ops::xgetbv(), both);
}

/// Checks that each instruction raises `$fault`.
macro_rules! each {
    ($fault:expr; $($instruction:literal),+) => {$(
        let fault = attempt!(
            $instruction, inout("rax") map::SCRATCH => _, inout("rcx") 0 => _, inout("rdx") 0 => _
        );
        check($instruction, fault, $fault);
    )+};
}

/// Instructions that would affect the host either fault or do nothing.
pub fn host_instructions() {
    each!(UD; "vmrun rax", "vmload rax", "vmsave rax", "clgi", "stgi", "skinit eax");
    each!(UD; "invlpga rax, ecx", "vmxoff", "vmlaunch", "vmresume", "vmfunc");
    each!(UD; "vmread rdx, rcx", "vmwrite rcx, rdx", "invept rcx, [rax]", "invvpid rcx, [rax]");
    each!(UD; "monitor", "mwait", "rsm", "ud2");
    each!(GP; "rdpmc");
    each!(None; "wbinvd", "invd");
}

pub fn vmcs_instructions() {
    each!(UD; "vmxon [rax]", "vmptrld [rax]", "vmptrst [rax]", "vmclear [rax]");
}

/// The host checks that this exits.
pub fn pause_loop() {
    run!("2: pause", "dec {:e}", "jnz 2b", inout(reg) 100_000 => _);
}

/// The host checks that this exits.
pub fn bus_lock() {
    let across_lines = map::SCRATCH + 62;
    run!("lock inc dword ptr [{}]", in(reg) across_lines);
    check("the locked sum", ops::load(across_lines), 1);
}
