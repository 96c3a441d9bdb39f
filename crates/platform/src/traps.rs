//! The host's IDT, and what it does about exceptions, NMIs and machine checks.
//!
//! No gate has an IST and there is no TSS. A resident guest's TR stays loaded, and the CPU would
//! read the stack's address through it. Nothing needs one either, as the host never leaves ring 0
//! and its code has no red zone.

use core::arch::asm;
use core::fmt;
use core::panic::PanicInfo;
use core::sync::atomic::{AtomicU64, Ordering};

use hardtack_cpu::msr;
use hardtack_cpu::spec::{gpr, rflags, vector};
use hardtack_types::low8;
use x86::dtables::{DescriptorTablePointer, lgdt, lidt};

use crate::apic::{self, LocalApic};
use crate::fatal::{self, fatal};
use crate::gdt::{CODE64, DATA, GDT};
use crate::image::{self, symbol};
use crate::interrupts::{self, IO_BELL};
use crate::power::{Power, PowerAction};
use crate::{guest_vectors, mce, nmi_kick, wait};

const STUB_SIZE: u64 = 16;
const INTERRUPT_GATE: u64 = 0x8e << 40;
const EXCEPTIONS: [&str; 22] = [
    "#DE", "#DB", "NMI", "#BP", "#OF", "#BR", "#UD", "#NM", "#DF", "9", "#TS", "#NP", "#SS", "#GP",
    "#PF", "15", "#MF", "#AC", "#MC", "#XM", "#VE", "#CP",
];

/// An APIC takes requests for every higher vector, also for those of exceptions. So this one is the
/// spurious vector while it is drained: Bochs ignores the EOI of a request that has that vector.
pub(crate) const UNREQUESTED_VECTOR: u8 = 15;

type Idt<const GATES: usize> = [[AtomicU64; 2]; GATES];

static IDT: Idt<256> = [const { [const { AtomicU64::new(0) }; 2] }; _];
/// For [`swallow_interrupt`].
static DRAIN_IDT: Idt<{ if cfg!(feature = "direct-interrupts") { 256 } else { 0 } }> =
    [const { [const { AtomicU64::new(0) }; 2] }; _];

#[cfg(target_os = "none")]
core::arch::global_asm!(
    include_str!("traps.s"),
    STUBS = const apic::LAST_TRAP + 1,
    EOI = const apic::EOI,
    TIMER_INTERRUPTS = const core::mem::offset_of!(crate::gdt::CpuLocal, timer_interrupts),
    trap = sym trap,
    xapic = sym apic::XAPIC,
);

fn fill(idt: &[[AtomicU64; 2]], is_for_draining: bool) {
    for (vector, [low, high]) in (0..=u8::MAX).zip(idt) {
        let stub = symbol!(hardtack_traps).wrapping_add(u64::from(vector).wrapping_mul(STUB_SIZE));
        let handler = match vector {
            UNREQUESTED_VECTOR.. if is_for_draining => symbol!(hardtack_swallow),
            ..=apic::LAST_TRAP => stub,
            apic::TIMER_VECTOR => symbol!(hardtack_timer),
            _ => symbol!(hardtack_wake),
        };
        let offset = handler & 0xffff | (handler & 0xffff_0000) << 32;
        low.store(offset | u64::from(CODE64) << 16 | INTERRUPT_GATE, Ordering::Relaxed);
        high.store(handler >> 32, Ordering::Relaxed);
    }
}

/// Takes one of a guest's pending interrupts, if there is one, and leaves it in service. The guest
/// chose the vector, so even that of #MC or #AC does nothing meanwhile.
pub(crate) fn swallow_interrupt() {
    let (drain, own) = (DescriptorTablePointer::new(&DRAIN_IDT), DescriptorTablePointer::new(&IDT));
    // SAFETY: only a host with direct interrupts comes here, so `install` has filled both tables. They
    // differ in gates that lead to a handler which changes nothing but IF.
    unsafe {
        asm!("lidt [{}]", "sti", "nop", "cli", "lidt [{}]", in(reg) &drain, in(reg) &own);
    }
}

/// Gives this CPU the host's GDT and IDT.
pub(crate) fn install() {
    fill(&IDT, false);
    fill(&DRAIN_IDT, true);
    // SAFETY: both tables are statics, which every address space maps, and the segments are flat.
    unsafe {
        lgdt(&DescriptorTablePointer::new(&GDT));
        lidt(&DescriptorTablePointer::new(&IDT));
        asm!(
            "push {CODE64}", "lea {0}, [rip + 2f]", "push {0}", "retfq",
            "2: mov {0:e}, {DATA}", "mov ss, {0:e}", "mov ds, {0:e}", "mov es, {0:e}",
            out(reg) _,
            CODE64 = const CODE64,
            DATA = const DATA,
        );
    }
}

#[repr(C)]
struct Frame {
    registers: [u64; 16],
    vector: u64,
    code: u64,
    rip: u64,
    cs: u64,
    rflags: u64,
    rsp: u64,
}

#[cfg_attr(not(target_os = "none"), expect(dead_code, reason = "the stubs call it"))]
extern "sysv64" fn trap(frame: &mut Frame) {
    let cpu = || LocalApic::current().id().0;
    match (low8(frame.vector), msr::recovery(frame.rip)) {
        (apic::IO_VECTOR, _) => {
            let _already_here = IO_BELL.ring();
            LocalApic::current().send_eoi();
        }
        (vector @ apic::FIRST_DEVICE_VECTOR..=apic::LAST_DEVICE_VECTOR, _) => {
            interrupts::arrived(vector);
            LocalApic::current().send_eoi();
        }
        (vector, _) if cfg!(feature = "passthrough") && apic::GUEST_VECTORS.contains(&vector) => {
            guest_vectors::arrived(vector);
            LocalApic::current().send_eoi();
        }
        (vector::GP, Some(resume)) => frame.rip = resume,
        (vector::NMI, _) if let Some(action) = PowerAction::claim_for_boot_cpu() => {
            fatal::disable_virtualization();
            Power::current().perform(action)
        }
        (vector::NMI, _) if fatal::has_failed() => {
            // It halts after the IRET, so that it can take another NMI.
            if fatal::prepare_to_halt(frame.rip) {
                frame.rip = wait::halt as *const () as u64;
                frame.rflags &= !rflags::IF;
            }
        }
        (vector::NMI, _) if nmi_kick::answer_kick(&mut frame.rip) => {}
        (vector::NMI, _) => interrupts::nmi_arrived(),
        (vector::MC, _) => mce::machine_check(),
        (vector::UD, _) if frame.rip == fatal::vmxoff as *const () as u64 => {
            frame.rip = frame.rip.wrapping_add(fatal::VMXOFF_LEN);
        }
        (vector::UD, _) if frame.rip == panicked as *const () as u64 => {
            let info = hardtack_types::to_usize(frame.registers[gpr::RDI]);
            // SAFETY: that function's argument is a live reference, in RDI.
            let info: &PanicInfo = unsafe { &*core::ptr::with_exposed_provenance(info) };
            let place =
                fmt::from_fn(|f| info.location().map_or(Ok(()), |at| write!(f, " at {at}")));
            let (cpu, message) = (cpu(), info.message());
            fatal(format_args!("panic on APIC ID {cpu}{place}: {message}; {frame}"))
        }
        (vector, _) => {
            let name = EXCEPTIONS.get(usize::from(vector)).unwrap_or(&"reserved");
            let (cpu, code) = (cpu(), frame.code);
            fatal(format_args!("exception {name}({code:#x}) on APIC ID {cpu}; {frame}"))
        }
    }
}

impl fmt::Display for Frame {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // SAFETY: reading them has no effect.
        let (cr2, cr3) = unsafe { (x86::controlregs::cr2(), x86::controlregs::cr3()) };
        let (Self { rip, rflags, .. }, image) = (self, image::host_range().start);
        writeln!(f, "this is a bug in the host: report it with these lines")?;
        write!(f, "rip {rip:x} (loaded at {image:x}) rflags {rflags:x} cr2 {cr2:x} cr3 {cr3:x}")?;
        let mut registers = self.registers;
        registers[gpr::RSP] = self.rsp;
        hardtack_cpu::write_registers(f, &registers)
    }
}

/// The panic handler's work. It goes by way of an exception, for the sake of the registers.
#[unsafe(naked)]
pub extern "sysv64" fn panicked(info: &PanicInfo) -> ! {
    core::arch::naked_asm!("ud2")
}
