//! Which device answers a port or an address. Where none does, reads give all ones.

use hardtack_cpu::{Platform, Vcpu};
use hardtack_manifest::layout::{self, irq, port, slot};
use hardtack_types::{GuestPhysAddr, PAGE_SIZE, Width, low8, low32};
use hardtack_vdev::chipset::Chipset;
use hardtack_vdev::pci::{ConfigAddress, ConfigPorts, HostBridge, PortRead};
use hardtack_vdev::uart::{self, Uart};

use super::{Model, Run};
use crate::Stage;
use crate::guest::Courier;
use crate::guest::outside::Space;
use crate::guest::pci::{Function, Wired};
use crate::guest::reason::Reason;
use crate::guest::virtio::{Kind, Virtio};

enum Port {
    Serial(u16),
    Pci,
    Chipset,
    HypercallPage,
    /// The appliance's own, or nobody's.
    Other,
}

impl Port {
    #[inline(always)]
    fn decode(port: u16, width: Width) -> Self {
        let serial = port.wrapping_sub(port::COM1);
        let pci = ConfigPorts::PORTS.contains(&port);
        match () {
            () if serial < uart::PORTS => Self::Serial(serial),
            // The reset control register is a byte inside PCI's address port.
            () if Chipset::claims(port) && (!pci || width == Width::Byte) => Self::Chipset,
            () if pci => Self::Pci,
            () if (port, width) == (port::HYPERCALL_PAGE, Width::Dword) => Self::HypercallPage,
            () => Self::Other,
        }
    }
}

/// Whether a device that every guest has answers at `port`.
pub(crate) fn is_built_in(port: u16) -> bool {
    !matches!(Port::decode(port, Width::Dword), Port::Other)
}

/// Each with the offset into it. The fixed places come first, as a guest can put a BAR anywhere.
enum Address {
    LocalApic(u64),
    IoApic(u64),
    Config(Option<ConfigAddress>),
    Bar(&'static Function, u64),
    Watchdog(u64),
    Other,
}

impl<V: Vcpu, P: Platform> Run<'_, V, P> {
    /// Reads a port of the UART or the chipset, which guests poll. The inner loop may do that.
    #[inline(never)]
    pub(super) fn read_polled_port(&mut self, port: u16, width: Width) -> Option<u64> {
        match Port::decode(port, width) {
            Port::Serial(offset) => Some(u64::from(self.serial(|uart| uart.read(offset))) | !0xff),
            Port::Chipset => {
                let now = self.model.clock.at(self.platform.read_tsc());
                let read = |chipset: &mut Chipset, courier: &Courier<P>| {
                    chipset.read_port(port, width, now, &mut |m| courier.send(m))
                };
                Some(self.chipset(read).map_or(u64::MAX, u64::from))
            }
            _ => None,
        }
    }

    pub(super) fn read_port(&mut self, port: u16, width: Width) -> u64 {
        match Port::decode(port, width) {
            Port::Serial(_) | Port::Chipset => {
                self.read_polled_port(port, width).unwrap_or(u64::MAX)
            }
            Port::Pci => {
                let read = self.model.guest.pci.ports.lock().read(port, width);
                match read {
                    PortRead::Value(value) => value,
                    PortRead::Config(address) => self.read_config(Some(address), width),
                }
            }
            Port::HypercallPage => u64::MAX,
            Port::Other => self.outside(Space::Ports, port.into(), width, None),
        }
    }

    pub(super) fn write_port(&mut self, port: u16, width: Width, value: u64) {
        let guest = self.model.guest;
        match Port::decode(port, width) {
            Port::Serial(offset) => {
                let send = |uart: &mut Uart| {
                    uart.write(offset, low8(value)).inspect(|&byte| guest.link.write(byte))
                };
                let Some(byte) = self.serial(send) else { return };
                guest.console.wake(self.platform);
                if guest.link.vitals.stage() == Stage::Booting {
                    self.watch(|watch, _| watch.hear(byte));
                }
            }
            Port::Chipset => {
                let now = self.model.clock.at(self.platform.read_tsc());
                let write = |chipset: &mut Chipset, courier: &Courier<P>| {
                    chipset.write_port(port, width, low32(value), now, &mut |m| courier.send(m))
                };
                if let Some(event) = self.chipset(write) {
                    self.stop(Reason::Power(event));
                }
            }
            Port::Pci => {
                let address = guest.pci.ports.lock().write(port, width, value);
                self.write_config(address, width, value);
            }
            Port::HypercallPage => self.register_frame(low32(value)),
            Port::Other => _ = self.outside(Space::Ports, port.into(), width, Some(value)),
        }
    }

    #[inline(always)]
    fn decode(&self, at: GuestPhysAddr) -> Address {
        let guest = self.model.guest;
        match GuestPhysAddr(at.0 & !(PAGE_SIZE - 1)) {
            page if page == self.model.lapic.page() => Address::LocalApic(at.page_offset()),
            layout::IO_APIC => Address::IoApic(at.page_offset()),
            _ if layout::ECAM.contains(&at.0) => {
                Address::Config(ConfigAddress::from_ecam(at.0.wrapping_sub(layout::ECAM.start)))
            }
            _ if let Some((function, at)) = guest.pci.at(at) => Address::Bar(function, at),
            _ => guest.watch.lock().dog.offset_of(at).map_or(Address::Other, Address::Watchdog),
        }
    }

    pub(super) fn read_memory(&mut self, at: GuestPhysAddr, width: Width) -> u64 {
        match self.decode(at) {
            Address::LocalApic(offset) => self.model.lapic.read_mmio(
                offset,
                width,
                self.model.clock.at(self.platform.read_tsc()),
            ),
            Address::IoApic(offset) => self.model.guest.chipset.lock().read_ioapic(offset, width),
            Address::Config(address) => self.read_config(address, width),
            Address::Bar(function, offset) => {
                self.function(function, |virtio, _| virtio.read_bar(offset, width))
            }
            Address::Watchdog(offset) => self.model.guest.watch.lock().dog.read_bar(offset),
            Address::Other => self.outside(Space::Memory, at.0, width, None),
        }
    }

    pub(super) fn write_memory(&mut self, at: GuestPhysAddr, width: Width, value: u64) {
        match self.decode(at) {
            Address::LocalApic(offset) => {
                let effect = self.model.lapic.write_mmio(
                    offset,
                    width,
                    value,
                    self.model.clock.at(self.platform.read_tsc()),
                );
                self.apic_written(effect);
            }
            Address::IoApic(offset) => {
                let now = self.model.clock.at(self.platform.read_tsc());
                self.chipset(|chipset, courier| {
                    chipset.write_ioapic(offset, width, value, now, &mut |m| courier.send(m));
                });
            }
            Address::Config(address) => self.write_config(address, width, value),
            Address::Bar(function, offset) => self.function(function, |virtio, courier| {
                virtio.write_bar(offset, width, value, &mut |m| courier.send_msi(m));
            }),
            Address::Watchdog(offset) => {
                self.watch(|watch, now| watch.dog.write_bar(offset, width, value, now));
            }
            Address::Other => _ = self.outside(Space::Memory, at.0, width, Some(value)),
        }
    }

    fn read_config(&mut self, address: Option<ConfigAddress>, width: Width) -> u64 {
        let Some(ConfigAddress { slot, register }) = address else { return u64::MAX };
        match self.model.guest.pci.in_slot(slot) {
            Some(function) => {
                self.function(function, |virtio, _| virtio.read_config(register, width))
            }
            None if slot == 0 => HostBridge.read_config(register, width),
            None if slot == slot::WATCHDOG => {
                self.model.guest.watch.lock().dog.read_config(register, width)
            }
            None => u64::MAX,
        }
    }

    fn write_config(&mut self, address: Option<ConfigAddress>, width: Width, value: u64) {
        let Some(ConfigAddress { slot, register }) = address else { return };
        if slot == slot::WATCHDOG {
            return self.watch(|watch, now| watch.dog.write_config(register, width, value, now));
        }
        let Some(function) = self.model.guest.pci.in_slot(slot) else { return };
        self.function(function, |virtio, courier| {
            virtio.write_config(register, width, value, &mut |m| courier.send_msi(m));
        });
        function.publish(&function.wired.lock());
    }

    /// Lets `act` use a PCI function. Work that this gives it falls to this vCPU, so the load is
    /// spread as the guest spreads its requests.
    pub(super) fn function<R>(
        &mut self,
        function: &Function,
        act: impl FnOnce(&mut dyn Virtio, &Courier<P>) -> R,
    ) -> R {
        let mut wired = function.wired.lock();
        let result = act(wired.virtio, &self.courier());
        self.follow_function(&mut wired, function.slot);
        result
    }

    #[inline(never)]
    fn follow_function(&mut self, wired: &mut Wired, slot: u8) {
        match wired.virtio.kind() {
            Kind::Net(nic) => self.follow_nic(nic),
            Kind::Leased(disk) => self.follow_disk(disk),
            Kind::Disk(disk) => self.count_requests(disk.take_counts()),
            Kind::Rng(_) | Kind::Outside => {}
        }
        let (level, busy) = wired.virtio.status();
        if core::mem::replace(&mut wired.interrupting, level) != level {
            self.chipset(|chipset, courier| {
                chipset.set_pci_irq(slot, level, &mut |m| courier.send(m))
            });
        }
        self.model.busy_slots = self.model.busy_slots & !(1 << slot) | u32::from(busy) << slot;
        if let Some(error) = wired.complaint() {
            let disk = slot.wrapping_sub(slot::FIRST_DISK);
            self.model.guest.notify(self.platform, format_args!(": disk {disk}: {error}"));
        }
    }

    /// Gives each device that has work one slice.
    #[inline(never)]
    pub(super) fn serve_devices(&mut self) {
        let Model { guest, busy_slots: busy, clock, .. } = *self.model;
        for function in guest.pci.in_slots(busy) {
            self.function(function, |virtio, courier| {
                let start = clock.at(courier.platform.read_tsc());
                virtio.serve(&guest.memory, &mut |m| courier.send_msi(m));
                if let Kind::Leased(disk) = virtio.kind() {
                    disk.pace_mut().end_pass(start, clock.at(courier.platform.read_tsc()));
                }
            });
        }
    }

    /// Lets `act` use the UART, then gives that what has been typed.
    pub(super) fn serial<R>(&mut self, act: impl FnOnce(&mut Uart) -> R) -> R {
        let guest = self.model.guest;
        let mut serial = guest.serial.lock();
        let result = act(&mut serial.uart);
        // The line must be seen to fall before it rises again, as the interrupt is an edge.
        let mut after = serial.uart.interrupt();
        let before = !serial.uart.take_edge() && after;
        while serial.uart.can_receive()
            && let Some(byte) = guest.link.input.pop()
        {
            serial.uart.receive(byte);
            after = serial.uart.interrupt();
        }
        for level in [before, after] {
            if core::mem::replace(&mut serial.interrupting, level) != level {
                self.set_isa_irq(irq::COM1, level);
            }
        }
        result
    }

    #[inline(never)]
    pub(super) fn set_isa_irq(&mut self, line: u8, level: bool) {
        self.chipset(|chipset, courier| chipset.set_isa_irq(line, level, &mut |m| courier.send(m)));
    }
}
