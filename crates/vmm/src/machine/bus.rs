//! One vCPU's access to its guest's devices. Where no device answers, a read gives all ones.

use core::fmt;
use core::sync::atomic::Ordering;

use hardtack_cpu::{Clock, Platform};
use hardtack_manifest::layout::{ECAM, IO_APIC, irq};
use hardtack_mmu::GuestMemory;
use hardtack_types::{GuestPhysAddr, Instant, PAGE_SIZE, Severity, Width, low8, low32};
use hardtack_vdev::chipset::Chipset;
use hardtack_vdev::message::Message;
use hardtack_vdev::msi::Msi;
use hardtack_vdev::pci::{ConfigAddress, PortRead};
use hardtack_vdev::power::PowerEvent;
use hardtack_vdev::uart::Uart;

use super::attached::{Attached, Location, State};
use super::device::{BusDevice, DeviceIo, PollReason};
use super::interrupts::InterruptRouter;
use super::pc::Machine;
use super::pending::{PendingWork, members};
use super::ports::Port;
use super::vcpu_handle::VcpuHandle;
use crate::scheduler::Waker;
use crate::stats::{GuestStats, Stage};
use crate::stop_reason::StopReason;

/// A vCPU's connection to its machine, for one boot.
pub(crate) struct BusState {
    pub machine: &'static Machine,
    pub vcpu: &'static VcpuHandle,
    /// The guest's clock.
    pub clock: Clock,
    pub pending: PendingWork,
    /// The mask of the vCPUs whose device work this task does: a vCPU's own bit. A task that stands
    /// in for several takes the signals of the lowest.
    pub acts_for: u64,
}

pub(crate) struct Bus<'a, P> {
    pub state: &'a mut BusState,
    pub platform: &'a P,
}

/// Accesses.
impl<P: Platform> Bus<'_, P> {
    /// Reads a port of the UART or the chipset. This is safe for the fast path.
    #[inline(never)]
    pub fn read_port_fastpath(mut self, port: u16, width: Width) -> Option<u64> {
        match Port::decode(port, width) {
            Port::Serial(offset) => Some(u64::from(self.serial(|uart| uart.read(offset))) | !0xff),
            Port::Chipset => {
                let now = self.now();
                let value = self.chipset(|chipset, router| {
                    chipset.read_port(port, width, now, &mut |m| router.send(m))
                });
                Some(value.map_or(u64::MAX, u64::from))
            }
            Port::PciConfig | Port::Other => None,
        }
    }

    pub fn read_port(mut self, port: u16, width: Width) -> u64 {
        match Port::decode(port, width) {
            Port::Serial(_) | Port::Chipset => {
                self.read_port_fastpath(port, width).unwrap_or(u64::MAX)
            }
            Port::PciConfig => {
                let ports = *self.state.machine.config_ports.lock();
                match (ports.selected(port), ports.read(port, width)) {
                    (Some(offset), _) => self.read_config(offset, width),
                    (None, PortRead::Value(value)) => value,
                    (None, PortRead::Config(_)) => u64::MAX,
                }
            }
            Port::Other => self.read_window(true, port.into(), width),
        }
    }

    /// Returns the reset or power-off that the write asks for.
    pub fn write_port(mut self, port: u16, width: Width, value: u64) -> Option<PowerEvent> {
        match Port::decode(port, width) {
            Port::Serial(offset) => self.write_serial(offset, low8(value)),
            Port::Chipset => {
                let now = self.now();
                return self.chipset(|chipset, router| {
                    chipset.write_port(port, width, low32(value), now, &mut |m| router.send(m))
                });
            }
            Port::PciConfig => {
                let mut ports = self.state.machine.config_ports.lock();
                ports.write(port, width, value);
                let selected = ports.selected(port);
                drop(ports);
                self.write_config(selected?, width, value);
            }
            Port::Other => self.write_window(true, port.into(), width, value),
        }
        None
    }

    /// The fixed addresses come first, as a guest can put a BAR anywhere.
    #[inline(always)]
    pub fn read_mmio(mut self, at: GuestPhysAddr, width: Width) -> u64 {
        if at.0 & !(PAGE_SIZE - 1) == IO_APIC.0 {
            self.state.machine.interrupts.chipset.lock().read_ioapic(at.page_offset(), width)
        } else if ECAM.contains(&at.0) {
            self.read_config(at.0.wrapping_sub(ECAM.start), width)
        } else {
            self.read_window(false, at.0, width)
        }
    }

    #[inline]
    pub fn write_mmio(mut self, at: GuestPhysAddr, width: Width, value: u64) {
        if at.0 & !(PAGE_SIZE - 1) == IO_APIC.0 {
            let now = self.now();
            self.chipset(|chipset, router| {
                chipset.write_ioapic(at.page_offset(), width, value, now, &mut |m| router.send(m));
            });
        } else if ECAM.contains(&at.0) {
            self.write_config(at.0.wrapping_sub(ECAM.start), width, value);
        } else {
            self.write_window(false, at.0, width, value);
        }
    }

    /// Whether the device at `at` had work left when this vCPU last touched it.
    pub fn is_busy(&self, at: GuestPhysAddr) -> bool {
        let device = self.state.machine.devices.at(false, at.0);
        device.is_some_and(|(device, _)| self.state.pending.busy & 1 << device.index != 0)
    }

    #[inline]
    fn read_window(&mut self, is_port: bool, at: u64, width: Width) -> u64 {
        let Some((attached, offset)) = self.state.machine.devices.at(is_port, at) else {
            let passed = self.state.machine.passthrough();
            return passed.and_then(|it| it.read(is_port, at, width)).unwrap_or(u64::MAX);
        };
        let state = &mut *attached.state.lock();
        let value = state.device.read(offset, width, self);
        if attached.reads_have_effects {
            self.update(attached, state);
        }
        value
    }

    #[inline]
    fn write_window(&mut self, is_port: bool, at: u64, width: Width, value: u64) {
        if let Some((attached, offset)) = self.state.machine.devices.at(is_port, at) {
            self.with_device(attached, |device, io| device.write(offset, width, value, io));
        } else if let Some(passed) = self.state.machine.passthrough() {
            passed.write(is_port, at, width, value, &self.state.machine.interrupts);
        }
    }

    /// The virtual function at an `offset` in ECAM, and the register.
    fn function_at(&self, offset: u64) -> Option<(&'static Attached, u16)> {
        let ConfigAddress { slot, register } = ConfigAddress::from_ecam(offset)?;
        Some((self.state.machine.devices.in_slot(slot)?, register))
    }

    fn read_config(&mut self, offset: u64, width: Width) -> u64 {
        let Some((attached, register)) = self.function_at(offset) else {
            let passed = self.state.machine.passthrough();
            return passed.and_then(|it| it.read_config(offset, width)).unwrap_or(u64::MAX);
        };
        self.with_device(attached, |device, _| device.read_config(register, width))
    }

    fn write_config(&mut self, offset: u64, width: Width, value: u64) {
        if let Some((attached, register)) = self.function_at(offset) {
            self.with_device(attached, |device, io| {
                device.write_config(register, width, value, io)
            });
            attached.follow_bar();
        } else if let Some(passed) = self.state.machine.passthrough() {
            passed.write_config(offset, width, value, &self.router());
        }
    }

    fn write_serial(&mut self, offset: u16, value: u8) {
        let Machine { reporter, health, .. } = self.state.machine;
        let sent = self
            .serial(|uart| uart.write(offset, value).inspect(|&byte| reporter.channel.write(byte)));
        let Some(byte) = sent else { return };
        reporter.console.wake(self.platform);
        if reporter.channel.vitals.stage() == Stage::Booting {
            let mut state = health.state.lock();
            state.device.see_output(byte);
            self.update(*health as &Attached, &mut *state);
        }
    }
}

/// Work outside accesses. An error stops the guest.
impl<P: Platform> Bus<'_, P> {
    /// Polls the devices whose deadline has come, and gives each busy one a slice.
    #[inline(always)]
    pub fn run_due_work(mut self, now: Instant) -> Result<(), StopReason> {
        if now >= self.state.pending.chipset_due {
            self.chipset(|chipset, router| chipset.advance(now, &mut |m| router.send(m)));
        }
        if now >= self.state.pending.devices_due {
            let expired = self.state.pending.expired(now);
            self.reborrow().poll(expired, PollReason::Deadline)?;
        }
        match self.state.pending.busy {
            0 => Ok(()),
            busy => self.poll(busy, PollReason::Work),
        }
    }

    /// When the task's doorbell has rung: takes what the host's services have sent it.
    #[inline(always)]
    pub fn take_host_events(mut self) -> Result<(), StopReason> {
        let (machine, vcpu) = (self.state.machine, self.state.acts_for.trailing_zeros() as usize);
        if vcpu == 0 {
            self.take_operator_events()?;
        }
        for &(signal, devices) in &machine.devices.signals {
            let flag = machine.reporter.channel.flag(signal, vcpu);
            if flag.load(Ordering::Relaxed) && flag.swap(false, Ordering::AcqRel) {
                self.reborrow().poll(devices, PollReason::Backend)?;
            }
        }
        Ok(())
    }

    /// Takes what the console and the supervisor have sent, which goes to the BSP.
    #[inline(always)]
    fn take_operator_events(&mut self) -> Result<(), StopReason> {
        let channel = self.state.machine.reporter.channel;
        if !channel.input.is_empty() {
            self.serial(|_| ());
        }
        if channel.is_shutting_down() {
            core::hint::cold_path();
            if channel.must_stop.load(Ordering::Acquire) {
                return Err(StopReason::ShutdownTimeout);
            }
            #[cfg(any(test, feature = "handover"))]
            if channel.must_pause.load(Ordering::Relaxed) {
                return Err(StopReason::Handover);
            }
            if channel.power_button.swap(false, Ordering::Relaxed) {
                self.chipset(|chipset, router| chipset.press_power_button(&mut |m| router.send(m)));
            }
        }
        Ok(())
    }

    /// Polls each of a set of devices.
    #[inline(never)]
    pub fn poll(mut self, set: u64, reason: PollReason) -> Result<(), StopReason> {
        let all = &self.state.machine.devices.all;
        members(set).map_while(|index| all.get(index)).try_for_each(|attached| {
            self.with_device(attached, |device, io| device.poll(reason, io))
        })
    }
}

/// Locking a device, and updating its interrupt line and pending work afterwards.
impl<P: Platform> Bus<'_, P> {
    /// A copy for a call that is not inlined, which lets the original stay in registers.
    #[inline(always)]
    fn reborrow(&mut self) -> Bus<'_, P> {
        Bus { state: self.state, platform: self.platform }
    }

    #[inline]
    pub fn router(&self) -> InterruptRouter<'_, P> {
        let BusState { machine, vcpu, .. } = *self.state;
        InterruptRouter { controller: &machine.interrupts, sender: vcpu, platform: self.platform }
    }

    /// Lets `act` use the chipset, whose deadline this vCPU then keeps.
    pub fn chipset<R>(&mut self, act: impl FnOnce(&mut Chipset, &InterruptRouter<P>) -> R) -> R {
        let (mut chipset, router) = (self.state.machine.interrupts.chipset.lock(), self.router());
        let result = act(&mut chipset, &router);
        self.state.pending.chipset_due = router.update_chipset(&chipset);
        result
    }

    /// Lets `act` use the UART, and then feeds the UART what has been typed.
    fn serial<R>(&mut self, act: impl FnOnce(&mut Uart) -> R) -> R {
        let machine = self.state.machine;
        let mut serial = machine.serial.lock();
        let result = act(&mut serial.uart);
        // The line must be seen to fall before it rises again, as the interrupt is an edge.
        let mut after = serial.uart.interrupt();
        let before = !serial.uart.take_edge() && after;
        while serial.uart.can_receive()
            && let Some(byte) = machine.reporter.channel.input.pop()
        {
            serial.uart.receive(byte);
            after = serial.uart.interrupt();
        }
        for level in [before, after] {
            if core::mem::replace(&mut serial.irq, level) != level {
                self.set_irq(Location::Ports(Some(irq::COM1)), level);
            }
        }
        result
    }

    #[inline]
    fn with_device<R>(
        &mut self,
        attached: &Attached,
        act: impl FnOnce(&mut dyn BusDevice, &dyn DeviceIo) -> R,
    ) -> R {
        let state = &mut *attached.state.lock();
        let result = act(&mut state.device, self);
        self.update(attached, state);
        result
    }

    /// Records the interrupt level, the deadline and the work of a locked device.
    #[inline(never)]
    fn update(&mut self, attached: &Attached, state: &mut State) {
        let status = state.device.update(self);
        self.state.pending.record(attached.index, status);
        if core::mem::replace(&mut state.irq, status.irq) != status.irq {
            self.set_irq(attached.location, status.irq);
        }
    }

    #[inline(never)]
    fn set_irq(&mut self, location: Location, level: bool) {
        self.chipset(|chipset, router| {
            let send = &mut |message| router.send(message);
            if let Location::Pci(slot) = location {
                chipset.set_pci_irq(slot, level, send);
            } else if let Some(line) = location.isa_line() {
                chipset.set_isa_irq(line, level, send);
            }
        });
    }
}

impl<P: Platform> DeviceIo for Bus<'_, P> {
    #[inline]
    fn now(&self) -> Instant {
        self.state.clock.at(self.platform.read_tsc())
    }

    fn config(&self) -> &hardtack_manifest::Guest {
        &self.state.machine.config
    }

    fn memory(&self) -> &GuestMemory {
        &self.state.machine.memory
    }

    fn stats(&self) -> &GuestStats {
        &self.state.machine.reporter.channel.vitals
    }

    fn send_msi(&self, msi: Msi) {
        if let Some(message) = Message::from_msi(msi) {
            self.router().send(message);
        }
    }

    fn acts_for(&self) -> u64 {
        self.state.acts_for
    }

    fn target(&self, msi: Msi) -> Option<u8> {
        self.state.machine.interrupts.first_match(&Message::from_msi(msi)?)?.try_into().ok()
    }

    fn wake(&self, service: &Waker) {
        service.wake(self.platform);
    }

    fn log(&self, text: fmt::Arguments) {
        self.state.machine.reporter.log(self.platform, Severity::Error, text);
    }

    fn set_ready(&self) {
        let reporter = &self.state.machine.reporter;
        reporter.log(self.platform, Severity::Notice, format_args!(" is ready"));
        reporter.set_stage(self.platform, Stage::Running);
    }
}
