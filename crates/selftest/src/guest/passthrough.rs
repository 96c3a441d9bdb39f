//! A passed function's BAR and interrupt.

use hardtack_manifest::layout::{LOCAL_APIC, PCI_WINDOW};
use hardtack_types::{low32, pci};

use super::apic::{self, VECTOR, taken};
use super::memory::MARK;
use super::ops::{load, store, window};
use super::spec::PCI_ADDRESS;
use super::{check, wait_for};
use crate::stand_in::{MSI, MSI_ADDRESS, MSI_DATA, RAISE, SLOT};

/// Writes configuration space by ports, which leaves the TLB as it is.
fn configure(register: impl Into<u16>, value: u32) {
    let address = 1 << 31 | u32::from(SLOT) << 11 | u32::from(register.into());
    run!("out dx, eax", in("dx") PCI_ADDRESS, in("eax") address);
    run!("out dx, eax", in("dx") PCI_ADDRESS + 4, in("eax") value);
}

pub fn bar() {
    let [first, second] = [0x100_0000, 0x1000_0000].map(|offset| PCI_WINDOW.start + offset);
    configure(pci::BASE_ADDRESS_0, low32(first));
    configure(pci::COMMAND, pci::COMMAND_MEMORY.into());
    let at = window(first);
    store(at, MARK);
    check("a register, with no exit", load(at), MARK);
    configure(pci::BASE_ADDRESS_0, low32(second));
    check("a BAR's old place", load(at), !0);
    let at = window(second);
    check("its new place", load(at), MARK);
    configure(pci::COMMAND, 0);
    check("a BAR that is off", load(at), !0);
}

pub fn msi() {
    apic::enable();
    configure(pci::COMMAND, pci::COMMAND_MASTER.into());
    configure(MSI_ADDRESS, low32(LOCAL_APIC.0));
    configure(MSI_DATA, VECTOR.into());
    configure(MSI, u32::from(pci::MSI_FLAGS_ENABLE) << 16);
    run!("sti");
    for round in 1..=100 {
        configure(RAISE, 0);
        wait_for("the function's interrupt", || taken() == round);
    }
}
