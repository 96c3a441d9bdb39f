//! What a process without `std` has to bring: an entry point, a heap and a panic handler.

#![expect(unsafe_code, reason = "starts the process")]

use linked_list_allocator::LockedHeap;

use super::sys::say;

/// It takes RAM only as far as it is used.
static mut MEMORY: [u8; 8 << 20] = [0; _];

#[global_allocator]
static HEAP: LockedHeap = LockedHeap::empty();

// Linux starts a process with its stack aligned as for a call.
core::arch::global_asm!(".globl _start", "_start: call {}", sym start);

extern "sysv64" fn start() -> ! {
    let memory = &raw mut MEMORY;
    // SAFETY: this runs once, and nothing else names `MEMORY`.
    unsafe { HEAP.lock().init(memory.cast(), size_of_val(&*memory)) };
    super::main()
}

#[panic_handler]
fn panic(info: &core::panic::PanicInfo) -> ! {
    say!("{info}");
    super::sys::sync();
    super::stop(Some(super::CANNOT_START))
}
