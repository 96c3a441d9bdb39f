//! Interrupts from the machine's PCI functions. No other module routes one.
//!
//! A handler only notes its vector and rings a doorbell. The driver does the rest in a task.

use core::sync::atomic::{AtomicU8, AtomicU32, Ordering};

use hardtack_cpu::ApicId;
use hardtack_sync::Doorbell;

use crate::acpi::Line;
use crate::apic::{FIRST_DEVICE_VECTOR, LAST_DEVICE_VECTOR};
use crate::{Machine, pci, routing};

const MSI_ADDRESS: u32 = 0xfee0_0000;
const ISA_LINES: u8 = 16;

/// Rung by a disk's interrupt.
pub static DISK_BELL: Doorbell = Doorbell::new();
/// A bit for each vector that rings it.
static OF_DISKS: AtomicU32 = AtomicU32::new(0);
/// Rung by every other device's.
pub static DEVICE_BELL: Doorbell = Doorbell::new();
/// A bit for each vector that has come since it was last taken.
static ARRIVED: AtomicU32 = AtomicU32::new(0);
static NEXT_VECTOR: AtomicU8 = AtomicU8::new(FIRST_DEVICE_VECTOR);

fn bit(vector: u8) -> u32 {
    1 << (vector & 31)
}

/// The handler's work. The vector came to the CPU that listens.
pub(crate) fn arrived(vector: u8) {
    ARRIVED.fetch_or(bit(vector), Ordering::Release);
    let is_disk = OF_DISKS.load(Ordering::Relaxed) & bit(vector) != 0;
    let _already_here = if is_disk { &DISK_BELL } else { &DEVICE_BELL }.ring();
}

/// A vector of one device's own, on the CPU that listens to [`DEVICE_BELL`].
#[derive(Debug)]
pub struct Interrupt {
    vector: u8,
    cpu: ApicId,
}

impl Interrupt {
    /// A new one, unless they are used up or no message can name `cpu`.
    pub fn new(cpu: ApicId) -> Option<Self> {
        let next = |vector| (vector <= LAST_DEVICE_VECTOR).then_some(u8::wrapping_add(vector, 1));
        let vector = NEXT_VECTOR.try_update(Ordering::Relaxed, Ordering::Relaxed, next).ok()?;
        (cpu.0 < 0xff).then_some(Self { vector, cpu })
    }

    /// The address and data of the MSI that raises it (Intel SDM vol. 3, 11.11).
    pub fn message(&self) -> (u32, u16) {
        (MSI_ADDRESS | self.cpu.0 << 12, self.vector.into())
    }

    /// Makes it ring [`DISK_BELL`].
    pub fn for_disks(self) -> DiskInterrupt {
        OF_DISKS.fetch_or(bit(self.vector), Ordering::Relaxed);
        DiskInterrupt(bit(self.vector))
    }

    /// Whether it has come since the last call.
    pub fn take(&self) -> bool {
        let bit = bit(self.vector);
        ARRIVED.load(Ordering::Relaxed) & bit != 0
            && ARRIVED.fetch_and(!bit, Ordering::Acquire) & bit != 0
    }
}

/// An [`Interrupt`] that the disks of one controller share.
#[derive(Clone, Copy)]
pub struct DiskInterrupt(u32);

impl DiskInterrupt {
    /// Whether it has ever come.
    pub fn has_come(self) -> bool {
        ARRIVED.load(Ordering::Relaxed) & self.0 != 0
    }
}

impl Machine {
    /// Every PCI function.
    pub fn pci(&self) -> impl Iterator<Item = pci::Function> {
        pci::functions(self.acpi.table(b"MCFG"), |window| self.map_device(window).is_ok())
    }

    /// Raises `interrupt` at each edge of the ISA line that the firmware gave a function's INTx.
    ///
    /// Only AML knows where INTx reaches an IO-APIC, so this is a guess, and a line may be shared:
    /// the caller must poll until it has seen the interrupt come.
    pub fn route_intx(&self, irq: u8, interrupt: &Interrupt) {
        if irq != 0 && irq < ISA_LINES {
            let line = Line { level: false, ..self.acpi.isa_line(irq) };
            routing::route(&self.acpi, line, interrupt.vector, interrupt.cpu);
        }
    }
}
