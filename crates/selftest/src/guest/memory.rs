//! Modes of addressing, and the edges of RAM.

use hardtack_manifest::layout::HIGH_RAM;
use hardtack_types::{GIB, low32};
use hardtack_vmm::hypercall::UNKNOWN;

use super::hypercalls::call;
use super::ops::{load, store, window};
use super::spec::HYPERVISOR_SIGNATURE;
use super::{SeqCst, board, check};
use crate::calls::PEEK;
use crate::map;

/// What the start-up code writes wherever it tries a write.
pub const MARK: u32 = 0x5a;
pub const REAL_STACK: u64 = map::BOARD;

/// Checks what the start-up code saw in real mode.
pub fn real_mode() {
    let [cs, signature, scratch, stack] = board().seen.each_ref().map(|word| word.load(SeqCst));
    check("CS in real mode", cs, low32(map::START >> 4));
    check("cpuid in real mode", signature, HYPERVISOR_SIGNATURE);
    check("a port in real mode", scratch, MARK);
    check("the bytes that #GP pushed in real mode", low32(REAL_STACK) - stack, 6);
}

/// Checks what the start-up code saw under PAE paging.
pub fn pae_paging() {
    let [signature, priority, result, _] = board().seen.each_ref().map(|word| word.load(SeqCst));
    check("cpuid under PAE", signature, HYPERVISOR_SIGNATURE);
    check("MMIO under PAE", priority, MARK);
    check("an unknown hypercall under PAE", result, low32(UNKNOWN));
    check("a write above 4 GiB under PAE", load(window(HIGH_RAM)), MARK);
}

pub fn high_memory() {
    let [_, high] = map::RAM;
    let places = [high.start, high.start + map::SCRATCH, high.end - 8];
    for (place, value) in places.into_iter().zip(1..) {
        check(format_args!("fresh RAM at {place:#x}"), load(window(place)), 0);
        store(window(place), value);
    }
    for (place, value) in places.into_iter().zip(1..) {
        check(format_args!("RAM at {place:#x}"), load(window(place)), value);
        check(format_args!("the host's view of {place:#x}"), call(PEEK, [place; 4]), value.into());
        check(format_args!("RAM 4 GiB below {place:#x}"), load(window(place - high.start)), 0);
    }
}

/// As on a PC, where there is nothing a read gives all ones and a write is lost.
pub fn outside_memory() {
    let [low, high] = map::RAM;
    let host_code = outside_memory as *const () as u64 & !3;
    let places = [low.end, high.start - 4, high.end, 32 * GIB + map::SCRATCH, host_code];
    let is_ram = |place: &u64| low.contains(place) || high.contains(place);
    for place in places.into_iter().filter(|place| !is_ram(place)) {
        check(format_args!("a read of {place:#x}"), load(window(place)), !0);
        store(window(place), MARK);
        check(format_args!("a read of {place:#x} after a write"), load(window(place)), !0);
    }
    check("RAM after those writes", load(map::SCRATCH), 0);
}
