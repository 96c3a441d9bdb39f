//! Busy-waiting and halting.

use core::time::Duration;

use hardtack_cpu::Clock;

/// Spins until `done`, and returns whether that came within `limit`.
pub fn wait(clock: &Clock, limit: Duration, mut done: impl FnMut() -> bool) -> bool {
    let deadline = clock.now().after(limit);
    while clock.now() < deadline {
        if done() {
            return true;
        }
        core::hint::spin_loop();
    }
    done()
}

/// Stops this CPU for good.
pub fn halt() -> ! {
    loop {
        // SAFETY: it touches no memory.
        unsafe { core::arch::asm!("cli", "hlt", options(nomem, nostack)) };
    }
}
