//! The guest's address, port and interrupt map. The builder describes it in ACPI tables and the
//! host puts devices there, so both take it from here.

use core::ops::Range;

use hardtack_types::{GIB, GuestPhysAddr, KIB, MIB};

/// A guest's RAM is a whole number of these, so that large pages map all of it.
pub const RAM_GRANULE: u64 = 2 * MIB;
/// RAM below 4 GiB ends here at the latest; devices take the rest.
pub const LOW_RAM_LIMIT: u64 = 3 * GIB;
/// RAM beyond [`LOW_RAM_LIMIT`] continues here.
pub const HIGH_RAM: u64 = 4 * GIB;

/// The window for 32-bit PCI BARs.
pub const PCI_WINDOW: Range<u64> = LOW_RAM_LIMIT..0xe000_0000;
/// The part of [`PCI_WINDOW`] that each slot's BAR starts in.
pub const PCI_SLOT_STRIDE: u64 = 64 * KIB;
/// The size of the window for 64-bit PCI BARs.
pub const PCI_HIGH_WINDOW_SIZE: u64 = 16 * GIB;
/// PCI configuration space, bus 0 only.
pub const ECAM: Range<u64> = 0xe000_0000..0xe010_0000;
/// The IO-APIC's page.
pub const IO_APIC: GuestPhysAddr = GuestPhysAddr(0xfec0_0000);
/// The local APIC's page. The vCPU with index `n` has APIC ID `n`.
pub const LOCAL_APIC: GuestPhysAddr = GuestPhysAddr(0xfee0_0000);

/// The two ranges of guest-physical RAM of a guest with `memory` bytes. The second may be empty.
pub fn ram(memory: u64) -> [Range<u64>; 2] {
    let high = memory.saturating_sub(LOW_RAM_LIMIT);
    [0..memory.min(LOW_RAM_LIMIT), HIGH_RAM..HIGH_RAM.saturating_add(high)]
}

/// The window for 64-bit PCI BARs, which starts at the first gibibyte boundary above RAM.
pub fn pci_high_window(memory: u64) -> Range<u64> {
    let [_, high] = ram(memory);
    let start = high.end.div_ceil(GIB).saturating_mul(GIB);
    start..start.saturating_add(PCI_HIGH_WINDOW_SIZE)
}

/// That window for a guest with firmware or passed functions. It ends where OVMF's addresses do.
/// Internal to Hardtack's crates.
#[doc(hidden)]
pub fn pci_wide_window(memory: u64) -> Range<u64> {
    pci_high_window(memory).start..1 << 46
}

/// What a PC's BIOS leaves in low RAM. Internal to Hardtack's crates.
#[doc(hidden)]
pub mod bios {
    use hardtack_types::{GuestPhysAddr, KIB, low16};

    /// The extended BIOS data area: the last kibibyte of conventional memory.
    pub const EBDA: u64 = 0x9_fc00;
    /// The equipment word: a floating-point unit, and one serial port.
    const EQUIPMENT: u16 = 1 << 1 | 1 << 9;
    /// The words of the BIOS data area that are not zero.
    pub const DATA_AREA: [(GuestPhysAddr, u16); 4] = [
        (GuestPhysAddr(0x400), super::port::COM1),
        (GuestPhysAddr(0x40e), low16(EBDA >> 4)),
        (GuestPhysAddr(0x410), EQUIPMENT),
        (GuestPhysAddr(0x413), low16(EBDA / KIB)),
    ];
}

/// The read-only memory below 4 GiB that only a guest with firmware has.
/// Internal to Hardtack's crates.
#[doc(hidden)]
pub mod rom {
    use core::ops::Range;

    use hardtack_types::{GuestPhysAddr, MIB};

    use super::{HIGH_RAM, RAM_GRANULE};

    /// The firmware is at the end, and has at most this many bytes.
    pub const MAX_FIRMWARE: u64 = 4 * MIB;
    /// It starts with a table that has an entry for each key of fw_cfg. The items follow.
    pub const RANGE: Range<u64> = HIGH_RAM - MAX_FIRMWARE - RAM_GRANULE..HIGH_RAM;
    /// The number of those entries.
    pub const KEYS: u16 = 64;
    /// The most bytes of an item.
    pub const MAX_ITEM: u32 = 128 << 10;

    /// The entry of `key`: 32 bits of its item's address, and 32 of its length.
    pub fn item_entry(key: u16) -> Option<GuestPhysAddr> {
        (key < KEYS).then_some(GuestPhysAddr(RANGE.start | u64::from(key) << 3))
    }
}

/// The first port of each device that is not at a place fixed by the PC.
pub mod port {
    /// The 16550A, eight ports.
    pub const COM1: u16 = 0x3f8;
    /// The pvpanic byte.
    pub const PVPANIC: u16 = 0x505;
    /// fw_cfg, if the guest has firmware. Internal to Hardtack's crates.
    #[doc(hidden)]
    pub const FW_CFG: u16 = 0x510;
    /// ACPI PM1 status and enable, two bytes each.
    pub const PM1_EVENT: u16 = 0x600;
    /// ACPI PM1 control, two bytes.
    pub const PM1_CONTROL: u16 = 0x604;
    /// The ACPI PM timer, 32 bits.
    pub const PM_TIMER: u16 = 0x608;
    /// The FADT's reset register, one byte.
    pub const ACPI_RESET: u16 = 0x60c;
    /// Takes the frame number of the hypercall page, as 32 bits.
    pub const HYPERCALL_PAGE: u16 = 0x610;
    /// A 16-bit write of an [`exit`](super::exit) code stops the guest. The width tells it from
    /// [`HYPERCALL_PAGE`], whose port no custom device could take. Internal to Hardtack's crates.
    #[doc(hidden)]
    pub const EXIT: u16 = HYPERCALL_PAGE;
}

/// What a guest writes to [`port::EXIT`], with a number in the low byte.
/// Internal to Hardtack's crates.
#[doc(hidden)]
pub mod exit {
    /// Its process exited with this status.
    pub const STATUS: u16 = 0x100;
    /// Its process was killed by this signal.
    pub const SIGNAL: u16 = 0x200;
}

/// Writing this to [`port::ACPI_RESET`] resets the guest.
pub const ACPI_RESET_VALUE: u8 = 1;
/// The `SLP_TYP` of S5, soft off.
pub const SLEEP_TYPE_OFF: u8 = 5;
/// The RTC register that holds the century.
pub const RTC_CENTURY: u8 = 0x32;

/// Interrupt lines. An ISA line reaches the 8259 input and the IO-APIC pin of its own number,
/// except for the timer's.
pub mod irq {
    /// The 8254's channel 0.
    pub const TIMER: u8 = 0;
    /// The IO-APIC pin that [`TIMER`] reaches.
    pub const TIMER_PIN: u8 = 2;
    /// The 16550A.
    pub const COM1: u8 = 4;
    /// The RTC.
    pub const RTC: u8 = 8;
    /// The ACPI system control interrupt: level-triggered, active high.
    pub const SCI: u8 = 9;
    /// The lines that are free for custom devices.
    pub const FREE: [u8; 8] = [3, 5, 6, 7, 10, 11, 14, 15];
    /// The number of IO-APIC pins.
    pub const PINS: u8 = 24;

    /// The IO-APIC pin of a PCI slot's INTA: one of the last eight, shared.
    pub const fn pci(slot: u8) -> u8 {
        16 | (slot & 7)
    }
}

/// Slots on PCI bus 0. Slot 0 is the host bridge.
pub mod slot {
    pub use crate::compat::FIRST_OUTSIDE;

    /// The entropy device.
    pub const RNG: u8 = 1;
    /// The first disk. The others follow in the appliance file's order, which makes `vda`, `vdb`...
    pub const FIRST_DISK: u8 = 2;
    /// The slots of passed devices, in which their guest can have no disks.
    /// Internal to Hardtack's crates.
    #[doc(hidden)]
    pub const PASSED: core::ops::Range<u8> = 10..FIRST_NIC;
    /// The first NIC, after as many disks as a guest can have, so that adding one renames no NIC.
    pub const FIRST_NIC: u8 = 18;
    /// The first custom virtio device.
    pub const FIRST_CUSTOM: u8 = 26;
    /// The watchdog.
    pub const WATCHDOG: u8 = 31;
    /// The ISA bridge of a guest with firmware, which looks for it nowhere else.
    /// Internal to Hardtack's crates.
    #[doc(hidden)]
    pub const ISA_BRIDGE: u8 = 31;
    /// The watchdog of such a guest. Internal to Hardtack's crates.
    #[doc(hidden)]
    pub const FIRMWARE_WATCHDOG: u8 = 30;
    /// The number of slots.
    pub const COUNT: u8 = 32;
}
