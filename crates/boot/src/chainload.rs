//! Entering another image, as the loader would have. Internal to Hardtack's crates.

use core::convert::Infallible;

use hardtack_manifest::seal::CheckedImage;
use hardtack_mmu::{Arena, FramePool, OutOfMemory};
use hardtack_platform::internal::{Acpi, PhysMemory};
use hardtack_platform::{Machine, Serial};
use hardtack_sync::Lock;
use hardtack_types::{KIB, PAGE_SIZE, to_usize};

use crate::params::{BootParams, COMMAND_LINE};
use crate::smbios;

/// The first word of the command line of an image that is entered, as it is good or on trial.
pub const FROM_SLOT: [&str; 2] = ["slot=good", "slot=trial"];

/// An image's second page goes at a multiple of this, and has its 64-bit entry at that offset.
const ALIGNMENT: u64 = 64 * KIB;
const ENTRY: usize = 0x200;

static PARAMS: Lock<Option<BootParams>> = Lock::new(None);

/// Keeps `params`, and takes all that they lead to out of `pool`, of which nothing is allocated yet.
pub(crate) fn keep(
    params: &BootParams,
    command_line: &str,
    memory: &impl PhysMemory,
    pool: &FramePool,
) {
    let keeping = |start: u64, len: usize| {
        memory(start, len).inspect(|_| pool.reserve(start..start.saturating_add(len as u64)))
    };
    params.ranges(&keeping).count();
    smbios::System::find(&keeping, params.smbios_entries(&keeping));
    Acpi::find(&keeping, params.rsdps(&keeping, command_line));
    *PARAMS.lock() = Some(params.for_next_image());
}

/// RAM for an image of `len` bytes, at an address where it can run.
pub fn allocate(pool: &FramePool, len: u64) -> Result<&'static mut [u8], OutOfMemory> {
    let bytes = pool.take(len.saturating_add(ALIGNMENT))?.into_bytes();
    let second_page = (bytes.as_ptr().addr() as u64).saturating_add(PAGE_SIZE);
    let skip = to_usize(second_page.wrapping_neg() % ALIGNMENT);
    bytes.get_mut(skip..skip.saturating_add(to_usize(len))).ok_or(OutOfMemory)
}

/// Runs an `image` that is where [`allocate`] put it. No other CPU may have been started.
pub fn enter(
    machine: &Machine,
    image: &CheckedImage,
    is_on_trial: bool,
) -> Result<Infallible, OutOfMemory> {
    let mut arena = Arena::new(&machine.pool);
    let [good, trial] = FROM_SLOT;
    let words = [if is_on_trial { trial } else { good }, " ", machine.command_line];
    let line = arena.zeroed::<[u8; COMMAND_LINE + 1]>()?;
    let text = words.into_iter().flat_map(str::bytes).take(COMMAND_LINE);
    line.iter_mut().zip(text).for_each(|(to, byte)| *to = byte);
    let params = arena.place(PARAMS.lock().take().ok_or(OutOfMemory)?)?;
    params.set_command_line(line);
    let entry = image.bytes().get(to_usize(PAGE_SIZE).saturating_add(ENTRY)).ok_or(OutOfMemory)?;
    Serial::drain();
    // SAFETY: the bytes are an image that the machine has taken, so they follow the boot protocol. The
    // boot map has all RAM one to one, as that asks, and nothing of this host's runs again.
    unsafe {
        core::arch::asm!(
            "jmp {}",
            in(reg) core::ptr::from_ref(entry),
            in("rsi") core::ptr::from_ref(params),
            options(noreturn),
        )
    }
}
