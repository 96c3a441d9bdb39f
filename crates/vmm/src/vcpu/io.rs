//! The port and the page that are a vCPU's own. Every other access goes to the bus.

use hardtack_cpu::{Platform, Vcpu};
use hardtack_manifest::layout::{port, rom};
use hardtack_types::{GuestPhysAddr, PAGE_SIZE, Width, low16, low32};

use super::context::ExitContext;
use crate::stop_reason::StopReason;

impl<V: Vcpu, P: Platform> ExitContext<'_, V, P> {
    pub(super) fn write_port(&mut self, port: u16, width: Width, value: u64) {
        if (port, width) == (port::HYPERCALL_PAGE, Width::Dword) {
            self.register_frame(low32(value));
        } else if (port, width) == (port::EXIT, Width::Word) {
            if let Some(reason) = StopReason::from_exit_code(low16(value)) {
                self.stop(reason);
            }
        } else if let Some(event) = self.bus().write_port(port, width, value) {
            self.stop(StopReason::Power(event));
        }
    }

    #[inline(always)]
    pub(super) fn read_mmio(&mut self, at: GuestPhysAddr, width: Width) -> u64 {
        if !self.is_apic(at) {
            return self.bus().read_mmio(at, width);
        }
        if self.is_direct_xapic()
            && let Some(value) = self.read_direct_xapic(at.page_offset())
        {
            return u64::from(value) & width.mask();
        }
        let now = self.now();
        self.state.lapic.read_mmio(at.page_offset(), width, now)
    }

    pub(super) fn write_mmio(&mut self, at: GuestPhysAddr, width: Width, value: u64) {
        if !self.is_apic(at) {
            return self.bus().write_mmio(at, width, value);
        }
        let is_direct = self.is_direct_xapic() && width == Width::Dword;
        if is_direct && self.write_direct_xapic(at.page_offset(), low32(value)).is_some() {
            return;
        }
        let now = self.now();
        let effect = self.state.lapic.write_mmio(at.page_offset(), width, value, now);
        self.apic_written(effect);
    }

    #[inline(always)]
    pub(super) fn is_rom(&self, at: GuestPhysAddr) -> bool {
        cfg!(feature = "firmware")
            && rom::RANGE.contains(&at.0)
            && self.state.guest.machine.config.firmware().is_some()
    }

    #[inline(always)]
    fn is_direct_xapic(&self) -> bool {
        self.state.is_direct() && self.state.lapic.is_present() && !self.state.lapic.is_x2apic()
    }

    #[inline(always)]
    fn is_apic(&self, at: GuestPhysAddr) -> bool {
        GuestPhysAddr(at.0 & !(PAGE_SIZE - 1)) == self.state.lapic.page()
    }
}
