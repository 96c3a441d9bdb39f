//! The machine's own PCI functions on a guest's buses.
//!
//! Their BARs are mapped, so an access comes here only for a port, a page of an MSI-X table, or a BAR
//! that cannot be mapped where it is. Each of their interrupts has a host vector on the CPU of every
//! vCPU, and is aimed at the one that the guest's message names. With direct interrupts it has one
//! remapping entry instead, which is given the guest's own vector.

use core::sync::atomic::{AtomicU64, Ordering};

use hardtack_cpu::{ApicId, Platform};
use hardtack_manifest::layout::{ECAM, HIGH_RAM, IO_APIC};
use hardtack_manifest::trailer::Selector;
use hardtack_mmu::{DeviceMap, DevicePages};
use hardtack_sync::{Inbox, Lock};
use hardtack_types::{GuestPhysAddr, Instant, Vector, Width, high32, join32, low8, low16, low32};
use hardtack_vdev::message::Message;
use hardtack_vdev::msi::Msi;
use hardtack_vdev::passthrough::{Function, Reset, Unresponsive};

use super::interrupts::{FIRST_VECTOR, InterruptController, InterruptRouter};
use crate::stop_reason::StopReason;

/// How one [`Function`] is wired to its guest. Internal to Hardtack's crates.
pub struct Wiring {
    /// Its address on the machine.
    pub name: Selector,
    /// Its slot and function in the guest, in 5 and 3 bits.
    pub devfn: u8,
    /// The pages of each BAR that can be mapped.
    pub pages: [Option<DevicePages>; 6],
    /// The host vector of its first interrupt.
    pub first_vector: u8,
    /// For each of its interrupts and then each vCPU, the real message.
    pub messages: &'static [Msi],
    /// Present with direct interrupts. Each interrupt then has one message.
    pub retarget: Option<&'static dyn Retarget>,
}

/// Changes what one function's messages raise. Internal to Hardtack's crates.
pub trait Retarget: Sync {
    /// Makes `message` raise a vector on a CPU from now on, or with `None` nothing.
    fn retarget(&self, message: Msi, target: Option<(Vector, ApicId)>);
}

/// What a guest has of the machine's PCI functions. Internal to Hardtack's crates.
#[derive(Clone, Copy, Default)]
pub enum Passed {
    /// It asks for none.
    #[default]
    None,
    /// It cannot have one of them, and so never starts.
    Refused,
    /// These.
    Functions(&'static Passthrough),
}

/// A guest's passed functions. Internal to Hardtack's crates.
pub struct Passthrough {
    wiring: &'static [Wiring],
    /// One for each vCPU.
    inboxes: &'static [Inbox],
    /// For each host vector, the guest's message: the address, and then the data.
    routes: [AtomicU64; 256],
    /// A bit for each vCPU whose TLB may have a BAR at its old place.
    stale: AtomicU64,
    state: Lock<State>,
}

struct State {
    functions: &'static mut [Function<'static>],
    map: DeviceMap,
    reset: Reset,
}

impl Passthrough {
    /// Each of the `functions` has its `wiring` at the same index.
    pub fn new(
        functions: &'static mut [Function<'static>],
        wiring: &'static [Wiring],
        inboxes: &'static [Inbox],
        map: DeviceMap,
    ) -> Self {
        let state = Lock::new(State { functions, map, reset: Reset::Due });
        Self { wiring, inboxes, routes: [const { AtomicU64::new(0) }; _], stale: 0.into(), state }
    }

    /// Reads a port or an address, if a BAR decodes it.
    #[inline(never)]
    pub(crate) fn read(&self, is_port: bool, at: u64, width: Width) -> Option<u64> {
        self.state.lock().functions.iter().find_map(|function| {
            function.decode(is_port, at).map(|(bar, offset)| function.read(bar, offset, width))
        })
    }

    #[inline(never)]
    pub(crate) fn write(
        &self,
        is_port: bool,
        at: u64,
        width: Width,
        value: u64,
        vcpus: &InterruptController,
    ) {
        for (function, wiring) in self.state.lock().functions.iter_mut().zip(self.wiring) {
            if let Some((bar, offset)) = function.decode(is_port, at) {
                return function.write(bar, offset, width, value, &mut self.router(wiring, vcpus));
            }
        }
    }

    /// The index of the function at an offset in ECAM, and the register.
    fn function_at(&self, offset: u64) -> Option<(usize, u16)> {
        let index =
            self.wiring.iter().position(|wiring| u64::from(wiring.devfn) == offset >> 12)?;
        Some((index, low16(offset & 0xfff)))
    }

    #[inline(never)]
    pub(crate) fn read_config(&self, offset: u64, width: Width) -> Option<u64> {
        let (index, register) = self.function_at(offset)?;
        Some(self.state.lock().functions.get(index)?.read_config(register, width))
    }

    #[inline(never)]
    pub(crate) fn write_config(
        &self,
        offset: u64,
        width: Width,
        value: u64,
        router: &InterruptRouter<impl Platform>,
    ) {
        let Some((index, register)) = self.function_at(offset) else { return };
        let State { functions, map, .. } = &mut *self.state.lock();
        let Some((function, wiring)) = functions.get_mut(index).zip(self.wiring.get(index)) else {
            return;
        };
        let route = &mut self.router(wiring, router.controller);
        if remap(map, function, wiring, |function| {
            function.write_config(register, width, value, route)
        }) {
            self.stale.store(u64::MAX, Ordering::Release);
            router.controller.vcpus.iter().for_each(|vcpu| router.wake(vcpu));
        }
    }

    /// What a function calls when the guest has given one of its interrupts a message.
    fn router(
        &self,
        wiring: &Wiring,
        controller: &InterruptController,
    ) -> impl FnMut(u16, Msi) -> Msi {
        move |number, msi| {
            let message = Message::from_msi(msi);
            let vcpu = message.and_then(|message| controller.first_match(&message));
            if let Some(remapper) = wiring.retarget.filter(|_| controller.delegation().is_some()) {
                let real = wiring.messages.get(usize::from(number)).copied().unwrap_or_default();
                let vector = message.filter(|it| it.mode.is_vectored()).map(|it| it.vector);
                let cpu = vcpu.and_then(|it| controller.vcpus.get(it)).map(|it| it.waker.cpu);
                remapper.retarget(real, vector.filter(|&it| it >= FIRST_VECTOR).zip(cpu));
                return real;
            }
            let vector = wiring.first_vector.wrapping_add(low8(number.into()));
            // An address beyond 32 bits is no interrupt, and nor is zero.
            let route = join32(u32::try_from(msi.address).unwrap_or(0), msi.data);
            if let Some(slot) = self.routes.get(usize::from(vector)) {
                slot.store(route, Ordering::Release);
            }
            let index = usize::from(number)
                .wrapping_mul(self.inboxes.len())
                .wrapping_add(vcpu.unwrap_or(0));
            wiring.messages.get(index).copied().unwrap_or_default()
        }
    }

    /// For vCPU `index`, when its doorbell has rung: sends the interrupts that have come to its CPU.
    /// Returns whether it must flush its TLB.
    #[inline(never)]
    pub(crate) fn answer(&self, index: u8, router: &InterruptRouter<impl Platform>) -> bool {
        if let Some(inbox) = self.inboxes.get(usize::from(index)) {
            inbox.take(|vector| {
                let route = self
                    .routes
                    .get(usize::from(vector.0))
                    .map_or(0, |it| it.load(Ordering::Acquire));
                if let Some(message) =
                    Message::from_msi(Msi { address: high32(route).into(), data: low32(route) })
                {
                    router.send(message);
                }
            });
        }
        let own = 1 << index;
        self.stale.load(Ordering::Relaxed) & own != 0
            && self.stale.fetch_and(!own, Ordering::AcqRel) != 0
    }

    /// The guest has stopped: ends all DMA.
    pub(crate) fn quiesce(&self) {
        let state = self.state.lock();
        if state.reset == Reset::Due {
            state.functions.iter().for_each(Function::quiesce);
        }
    }

    /// Goes on with the reset that comes before each boot. Returns when to call again, unless the
    /// guest's RAM may be cleared.
    pub(crate) fn reset(&self, now: Instant) -> Result<Option<Instant>, StopReason> {
        let State { functions, reset, .. } = &mut *self.state.lock();
        reset.poll(functions, now).or_else(|Unresponsive(index)| {
            self.wiring
                .get(index)
                .map_or(Ok(None), |wiring| Err(StopReason::Unresponsive(wiring.name)))
        })
    }

    /// Returns to the power-on state, after that reset.
    pub(crate) fn power_on(&self) {
        let State { functions, map, reset } = &mut *self.state.lock();
        for (function, wiring) in functions.iter_mut().zip(self.wiring) {
            remap(map, function, wiring, Function::power_on);
        }
        self.routes.iter().for_each(|route| route.store(0, Ordering::Relaxed));
        self.inboxes.iter().for_each(|inbox| inbox.take(drop));
        self.stale.store(u64::MAX, Ordering::Release);
        *reset = Reset::Due;
    }
}

/// Makes a `change` to a function, and moves the mappings of the BARs that it moves. Returns whether
/// it has unmapped any.
fn remap(
    map: &mut DeviceMap,
    function: &mut Function<'static>,
    wiring: &Wiring,
    change: impl FnOnce(&mut Function<'static>),
) -> bool {
    let places = |function: &Function| -> [_; 6] {
        // The guest's own devices come before a BAR that lies over them.
        let is_clear = |window: &core::ops::Range<u64>| {
            [ECAM, IO_APIC.0..HIGH_RAM]
                .iter()
                .all(|it| window.end <= it.start || it.end <= window.start)
        };
        core::array::from_fn(|bar| {
            function.window(bar).filter(is_clear).map(|it| GuestPhysAddr(it.start))
        })
    };
    let (before, mut has_unmapped) = (places(function), false);
    change(function);
    let moves = before.into_iter().zip(places(function)).zip(wiring.pages).enumerate();
    for (bar, ((old, new), pages)) in moves.filter(|(_, ((old, new), _))| old != new) {
        if let Some((at, pages)) = old.zip(pages) {
            map.unmap(at, pages);
            has_unmapped = true;
        }
        if let Some((at, pages)) = new.zip(pages) {
            map.map(at, pages, function.trapped(bar));
        }
    }
    has_unmapped
}
