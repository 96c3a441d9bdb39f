//! Loads a test into a guest's cleared RAM.

use core::ops::Range;

use hardtack_manifest::layout::{self, slot};
use hardtack_mmu::entry;
use hardtack_types::{GuestPhysAddr, GuestRam, NotRam, PAGE_SIZE};

use crate::guest;
use crate::map::{self, on_board};

const USER_WRITABLE: u64 = entry::PRESENT | entry::WRITABLE | entry::USER;
/// The bytes of ECAM that each slot has.
const SLOT_CONFIG: u64 = 8 * PAGE_SIZE;
const CONFIG: u64 = layout::ECAM.start + SLOT_CONFIG * slot::RNG as u64;
const BAR: u64 = layout::PCI_WINDOW.start + layout::PCI_SLOT_STRIDE * slot::RNG as u64;

/// The guest's four levels of page tables.
struct Tables<'a, M> {
    memory: &'a M,
    unused: Range<u64>,
}

impl<M: GuestRam> Tables<'_, M> {
    /// Sets the entry for the page at `linear`, and returns that entry's address.
    fn set(&mut self, linear: u64, leaf: u64) -> Result<u64, NotRam> {
        let slot = |table: u64, shift: u32| table | (linear >> shift & 0x1ff) << 3;
        let mut table = map::TABLES.start;
        for shift in [39, 30, 21] {
            let at = slot(table, shift);
            table = self.memory.load_u64(GuestPhysAddr(at))? & !USER_WRITABLE;
            if table == 0 {
                table = self.unused.next().ok_or(NotRam)?.wrapping_mul(PAGE_SIZE);
                store(self.memory, at, table | USER_WRITABLE)?;
            }
        }
        store(self.memory, slot(table, 12), leaf).map(|()| slot(table, 12))
    }

    fn map(&mut self, linear: u64, physical: Range<u64>) -> Result<(), NotRam> {
        physical.clone().step_by(hardtack_types::to_usize(PAGE_SIZE)).try_for_each(|page| {
            self.set(linear.wrapping_add(page.wrapping_sub(physical.start)), page | USER_WRITABLE)
                .map(drop)
        })
    }
}

fn store(memory: &impl GuestRam, at: u64, value: u64) -> Result<(), NotRam> {
    memory.write(GuestPhysAddr(at), &value.to_le_bytes())
}

/// Makes the guest call `main`. It gets the host's code and constants, but none of its statics.
pub fn load(memory: &impl GuestRam, main: fn(), tsc_hz: u64, tlb_tags: u32) -> Result<(), NotRam> {
    let code = hardtack_platform::code_and_constants();
    memory.write(GuestPhysAddr(map::CODE), code)?;
    memory.write(GuestPhysAddr(map::START), &guest::START_UP)?;

    let unused = const { map::TABLES.start / PAGE_SIZE + 1..map::TABLES.end / PAGE_SIZE };
    let mut tables = Tables { memory, unused };
    tables.map(map::DIRECT.start, map::DIRECT)?;
    let copy = map::CODE..map::CODE.saturating_add(code.len() as u64);
    tables.map(code.as_ptr().addr() as u64, copy)?;
    for (linear, device) in [
        (map::APIC, layout::LOCAL_APIC.0),
        (map::IO_APIC, layout::IO_APIC.0),
        (map::CONFIG, CONFIG),
        (map::BAR, BAR),
        ((&raw const guest::mmio::NEAR_BAR).addr() as u64, BAR),
    ] {
        tables.set(linear, device | USER_WRITABLE | entry::UNCACHED)?;
    }

    tables.set(map::READ_ONLY_BAR, BAR | USER_WRITABLE & !entry::WRITABLE | entry::UNCACHED)?;

    let board = [
        (on_board!(enter), guest::enter as *const () as u64),
        (on_board!(main), main as *const () as u64),
        (on_board!(stack), const { map::CPUS + map::CPU_BYTES }),
        (on_board!(tsc_hz), tsc_hz),
        (on_board!(tlb_tags), tlb_tags.into()),
        (on_board!(window_entry), tables.set(map::WINDOW, 0)?),
    ];
    board.into_iter().try_for_each(|(at, value)| store(memory, at, value))
}
