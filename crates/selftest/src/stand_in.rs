//! A stand-in for a passed PCI function, so that any machine can test the CPU's side of passthrough.
//!
//! Its BAR is a page of RAM that only a mapping reaches, and it sends its MSI as an IPI.

use core::sync::atomic::{AtomicU8, Ordering};

use hardtack::parts::AddressSpaceBuilder;
use hardtack_cpu::ApicId;
use hardtack_manifest::layout::slot;
use hardtack_manifest::trailer::{Selector, SelectorKind};
use hardtack_mmu::{Access, DevicePages, FramePool, GuestMemory, OutOfMemory};
use hardtack_platform::internal::{GUEST_VECTORS, LocalApic, claim_vectors};
use hardtack_sync::Inbox;
use hardtack_types::{PAGE_SIZE, Vector, Width, low8, pci};
use hardtack_vdev::msi::Msi;
use hardtack_vdev::passthrough::{Bar, Function, Physical};
use hardtack_vmm::{Passed, Passthrough, Retarget, Wiring};

pub const SLOT: u8 = slot::PASSED.start;
/// Its only capability, which has a 32-bit address.
pub const MSI: u16 = 0x40;
pub const MSI_ADDRESS: u16 = MSI + 4;
pub const MSI_DATA: u16 = MSI + 8;
/// A write of this configuration register sends the message.
pub const RAISE: u16 = 0x80;

static MESSAGES: [Msi; 1] = [Msi { address: 0, data: GUEST_VECTORS.start as u32 }];

struct StandIn {
    cpu: ApicId,
    vector: AtomicU8,
    /// With direct interrupts: the guest's vector that its message raises, or zero.
    remapped: AtomicU8,
}

/// Passes one to the guest with this `memory`, whose first vCPU is on `cpu`. That has an `inbox` unless
/// its interrupts are direct.
pub fn pass(
    pool: &FramePool,
    space: &mut AddressSpaceBuilder,
    memory: &mut GuestMemory,
    cpu: ApicId,
    inbox: Option<&'static Inbox>,
) -> Result<Passed, OutOfMemory> {
    inbox.inspect(|inbox| claim_vectors(cpu, GUEST_VECTORS, inbox));
    let page = DevicePages::from(pool.take(PAGE_SIZE)?);
    let map =
        memory.device_map(pool, [page].into_iter(), &mut |table| space.map(table, Access::Data))?;
    let arena = &mut space.arena;
    let physical = &*arena.place(StandIn { cpu, vector: 0.into(), remapped: 0.into() })?;
    let functions = arena.place([Function::new(physical, 1)])?;
    let wiring = arena.place([Wiring {
        name: Selector::of_words(SelectorKind::Address, (0, 0)),
        devfn: SLOT << 3,
        pages: [Some(page), None, None, None, None, None],
        first_vector: GUEST_VECTORS.start,
        messages: &MESSAGES,
        retarget: inbox.is_none().then_some(physical),
    }])?;
    Ok(Passed::Functions(arena.place(Passthrough::new(
        functions,
        wiring,
        inbox.map_or(&[], core::slice::from_ref),
        map,
    ))?))
}

impl Retarget for StandIn {
    fn retarget(&self, _: Msi, target: Option<(Vector, ApicId)>) {
        let vector = target.filter(|&(_, cpu)| cpu == self.cpu).map_or(0, |(vector, _)| vector.0);
        self.remapped.store(vector, Ordering::Relaxed);
    }
}

impl Physical for StandIn {
    fn bars(&self) -> [Option<Bar>; 6] {
        [Some(Bar { size: PAGE_SIZE, flags: 0 }), None, None, None, None, None]
    }

    fn read_config(&self, register: u16) -> u32 {
        match u8::try_from(register) {
            Ok(pci::COMMAND) => u32::from(pci::STATUS_CAP_LIST) << 16,
            Ok(pci::CAPABILITY_LIST) => MSI.into(),
            _ if register == MSI => pci::CAP_ID_MSI.into(),
            _ => 0,
        }
    }

    fn write_config(&self, register: u16, _: Width, value: u32) {
        let apic = LocalApic::current();
        match register {
            MSI_DATA => self.vector.store(low8(value.into()), Ordering::Relaxed),
            RAISE => match self.remapped.load(Ordering::Relaxed) {
                0 => apic.raise_guest_vector(self.cpu, self.vector.load(Ordering::Relaxed)),
                vector => apic.raise_direct(self.cpu, vector),
            },
            _ => {}
        }
    }

    fn read_bar(&self, _: usize, _: u64, _: Width) -> u64 {
        0
    }

    fn write_bar(&self, _: usize, _: u64, _: Width, _: u64) {}

    fn set_master(&self, _: bool) {}

    fn can_reset_bus(&self) -> bool {
        false
    }

    fn reset_bus(&self, _: bool) {}

    fn restore(&self) {}
}
