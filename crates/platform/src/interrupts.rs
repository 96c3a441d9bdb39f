//! Interrupts from the machine's devices, and the doorbells that they ring.
//!
//! A handler only notes its vector and rings a doorbell. A host service does the rest.

use core::sync::atomic::{AtomicU8, AtomicU32, AtomicU64, Ordering};

use hardtack_cpu::ApicId;
use hardtack_sync::Doorbell;

use crate::apic::{FIRST_DEVICE_VECTOR, LAST_DEVICE_VECTOR, LocalApic};

const MSI_ADDRESS: u32 = 0xfee0_0000;

/// Rung when the serial port has input, by the power button, and when a CPU has had an NMI.
pub static IO_BELL: Doorbell = Doorbell::new();
/// The CPU that listens to [`IO_BELL`].
pub(crate) static IO_CPU: AtomicU32 = AtomicU32::new(u32::MAX);
static NMIS: AtomicU64 = AtomicU64::new(0);
/// Rung by a disk's interrupt.
pub static DISK_BELL: Doorbell = Doorbell::new();
/// A bit for each vector that rings [`DISK_BELL`].
static DISK_VECTORS: AtomicU32 = AtomicU32::new(0);
/// Rung by the interrupt of any other PCI function.
pub static DEVICE_BELL: Doorbell = Doorbell::new();
/// A bit for each vector that has fired since it was last taken.
static ARRIVED: AtomicU32 = AtomicU32::new(0);
static NEXT_VECTOR: AtomicU8 = AtomicU8::new(FIRST_DEVICE_VECTOR);

/// How many NMIs the machine's CPUs have had.
pub fn nmis() -> u64 {
    NMIS.load(Ordering::Relaxed)
}

/// The NMI handler's work, for an NMI that the host did not send.
pub(crate) fn nmi_arrived() {
    NMIS.fetch_add(1, Ordering::Relaxed);
    let listener = IO_CPU.load(Ordering::Relaxed);
    if IO_BELL.ring() && listener != u32::MAX {
        LocalApic::current().kick_from_nmi(ApicId(listener));
    }
}

fn bit(vector: u8) -> u32 {
    1 << (vector & 31)
}

/// The handler's work for a device's vector. It runs on the service's CPU, so it needs no IPI.
pub(crate) fn arrived(vector: u8) {
    ARRIVED.fetch_or(bit(vector), Ordering::Release);
    let is_disk = DISK_VECTORS.load(Ordering::Relaxed) & bit(vector) != 0;
    let _already_here = if is_disk { &DISK_BELL } else { &DEVICE_BELL }.ring();
}

/// A vector of one device's own, on the CPU that listens to [`DEVICE_BELL`].
#[derive(Debug)]
pub struct Interrupt {
    pub(crate) vector: u8,
    pub(crate) cpu: ApicId,
}

impl Interrupt {
    /// Allocates a vector, unless they are used up or no MSI can address `cpu`.
    pub fn new(cpu: ApicId) -> Option<Self> {
        let is_free = |vector| vector <= LAST_DEVICE_VECTOR && cpu.0 < 0xff;
        let next = |vector| is_free(vector).then_some(u8::wrapping_add(vector, 1));
        let vector = NEXT_VECTOR.try_update(Ordering::Relaxed, Ordering::Relaxed, next).ok()?;
        Some(Self { vector, cpu })
    }

    /// The address and data of the MSI that raises this interrupt (Intel SDM vol. 3, 11.11).
    pub fn message(&self) -> (u32, u16) {
        (MSI_ADDRESS | self.cpu.0 << 12, self.vector.into())
    }

    /// Makes this interrupt ring [`DISK_BELL`].
    pub fn for_disks(self) -> DiskInterrupt {
        DISK_VECTORS.fetch_or(bit(self.vector), Ordering::Relaxed);
        DiskInterrupt(bit(self.vector))
    }

    /// Whether the interrupt has fired since the last call.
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
    /// Whether the interrupt has ever fired.
    pub fn has_come(self) -> bool {
        ARRIVED.load(Ordering::Relaxed) & self.0 != 0
    }
}
