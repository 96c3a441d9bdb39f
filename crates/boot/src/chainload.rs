//! Entering another image, as the loader would have. Internal to Hardtack's crates.

use hardtack_manifest::seal::CheckedImage;
use hardtack_mmu::{FramePool, OutOfMemory};
use hardtack_platform::Serial;
use hardtack_platform::internal::{Acpi, PhysMemory, stop_others};
use hardtack_sync::Lock;
use hardtack_types::{PAGE_SIZE, to_usize};

use crate::params::{BootParams, COMMAND_LINE};
use crate::smbios;

/// The first word of the command line of an image that is entered, as it is good or on trial.
pub const FROM_SLOT: [&str; 2] = ["slot=good", "slot=trial"];

/// Where an image has its 64-bit entry, in its second page.
const ENTRY: usize = 0x200;

/// What the loader gave.
static LOADER: Lock<Option<(BootParams, heapless::String<COMMAND_LINE>)>> = Lock::new(None);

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
    let own = FROM_SLOT.iter().find_map(|word| command_line.strip_prefix(word)?.strip_prefix(' '));
    let words = own.unwrap_or(command_line).try_into().unwrap_or_default();
    *LOADER.lock() = Some((params.for_next_image(), words));
}

/// RAM for an image of `len` bytes, at an address where it can run.
pub fn allocate(pool: &FramePool, len: u64) -> Result<&'static mut [u8], OutOfMemory> {
    let room = pool.take(len.saturating_add(CheckedImage::ALIGNMENT))?.into_bytes();
    let start = CheckedImage::last_place(room, to_usize(len)).ok_or(OutOfMemory)?;
    room.get_mut(start..).and_then(|rest| rest.get_mut(..to_usize(len))).ok_or(OutOfMemory)
}

/// Runs an `image` that is at a [place](CheckedImage::last_place) where it can, and gives it any `record`
/// of a handover. This must be the boot CPU, in the boot map, and no CPU may have its extension on.
///
/// It returns only in a host that has kept no parameters, as its own image is not sealed.
pub fn enter(image: &CheckedImage, is_on_trial: bool, record: Option<&[u8]>) -> Option<()> {
    let (mut params, words) = LOADER.lock().take()?;
    let ([good, trial], line) = (FROM_SLOT, &mut [0; COMMAND_LINE + 1]);
    let text =
        [if is_on_trial { trial } else { good }, " ", &words].into_iter().flat_map(str::bytes);
    line.iter_mut().zip(text.take(COMMAND_LINE)).for_each(|(to, byte)| *to = byte);
    params.set_command_line(line);
    params.handover = record.map_or(0, |record| record.as_ptr().expose_provenance() as u64);
    let entry = image.bytes().get(to_usize(PAGE_SIZE).saturating_add(ENTRY))?;
    if record.is_some() {
        // They would sleep in this host's code, which is about to be free RAM.
        stop_others();
    }
    Serial::drain();
    // SAFETY: the bytes are an image that the machine has taken, so they follow the boot protocol. The
    // boot map has all RAM one to one, as that asks, and nothing of this host's runs again.
    unsafe {
        core::arch::asm!(
            "jmp {}",
            in(reg) core::ptr::from_ref(entry),
            in("rsi") &raw const params,
            options(noreturn),
        )
    }
}
