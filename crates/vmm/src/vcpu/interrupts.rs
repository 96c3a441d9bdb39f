//! Between a vCPU's mailbox, its local APIC and the backend.

use core::sync::atomic::Ordering;

use hardtack_cpu::spec::gpr;
use hardtack_cpu::{ApicOffer, NmiStatus, Platform, Reset, State, Vcpu};
use hardtack_vdev::chipset::Chipset;
use hardtack_vdev::lapic::Effect;
use hardtack_vdev::message::Trigger;

use super::{Activity, Model, Run};
use crate::guest::Courier;
use crate::guest::reason::Reason;

impl<V: Vcpu, P: Platform> Run<'_, V, P> {
    /// Lets `act` use the chipset, and takes its next deadline on.
    pub(super) fn chipset<R>(&mut self, act: impl FnOnce(&mut Chipset, &Courier<P>) -> R) -> R {
        let Model { guest, peer: sender, .. } = *self.model;
        let courier = Courier { guest, sender, platform: self.platform };
        courier.chipset(&mut self.model.chipset_due, |chipset| act(chipset, &courier))
    }

    pub(super) fn read_mail(&mut self, backend: &mut V::Backend) {
        let Model { guest, peer, index, .. } = *self.model;
        if core::mem::take(&mut self.model.dormant) {
            guest.set_dormant(index, false);
        }
        if peer.mailbox.has_signals() {
            self.take_signals(backend);
        }
        peer.mailbox.take_vectors(|vector, level| {
            self.model.lapic.accept(vector, if level { Trigger::Level } else { Trigger::Edge });
        });
        if index == 0 && !guest.link.input.is_empty() {
            self.serial(|_| ());
        }
        if index == 0 && guest.is_closing() {
            self.heed_orders();
        }
        let news = &guest.link.network;
        if index == 0 && news.load(Ordering::Relaxed) && news.swap(false, Ordering::AcqRel) {
            self.poll_nics();
        }
        let news = &guest.link.storage;
        if index == 0 && news.load(Ordering::Relaxed) && news.swap(false, Ordering::AcqRel) {
            self.poll_disks(false);
        }
    }

    /// The first vCPU's part in the machine's shutdown.
    #[cold]
    fn heed_orders(&mut self) {
        let link = self.model.guest.link;
        if link.overdue.load(Ordering::Acquire) {
            self.stop(Reason::Unanswered);
        } else if link.button.swap(false, Ordering::Relaxed) {
            self.chipset(|chipset, courier| chipset.press_power_button(&mut |m| courier.send(m)));
        }
    }

    #[cold]
    fn take_signals(&mut self, backend: &mut V::Backend) {
        let mail = self.model.peer.mailbox.take();
        if mail.init {
            defmt::info!(
                "{=str}: vCPU {=u8} takes INIT",
                self.model.guest.config.name,
                self.model.index
            );
            self.model.lapic.init();
            self.apply(Effect::Readdressed);
            self.model.cpuid.follow_cr4(0);
            (self.model.activity, self.model.nmis) = (Activity::AwaitingStartup, 0);
            self.vcpu.reset(backend, Reset::Init, &State::real_mode(0));
        }
        if let (Some(page), Activity::AwaitingStartup) = (mail.startup, self.model.activity) {
            let mut state = State::real_mode(page);
            state.registers[gpr::RDX] = self.model.cpuid.get(1, 0).eax.into();
            self.vcpu.reset(backend, Reset::Init, &state);
            self.model.activity = Activity::Running;
        }
        if self.model.activity != Activity::AwaitingStartup {
            self.model.nmis = self.model.nmis.saturating_add(mail.nmis).min(2);
            self.model.paravirt.unhalt |= mail.unhalt;
        }
    }

    /// Hands the backend the NMIs that it will take. Returns whether to try again soon.
    #[inline]
    pub(super) fn send_nmis(&mut self) -> bool {
        while let Some(left) = self.model.nmis.checked_sub(1) {
            match self.vcpu.send_nmi() {
                NmiStatus::Taken => self.model.nmis = left,
                NmiStatus::Busy => return true,
                masked @ (NmiStatus::Masked | NmiStatus::MaskedForNow) => {
                    self.model.nmis = 1;
                    return masked == NmiStatus::MaskedForNow;
                }
            }
        }
        false
    }

    /// Tells the controller whose interrupt was on offer if the guest has taken it.
    #[inline]
    pub(super) fn acknowledge(&mut self) {
        if !self.model.offering_extint {
            return self.acknowledge_apic();
        }
        self.follow_cr8();
        if let Some(vector) = self.vcpu.taken() {
            self.chipset(|chipset, courier| {
                chipset.pic_acknowledge(vector, &mut |m| courier.send(m))
            });
        }
    }

    #[inline(always)]
    pub(super) fn acknowledge_apic(&mut self) {
        self.follow_cr8();
        if self.vcpu.posts_interrupts() && self.model.peer.posted.is_open() {
            return self.reborrow().recall_apic();
        }
        if let Some(vector) = self.vcpu.taken() {
            self.model.lapic.acknowledge(vector);
            if self.vcpu.ended() {
                let _edge_triggered = self.model.lapic.eoi();
            }
        }
        self.model.paravirt.eoi.collect(&self.model.guest.memory, &mut self.model.lapic);
    }

    /// The CPU has had the APIC, and what it holds now replaces the one request that it was given.
    #[inline(never)]
    fn recall_apic(&mut self) {
        let lapic = &mut self.model.lapic;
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
            self.model.lapic.set_cr8(class);
        }
    }

    /// Offers the most urgent interrupt, and returns whether there is one.
    #[inline]
    pub(super) fn offer(&mut self) -> bool {
        let Model { guest, index, ref lapic, .. } = *self.model;
        let extint = guest.extint().filter(|_| index == 0 && lapic.accepts_extint());
        self.model.offering_extint = extint.is_some();
        if extint.is_none() {
            return self.offer_apic();
        }
        self.vcpu.offer(extint);
        true
    }

    #[inline(always)]
    pub(super) fn offer_apic(&mut self) -> bool {
        let lapic = &self.model.lapic;
        let (requested, pending) = (lapic.highest_requested(), lapic.pending());
        let eoi_can_wait = lapic.eoi_can_wait_once_taken() && lapic.is_x2apic();
        self.vcpu.offer_apic(ApicOffer { requested, pending, eoi_can_wait });
        pending.is_some()
    }

    /// Lets the guest go on for a while without the APIC in software, until the next
    /// acknowledgement. This is the last thing before an entry that follows an offer.
    #[inline(always)]
    pub(super) fn spare_exits(&mut self, offered: bool) {
        if self.model.offering_extint {
            return;
        }
        if self.vcpu.posts_interrupts() && self.model.lapic.can_be_lent() {
            self.vcpu.lend_apic(self.model.peer.posted);
        } else {
            self.model.paravirt.eoi.arm(&self.model.guest.memory, &self.model.lapic, offered);
        }
    }

    /// Carries out what a write to the local APIC asked for.
    #[inline(never)]
    pub(super) fn apply(&mut self, effect: Effect) {
        match effect {
            Effect::None => {}
            Effect::Send(message) => self.courier().send(message),
            Effect::LevelEoi(vector) => {
                self.chipset(|chipset, courier| chipset.eoi(vector, &mut |m| courier.send(m)));
            }
            Effect::Readdressed => {
                self.model.peer.publish(self.model.lapic.address());
                self.model.cpuid.set(hardtack_cpu::cpuid::APIC, self.model.lapic.is_present());
            }
        }
    }

    /// Like [`Self::apply`], after a write that may have been to the task priority.
    pub(super) fn apic_written(&mut self, effect: Effect) {
        self.vcpu.set_cr8(self.model.lapic.cr8());
        self.apply(effect);
    }
}
