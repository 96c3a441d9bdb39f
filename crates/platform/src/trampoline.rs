//! The way into long mode from low memory: for CPUs that start, and for a boot CPU that has to
//! leave 5-level paging.

use core::arch::asm;
use core::mem::offset_of;

use hardtack_mmu::{AddressSpace, Frames};
use hardtack_types::{PAGE_SIZE, low8, low16, low32};
use zerocopy::{Immutable, IntoBytes};

use crate::gdt::{self, CODE32, CODE64};
use crate::image::{self, symbol};
use crate::traps;

const PARAMETERS: usize = 0x800;

/// What the code reads, at [`PARAMETERS`] in its page.
#[derive(IntoBytes, Immutable)]
#[repr(C, packed)]
struct Parameters {
    gdt: [u64; 4],
    root: u64,
    stack: u64,
    argument: u64,
    entry: u64,
    gdt_limit: u16,
    gdt_base: u64,
    to_32: u32,
    code32: u16,
    to_64: u32,
    code64: u16,
}

#[cfg(target_os = "none")]
core::arch::global_asm!(
    include_str!("trampoline.s"),
    DATA = const gdt::DATA,
    GDTR = const PARAMETERS + offset_of!(Parameters, gdt_limit),
    TO_32 = const PARAMETERS + offset_of!(Parameters, to_32),
    TO_64 = const PARAMETERS + offset_of!(Parameters, to_64),
    ROOT = const PARAMETERS + offset_of!(Parameters, root),
    STACK = const PARAMETERS + offset_of!(Parameters, stack),
    ARGUMENT = const PARAMETERS + offset_of!(Parameters, argument),
    ENTRY = const PARAMETERS + offset_of!(Parameters, entry),
    options(att_syntax),
);

/// Two pages below 1 MiB, with code that enters long mode in the boot map.
pub struct Trampoline {
    base: u64,
    root: u64,
    bytes: &'static mut [u8],
}

impl Trampoline {
    /// A page for its code and data, and one for its PML4.
    pub const BYTES: u64 = 2 * PAGE_SIZE;

    /// Sets the trampoline up in `frames`, which lie below 1 MiB, to lead into `boot_map`.
    pub fn new(frames: Frames, boot_map: &AddressSpace) -> Self {
        let (base, root) = (frames.extent().start().0, boot_map.root().0);
        let mut this = Self { base, root, bytes: frames.into_bytes() };
        let code = symbol!(hardtack_trampoline)..symbol!(hardtack_trampoline_end);
        // SAFETY: the code is constant, and nothing writes the boot map's root meanwhile.
        let (code, root) = unsafe {
            (image::constant(code), image::constant(root..root.saturating_add(PAGE_SIZE)))
        };
        this.put(0, code);
        // The real root may lie above 4 GiB, where 32-bit code cannot name it.
        this.put(hardtack_types::to_usize(PAGE_SIZE), root);
        this
    }

    /// The vector of a start-up IPI that leads here.
    pub fn page(&self) -> u8 {
        low8(self.base / PAGE_SIZE)
    }

    /// Makes the next CPU that enters the trampoline call `entry(argument)` on `stack`.
    pub fn set_entry(&mut self, entry: u64, argument: u64, stack: u64) {
        let copy_of = |label: u64| {
            low32(self.base.wrapping_add(label.wrapping_sub(symbol!(hardtack_trampoline))))
        };
        let parameters = Parameters {
            gdt: gdt::GDT,
            root: self.root,
            stack,
            argument,
            entry,
            gdt_limit: low16(size_of_val(&gdt::GDT) as u64).wrapping_sub(1),
            gdt_base: self.base | PARAMETERS as u64,
            to_32: copy_of(symbol!(hardtack_trampoline_32)),
            code32: CODE32,
            to_64: copy_of(symbol!(hardtack_trampoline_64)),
            code64: CODE64,
        };
        self.put(PARAMETERS, parameters.as_bytes());
    }

    /// Takes this CPU out of long mode and back in, with four levels of paging. The depth of the
    /// nested tables follows the host's.
    pub fn leave_five_level_paging(&mut self) {
        self.set_entry(0, 0, 0);
        // SAFETY: the trampoline is mapped one to one before and after, and returns to the label
        // with the stack as it was. Every register that it may clobber is saved or declared.
        unsafe {
            asm!(
                "push rbx", "push rbp",
                "mov rbx, rdi",
                "lea rax, [rip + 2f]",
                "mov [rbx + {ENTRY}], rax",
                "mov [rbx + {STACK}], rsp",
                "lgdt [rbx + {GDTR}]",
                "mov eax, [rbx + {TO_32}]",
                "push {CODE32}", "push rax", "retfq",
                "2: pop rax", "pop rbp", "pop rbx",
                ENTRY = const PARAMETERS + offset_of!(Parameters, entry),
                STACK = const PARAMETERS + offset_of!(Parameters, stack),
                GDTR = const PARAMETERS + offset_of!(Parameters, gdt_limit),
                TO_32 = const PARAMETERS + offset_of!(Parameters, to_32),
                CODE32 = const CODE32,
                in("rdi") self.bytes.as_mut_ptr(),
                out("r12") _, out("r13") _, out("r14") _, out("r15") _,
                clobber_abi("sysv64"),
            );
        }
        traps::install();
    }

    fn put(&mut self, offset: usize, bytes: &[u8]) {
        self.bytes.iter_mut().skip(offset).zip(bytes).for_each(|(to, from)| *to = *from);
    }
}
