//! Makes each kind of hypercall. Registering the page takes root.

use std::arch::asm;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::sync::atomic::{AtomicU8, AtomicU32, Ordering};

use crate::{check, ioperm};

const RING: u64 = 0x101;
const SUM: u64 = 0x1000;
const PRIVILEGE: u64 = 0x1001;
const PAGE_PORT: u16 = 0x610;
const PAGEMAP_FRAME: u64 = (1 << 55) - 1;

#[repr(C, align(4096))]
struct Page {
    done: AtomicU32,
    text: [AtomicU8; 64],
}

static PAGE: Page = Page { done: AtomicU32::new(0), text: [const { AtomicU8::new(0) }; 64] };

unsafe extern "C" {
    safe fn mlock(start: *const Page, bytes: usize) -> i32;
}

macro_rules! hypercall {
    ($instruction:literal, $number:expr, $arguments:expr) => {{
        let ([rbx, rcx, rdx, rsi], result): ([u64; 4], i64);
        [rbx, rcx, rdx, rsi] = $arguments;
        // SAFETY: a hypercall changes only RAX. RBX is the compiler's, so it is lent and put back.
        unsafe {
            asm!(
                "xchg rbx, rdi", $instruction, "xchg rbx, rdi",
                inout("rax") $number => result,
                in("rdi") rbx, in("rcx") rcx, in("rdx") rdx, in("rsi") rsi,
            );
        }
        result
    }};
}

pub fn run() -> io::Result<()> {
    println!("sum by vmcall: {}", hypercall!("vmcall", SUM, [1, 2, 3, 4]));
    println!("sum by vmmcall: {}", hypercall!("vmmcall", SUM, [1 << 40, 0, 0, 5]));
    println!("privilege: {}", hypercall!("vmcall", PRIVILEGE, [0; 4]));
    println!("unknown number: {}", hypercall!("vmcall", SUM + 99, [0; 4]));

    let greeting = b"hello from the guest";
    PAGE.text.iter().zip(greeting).for_each(|(cell, &byte)| cell.store(byte, Ordering::Release));
    set_page(frame()?)?;
    let rung = hypercall!("vmcall", RING, [0; 4]);
    // The call is back at once, and the program could do other work here.
    while rung == 0 && PAGE.done.load(Ordering::Acquire) == 0 {
        std::thread::yield_now();
    }
    set_page(0)?;
    let text = PAGE.text.each_ref().map(|cell| cell.load(Ordering::Relaxed));
    println!("doorbell: {rung}, {}", String::from_utf8_lossy(&text[..greeting.len()]));
    Ok(())
}

/// Keeps the page in RAM, and finds its guest-physical frame number.
fn frame() -> io::Result<u32> {
    check(mlock(&raw const PAGE, size_of::<Page>()))?;
    let (index, mut entry) = ((&raw const PAGE).addr() / size_of::<Page>(), [0; 8]);
    File::open("/proc/self/pagemap")?.read_exact_at(&mut entry, index as u64 * 8)?;
    u32::try_from(u64::from_le_bytes(entry) & PAGEMAP_FRAME).map_err(io::Error::other)
}

/// Registers a frame, or with zero takes it back, which must happen before it is freed.
fn set_page(frame: u32) -> io::Result<()> {
    check(ioperm(PAGE_PORT.into(), 4, 1))?;
    // SAFETY: the port is open to this process, and the host writes only to the atomics of `PAGE`.
    unsafe { asm!("out dx, eax", in("dx") PAGE_PORT, in("eax") frame) };
    Ok(())
}
