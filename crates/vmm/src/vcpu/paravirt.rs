//! KVM's paravirtual interface (Linux's Documentation/virt/kvm/x86), and the appliance's own
//! hypercalls.

use core::num::NonZeroU64;

use hardtack_cpu::spec::gpr;
use hardtack_cpu::{Platform, Vcpu};
use hardtack_emulate::CodeSize;
use hardtack_manifest::Hypercalls as Callers;
use hardtack_types::{GuestPhysAddr, GuestRam, Instant, PAGE_SIZE, Vector, Width, low8, to_usize};
use hardtack_vdev::kvmclock::{Scale, TimeInfo, WallClock};
use hardtack_vdev::message::{DeliveryMode, Destination, Message, Trigger};
use zerocopy::IntoBytes;

use super::context::{ExitContext, WORK_INTERVAL};
use super::pv_eoi;
use super::state::PvState;
use crate::hypercall::{
    Call, FIRST, FORBIDDEN, Hypercalls, INVALID, KVM_LIMIT, Page, REGISTER_PAGE, RING, UNKNOWN,
};

const WALL_CLOCK: u32 = 0x4b56_4d00;
const SYSTEM_TIME: u32 = 0x4b56_4d01;
const SYSTEM_TIME_ENABLED: u64 = 1;

const POLL_IRQ: u64 = 1;
const KICK_CPU: u64 = 5;
const CLOCK_PAIRING: u64 = 9;
const SEND_IPI: u64 = 10;
const BAD_ADDRESS: u64 = 14u64.wrapping_neg();
const NOT_SUPPORTED: u64 = 95u64.wrapping_neg();

impl PvState {
    pub fn read_msr(&self, number: u32) -> Option<u64> {
        match number {
            WALL_CLOCK => Some(self.wall_clock),
            SYSTEM_TIME => Some(self.system_time),
            pv_eoi::MSR => Some(self.eoi.read()),
            _ => None,
        }
    }
}

impl<V: Vcpu, P: Platform> ExitContext<'_, V, P> {
    /// As in KVM, an address that is not RAM is no fault, and gets nothing.
    pub(super) fn write_paravirt_msr(&mut self, number: u32, value: u64) -> Option<()> {
        let guest = self.state.guest;
        match number {
            WALL_CLOCK => {
                self.state.paravirt.wall_clock = value;
                // Linux asks kvmclock for the date where on a PC it reads the RTC.
                let by_rtc = guest.machine.interrupts.chipset.lock().date_at(Instant::ZERO);
                let by_host = guest.lifecycle.source.date_of(self.state.epoch);
                let boot = WallClock::new(by_rtc.unwrap_or(by_host));
                let _in_ram = boot.publish(&guest.machine.memory, GuestPhysAddr(value));
            }
            SYSTEM_TIME => {
                self.state.paravirt.system_time = value;
                self.publish_time();
            }
            pv_eoi::MSR => self.state.paravirt.eoi.write(value)?,
            _ => return None,
        }
        Some(())
    }

    /// The TSC's rate never changes, so this is needed only when the guest moves the page or the
    /// TSC.
    pub(super) fn publish_time(&mut self) {
        let state = &*self.state;
        let hz = NonZeroU64::new(state.bus.clock.hz());
        if let Some(hz) = hz.filter(|_| state.paravirt.system_time & SYSTEM_TIME_ENABLED != 0) {
            let tsc_at_boot = state.epoch.tsc.wrapping_add(state.tsc_offset);
            let at = GuestPhysAddr(state.paravirt.system_time & !SYSTEM_TIME_ENABLED);
            let is_stable = self.platform.tscs_agree();
            let time = TimeInfo::new(tsc_at_boot, Instant::ZERO, Scale::new(hz), is_stable);
            let _in_ram = time.publish(&state.guest.machine.memory, at);
        }
    }

    /// The call in the guest's registers, and the mask of their width.
    #[inline(always)]
    fn call(&mut self) -> (Call<'static>, u64) {
        let long = self.vcpu.code_size() == CodeSize::Bits64;
        let mask = if long { Width::Qword } else { Width::Dword }.mask();
        let (privilege, guest) = (self.vcpu.privilege(), self.state.guest);
        let r = self.vcpu.registers();
        let call = Call {
            number: r[gpr::RAX] & mask,
            arguments: [
                r[gpr::RBX] & mask,
                r[gpr::RCX] & mask,
                r[gpr::RDX] & mask,
                r[gpr::RSI] & mask,
            ],
            privilege,
            guest: &guest.machine.config.name,
            memory: &guest.machine.memory,
        };
        (call, mask)
    }

    #[inline(always)]
    fn may_call(&self, call: &Call) -> bool {
        match self.state.guest.machine.config.hypercalls {
            Callers::Off => false,
            Callers::Kernel => call.privilege == 0,
            Callers::User => true,
        }
    }

    #[inline(always)]
    fn answer(&mut self, result: u64) {
        self.vcpu.registers()[gpr::RAX] = result;
        self.vcpu.skip();
    }

    /// Answers a call that needs no more than the fast path, and returns whether it was one.
    #[inline(always)]
    pub(super) fn hypercall_fastpath<H: Hypercalls>(&mut self) -> bool {
        let (call, mask) = self.call();
        let result = match call.number {
            ..KVM_LIMIT | REGISTER_PAGE if call.privilege != 0 => FORBIDDEN,
            ..KVM_LIMIT => return false,
            _ if !self.may_call(&call) => FORBIDDEN,
            FIRST.. => H::call(&call).unwrap_or(UNKNOWN),
            REGISTER_PAGE => return false,
            RING => self.reborrow().ring(),
            _ => UNKNOWN,
        };
        self.answer(result & mask);
        true
    }

    /// Answers the calls that [`Self::hypercall_fastpath`] left, whose callers are in ring 0.
    pub(super) fn hypercall(&mut self) {
        let (Call { number, arguments: [a0, a1, a2, a3], .. }, mask) = self.call();
        let result = match number {
            POLL_IRQ => 0,
            KICK_CPU => self.unhalt(a1),
            CLOCK_PAIRING if a1 != 0 => NOT_SUPPORTED,
            CLOCK_PAIRING => self.pair_clocks(GuestPhysAddr(a0)),
            SEND_IPI => {
                self.send_ipis(u128::from(a0) | u128::from(a1) << mask.count_ones(), a2, a3)
            }
            REGISTER_PAGE => self.register_page(GuestPhysAddr(a0), a1),
            _ => UNKNOWN,
        };
        self.answer(result & mask);
    }

    fn unhalt(&mut self, apic_id: u64) -> u64 {
        if let Some(handle) = self.state.guest.machine.interrupts.vcpus.get(to_usize(apic_id)) {
            handle.mailbox.post_unhalt();
            self.bus().router().wake(handle);
        }
        0
    }

    /// Writes a `kvm_clock_pairing`: the date, and the guest's TSC at that moment.
    fn pair_clocks(&mut self, at: GuestPhysAddr) -> u64 {
        let (state, tsc) = (&*self.state, self.platform.read_tsc());
        let booted = state.guest.lifecycle.source.date_of(state.epoch);
        let date = booted.saturating_add(state.bus.clock.at(tsc).since(Instant::ZERO));
        let pairing = [
            date.as_secs(),
            date.subsec_nanos().into(),
            tsc.wrapping_add(state.tsc_offset),
            0,
            0,
            0,
            0,
            0,
        ];
        state.guest.machine.memory.write(at, pairing.as_bytes()).map_or(BAD_ADDRESS, |()| 0)
    }

    /// Sends `command` to each APIC ID whose distance above `lowest` is in `targets`, and counts
    /// them.
    fn send_ipis(&mut self, targets: u128, lowest: u64, command: u64) -> u64 {
        let mode = match command & !0xff {
            0 => DeliveryMode::Fixed,
            0x400 => DeliveryMode::Nmi,
            _ => return INVALID,
        };
        let wanted = |id: &u8| {
            let distance = u64::from(*id).checked_sub(lowest);
            distance.is_some_and(|distance| targets >> distance & 1 != 0)
        };
        let ids = 0..self.state.guest.machine.config.cpus;
        let send = |id: u8| {
            let (destination, vector) = (Destination::Physical(id.into()), Vector(low8(command)));
            self.bus().router().send(Message { destination, mode, vector, trigger: Trigger::Edge });
            1
        };
        ids.filter(wanted).map(send).sum()
    }

    fn register_page(&mut self, at: GuestPhysAddr, vector: u64) -> u64 {
        let guest = self.state.guest;
        let is_valid = at.page_offset() == 0 && guest.machine.memory.load_u64(at).is_ok();
        if !is_valid || !matches!(vector, 0 | 32..=255) {
            return INVALID;
        }
        *guest.hypercall_page.lock() = (at.0 != 0).then_some(at.0 | vector);
        0
    }

    /// Registers the page by its frame number, for a process. The port is open to it only if
    /// its kernel trusts it with the hardware.
    pub(super) fn register_frame(&mut self, frame: u32) {
        if self.state.guest.machine.config.hypercalls != Callers::Off {
            self.register_page(GuestPhysAddr(u64::from(frame).wrapping_mul(PAGE_SIZE)), 0);
        }
    }

    /// The work waits for the next exit that leaves the fast path, which the timer makes sure of.
    #[inline(never)]
    fn ring(&mut self) -> u64 {
        if self.state.guest.hypercall_page.lock().is_none() {
            return INVALID;
        }
        if !core::mem::replace(&mut self.state.paravirt.ringing, true) {
            self.state.outer_due =
                self.state.outer_due.min(self.platform.host_time().after(WORK_INTERVAL));
            self.set_timer();
        }
        0
    }

    #[cold]
    pub(super) fn answer_doorbell<H: Hypercalls>(&mut self) {
        self.state.paravirt.ringing = false;
        let guest = self.state.guest;
        // Held throughout, so that a page which has been taken back is never written again.
        let registered = guest.hypercall_page.lock();
        let Some(page) = *registered else { return };
        let at = GuestPhysAddr(page & !(PAGE_SIZE - 1));
        H::doorbell(&Page { guest: &guest.machine.config.name, memory: &guest.machine.memory, at });
        if low8(page) != 0 {
            self.state.lapic.accept(Vector(low8(page)), Trigger::Edge);
        }
    }
}
