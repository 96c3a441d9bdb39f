//! Getting a fatal error off the machine: by the network at once, and again by the next boot.
//!
//! Nothing tells whether it has arrived, so it is always kept: in a page of RAM, which outlasts a warm
//! reset on most machines.

use core::fmt::{self, Write};
use core::ops::Range;

use hardtack_manifest::checksum;
use hardtack_mmu::{FramePool, OutOfMemory, Stack};
use hardtack_sync::Lock;
use hardtack_types::{Instant, KIB, MIB, PAGE_SIZE, to_usize};
use spin::Once;
use zerocopy::{FromBytes, FromZeros, IntoBytes, KnownLayout};

use crate::power::Power;
use crate::watchdog;

/// The page is the first of these that is free. Loaders and firmware keep to the ends of RAM.
const PAGES: [u64; 2] = [768 * MIB, 96 * MIB];
const MAGIC: [u8; 16] = *b"hardtack fatal 1";
const STACK: u64 = 64 * KIB;

type Text = heapless::String<512>;

/// Sends a fatal error.
pub trait Messenger: Sync {
    /// Takes the network for good, unless it stays in use. Then calls `stop_cpus`, and sends
    /// `text`. Reading the `clock` keeps the machine from being reset.
    fn deliver(&self, text: &str, stop_cpus: &dyn Fn(), clock: &dyn Fn() -> Instant);
}

#[derive(FromBytes, IntoBytes, KnownLayout)]
#[repr(C)]
struct Kept {
    magic: [u8; 16],
    checksum: u64,
    /// Zeros follow it.
    text: [u8; 512],
}

struct Means {
    /// The boot map, which has all RAM and every device that the host drives.
    root: u64,
    stack: Lock<Stack>,
    kept: Lock<Option<&'static mut Kept>>,
    /// What the last boot ended in.
    inherited: Text,
}

static MEANS: Once<Means> = Once::new();
static MESSENGER: Once<&dyn Messenger> = Once::new();

/// Has fatal errors kept from now on. Call it in the boot map, while little of `pool` is taken.
pub fn keep_last_words(pool: &FramePool) -> Result<(), OutOfMemory> {
    let is_free = |page: &Range<u64>| pool.free_within(page) == PAGE_SIZE;
    let page = PAGES.map(|at| at..at.saturating_add(PAGE_SIZE)).into_iter().find(is_free);
    let kept = page.map(|page| {
        pool.reserve(page.clone());
        // SAFETY: the page was free RAM, and the pool will now give it to nobody. Any bytes are a `Kept`.
        unsafe { &mut *core::ptr::with_exposed_provenance_mut::<Kept>(to_usize(page.start)) }
    });
    let sound = kept.as_ref().filter(|it| it.magic == MAGIC && it.checksum == checksum(&it.text));
    let text = sound.and_then(|it| str::from_utf8(&it.text).ok()).unwrap_or_default();
    let inherited = text.trim_end_matches('\0').try_into().unwrap_or_default();
    let (stack, kept) = (Lock::new(Stack::new(pool, STACK)?), Lock::new(kept));
    // SAFETY: reading CR3 has no effect.
    MEANS.call_once(|| Means { root: unsafe { x86::controlregs::cr3() }, stack, kept, inherited });
    Ok(())
}

/// Has `messenger` send any fatal error. Returns the one that the last boot ended in.
pub fn set_messenger(messenger: &'static dyn Messenger) -> Option<&'static str> {
    MESSENGER.call_once(|| messenger);
    let means = MEANS.get()?;
    means.kept.lock().as_mut()?.zero();
    Some(means.inherited.as_str()).filter(|text| !text.is_empty())
}

/// Whether a fatal error would be kept, and has no messenger yet.
pub fn lacks_messenger() -> bool {
    MEANS.is_completed() && !MESSENGER.is_completed()
}

/// Calls `report`, which stops the other CPUs and prints `message`. Then keeps and sends that.
pub(crate) fn deliver(message: fmt::Arguments, report: &dyn Fn()) {
    let Some((means, mut stack)) = MEANS.get().and_then(|it| Some((it, it.stack.try_lock()?)))
    else {
        return report();
    };
    // SAFETY: the boot map has everything that any other address space has, at the same addresses.
    unsafe { x86::controlregs::cr3_write(means.root) };
    stack.run(|| {
        let mut text = Text::new();
        let _fits = write!(text, "{message}");
        let mut kept = means.kept.try_lock();
        // It is kept first, as the sending may be the machine's last act.
        if let Some(kept) = kept.as_mut().and_then(|kept| kept.as_mut()) {
            kept.zero();
            let _fits = text.as_bytes().write_to_prefix(&mut kept.text);
            (kept.magic, kept.checksum) = (MAGIC, checksum(&kept.text));
        }
        let clock = || {
            watchdog::feed();
            Power::current().clock.now()
        };
        match MESSENGER.get() {
            None => report(),
            Some(messenger) => messenger.deliver(&text, report, &clock),
        }
        // SAFETY: it only writes the caches back, which a reset need not do.
        unsafe { core::arch::asm!("wbinvd", options(nostack, preserves_flags)) };
    });
}
