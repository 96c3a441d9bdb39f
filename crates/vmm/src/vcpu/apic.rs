//! Interrupt delivery: from a vCPU's mailbox, through its local APIC, to the backend.

use core::time::Duration;

use hardtack_cpu::spec::gpr;
use hardtack_cpu::{ApicOffer, NmiStatus, Platform, Reset, State, Vcpu};
use hardtack_vdev::lapic::Effect;
use hardtack_vdev::message::Trigger;

use super::context::{ExitContext, WORK_INTERVAL};
use super::state::{Activity, VcpuState};

/// An NMI that the guest cannot take yet is tried again within this many [`WORK_INTERVAL`]s.
const MAX_NMI_BACKOFF: u8 = 64;

impl<V: Vcpu, P: Platform> ExitContext<'_, V, P> {
    /// Takes what other CPUs posted before they rang this vCPU's doorbell.
    pub(super) fn read_mailbox(&mut self, backend: &mut V::Backend) {
        self.take_mail(backend);
        if !self.state.is_direct() {
            let result = self.bus().take_host_events();
            self.stop_on_error(result);
        }
    }

    /// The part of that which is the guest's own.
    #[inline(always)]
    pub(super) fn take_mail(&mut self, backend: &mut V::Backend) {
        let (VcpuState { guest, index, .. }, mailbox) =
            (&*self.state, &self.state.bus.vcpu.mailbox);
        if self.state.dormant {
            guest.lifecycle.set_dormant(&guest.machine, *index, false);
            self.state.dormant = false;
        }
        if mailbox.has_signals() {
            self.take_signals(backend);
        }
        let index = self.state.index;
        if let Some(passed) = self.state.guest.machine.passthrough()
            && passed.answer(index, &self.bus().router())
        {
            self.vcpu.flush_nested();
        }
        mailbox.take_vectors(|vector, level| {
            self.state.lapic.accept(vector, if level { Trigger::Level } else { Trigger::Edge });
        });
    }

    /// Takes INIT, SIPI, NMIs and kicks.
    #[cold]
    fn take_signals(&mut self, backend: &mut V::Backend) {
        let mail = self.state.bus.vcpu.mailbox.take();
        if mail.init {
            defmt::info!(
                "{=str}: vCPU {=u8} takes INIT",
                self.state.guest.machine.config.name,
                self.state.index
            );
            self.state.lapic.init();
            self.apply(Effect::Readdressed);
            self.state.cpuid.follow_cr4(0);
            (self.state.activity, self.state.nmis) = (Activity::WaitForSipi, 0);
            self.vcpu.reset(backend, Reset::Init, &State::real_mode(0));
            self.reset_direct_apic();
        }
        if let (Some(page), Activity::WaitForSipi) = (mail.startup, self.state.activity) {
            let mut state = State::real_mode(page);
            state.registers[gpr::RDX] = self.state.cpuid.get(1, 0).eax.into();
            self.vcpu.reset(backend, Reset::Init, &state);
            // A passed device may have interrupted it since.
            self.reset_direct_apic();
            self.state.activity = Activity::Running;
        }
        if self.state.activity != Activity::WaitForSipi {
            self.state.nmis = self.state.nmis.saturating_add(mail.nmis).min(2);
            self.state.paravirt.unhalt |= mail.unhalt;
        }
    }

    /// Hands the backend the NMIs that it will take. Returns whether to try again soon.
    #[inline]
    pub(super) fn inject_nmis(&mut self) -> bool {
        while let Some(left) = self.state.nmis.checked_sub(1) {
            match self.vcpu.send_nmi() {
                NmiStatus::Taken => (self.state.nmis, self.state.nmi_backoff) = (left, 0),
                NmiStatus::Busy => {
                    let doubled = self.state.nmi_backoff.saturating_mul(2);
                    self.state.nmi_backoff = doubled.clamp(1, MAX_NMI_BACKOFF);
                    return true;
                }
                masked @ (NmiStatus::Masked | NmiStatus::MaskedForNow) => {
                    (self.state.nmis, self.state.nmi_backoff) = (1, 0);
                    return masked == NmiStatus::MaskedForNow;
                }
            }
        }
        false
    }

    /// How long the guest runs before its NMI is tried again. Only an instruction ends an interrupt
    /// shadow, and below another hypervisor an entry can take so long that the timer expires before
    /// the first. So each refusal in a row doubles the time.
    pub(super) fn nmi_retry_interval(&self) -> Duration {
        WORK_INTERVAL.saturating_mul(self.state.nmi_backoff.max(1).into())
    }

    /// Tells the controller whose interrupt was on offer if the guest has taken it.
    #[inline]
    pub(super) fn acknowledge(&mut self) {
        if !self.state.offering_extint {
            return self.acknowledge_apic();
        }
        self.follow_cr8();
        if let Some(vector) = self.vcpu.taken() {
            self.bus().chipset(|chipset, router| {
                chipset.pic_acknowledge(vector, &mut |m| router.send(m))
            });
        }
    }

    #[inline(always)]
    pub(super) fn acknowledge_apic(&mut self) {
        self.follow_cr8();
        if self.vcpu.posts_interrupts() && self.state.bus.vcpu.posted.is_open() {
            return self.reborrow().recall_apic();
        }
        if let Some(vector) = self.vcpu.taken() {
            self.state.lapic.acknowledge(vector);
            if self.vcpu.ended() {
                let _edge_triggered = self.state.lapic.eoi();
            }
        }
        self.state.paravirt.eoi.collect(&self.state.guest.machine.memory, &mut self.state.lapic);
    }

    /// Ends virtual-interrupt delivery. What the virtual APIC holds now replaces the one request
    /// that it was given.
    #[inline(never)]
    fn recall_apic(&mut self) {
        let lapic = &mut self.state.lapic;
        if let Some(lent) = lapic.highest_requested() {
            lapic.acknowledge(lent);
            let _edge_triggered = lapic.eoi();
        }
        self.vcpu.recall_apic(|vector, in_service| {
            lapic.accept(vector, Trigger::Edge);
            if in_service {
                lapic.acknowledge(vector);
            }
        });
    }

    #[inline(always)]
    fn follow_cr8(&mut self) {
        if let Some(class) = self.vcpu.written_cr8() {
            self.state.lapic.set_cr8(class);
        }
    }

    /// Offers the most urgent interrupt, and returns whether there is one.
    #[inline]
    pub(super) fn offer_interrupt(&mut self) -> bool {
        let extint = self.state.bus.machine.interrupts.extint();
        let extint = extint.filter(|_| self.state.is_bsp() && self.state.lapic.accepts_extint());
        self.state.offering_extint = extint.is_some();
        if extint.is_none() {
            return self.offer_apic();
        }
        self.vcpu.offer(extint);
        true
    }

    #[inline(always)]
    pub(super) fn offer_apic(&mut self) -> bool {
        let lapic = &self.state.lapic;
        let (requested, pending) = (lapic.highest_requested(), lapic.pending());
        let eoi_can_wait = lapic.eoi_can_wait_once_taken() && lapic.is_x2apic();
        self.vcpu.offer_apic(ApicOffer { requested, pending, eoi_can_wait });
        pending.is_some()
    }

    /// Turns on virtual-interrupt delivery or else the paravirtual EOI, until the next
    /// acknowledgement. This is the last thing before an entry that follows an offer.
    #[inline(always)]
    pub(super) fn arm_apic_assists(&mut self, offered: bool) {
        if self.state.offering_extint {
            return;
        }
        if self.vcpu.posts_interrupts() && self.state.lapic.can_be_lent() {
            self.vcpu.lend_apic(self.state.bus.vcpu.posted);
        } else {
            let memory = &self.state.guest.machine.memory;
            self.state.paravirt.eoi.arm(memory, &self.state.lapic, offered);
        }
    }

    /// Carries out what a write to the local APIC asked for.
    #[inline(never)]
    pub(super) fn apply(&mut self, effect: Effect) {
        match effect {
            Effect::None => {}
            Effect::Send(message) => self.bus().router().send(message),
            Effect::LevelEoi(vector) => {
                self.bus().chipset(|chipset, router| chipset.eoi(vector, &mut |m| router.send(m)));
            }
            Effect::Readdressed => {
                self.state.bus.vcpu.set_address(self.state.lapic.address());
                self.state.cpuid.set(hardtack_cpu::cpuid::APIC, self.state.lapic.is_present());
            }
        }
    }

    /// Like [`Self::apply`], after a write that may have been to the task priority.
    pub(super) fn apic_written(&mut self, effect: Effect) {
        self.vcpu.set_cr8(self.state.lapic.cr8());
        self.apply(effect);
    }
}
