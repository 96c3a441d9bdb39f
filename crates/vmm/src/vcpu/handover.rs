//! A vCPU's part in pausing its guest for a handover, and in resuming it. Only its own CPU can reach its
//! registers.

use core::sync::atomic::Ordering::Relaxed;

use hardtack_cpu::direct::SavedApic;
use hardtack_cpu::{Backend, Platform, SavedVcpu, Vcpu};
use hardtack_types::Instant;
use hardtack_types::snapshot::{Archive, Snapshot};
use hardtack_vdev::lapic::Effect;

use super::context::{ExitContext, WORK_INTERVAL};
use super::state::{Activity, VcpuState};
use super::task::VcpuTask;
use crate::guest::Guest;
use crate::lifecycle::{Epoch, Turn};
use crate::machine::device::PollReason;
use crate::scheduler::{Context, Poll};

impl<B: Backend, H> VcpuTask<B, H> {
    /// Takes a step, if the guest is being paused or resumed.
    #[inline(never)]
    pub(super) fn hand_over<P: Platform>(&mut self, context: &mut Context<B, P>) -> Option<Poll> {
        let (Guest { machine, lifecycle, .. }, index) = (self.state.guest, self.state.index);
        let turn = lifecycle.turn(index)?;
        let Context { backend, platform, plan, shared, .. } = context;
        platform.keep_watch(platform.host_time());
        if self.state.is_direct() {
            platform.lend_apic();
        }
        match turn {
            _ if !self.is_parked() => {
                self.suspended = core::mem::replace(&mut self.state.activity, Activity::Parked);
                lifecycle.note_pause(self.state.epoch, platform.host_time());
                lifecycle.park(machine, platform, index);
            }
            Turn::Wait => return Some(Poll::Sleep(Instant::NEVER)),
            Turn::Drain => {
                let is_drained = self.drain(platform);
                if !lifecycle.end_drain(machine, platform, is_drained) {
                    return Some(Poll::Nap(platform.host_time().after(WORK_INTERVAL)));
                }
            }
            Turn::Save => {
                self.state.activity = self.suspended;
                let cx =
                    &mut ExitContext { vcpu: &mut self.vcpu, state: &mut self.state, platform };
                let is_saved = lifecycle.record(index).save(&mut |it| cx.save(backend, it));
                self.state.activity = Activity::Parked;
                lifecycle.end_turn(machine, platform, index, is_saved);
            }
            Turn::Restore(epoch) => {
                self.state.power_on(epoch, platform, plan);
                let cx =
                    &mut ExitContext { vcpu: &mut self.vcpu, state: &mut self.state, platform };
                let is_restored =
                    lifecycle.record(index).restore(&mut |it| cx.restore(backend, it));
                if is_restored && *shared && !self.state.is_direct() {
                    self.vcpu.watch_spinning(backend);
                }
                self.suspended = core::mem::replace(&mut self.state.activity, Activity::Parked);
                lifecycle.end_turn(machine, platform, index, is_restored);
            }
        }
        Some(Poll::Again)
    }

    /// Gives a slice to each device that has requests with a drive, in place of all the vCPUs. Returns
    /// whether there was none.
    fn drain(&mut self, platform: &mut impl Platform) -> bool {
        let devices = self.state.guest.machine.devices.all.iter();
        let draining = devices.filter(|it| it.state.lock().device.is_draining());
        let set = draining.fold(0, |set, it| set | 1 << it.index);
        self.state.bus.acts_for = u64::MAX;
        let mut cx = ExitContext { vcpu: &mut self.vcpu, state: &mut self.state, platform };
        for reason in [PollReason::Idle, PollReason::Work] {
            let _never_fails = cx.bus().poll(set, reason);
        }
        set == 0
    }

    /// Goes on as it was restored, if the boot of `epoch`, which it has joined, is the restored one.
    pub(super) fn resume(&mut self, epoch: Epoch, platform: &mut impl Platform) -> bool {
        let activity = core::mem::replace(&mut self.suspended, Activity::Parked);
        if activity == Activity::Parked
            || !self.state.guest.lifecycle.saved.is_resumed.load(Relaxed)
        {
            return false;
        }
        self.state.activity = activity;
        if let Some(bsp) = &mut self.bsp {
            bsp.resume(epoch);
            self.state.bus.pending.chipset_due = Instant::ZERO;
            let mut cx = ExitContext { vcpu: &mut self.vcpu, state: &mut self.state, platform };
            // Each device then says what it needs, as it may be told of a deadline early.
            let result = cx.bus().poll(u64::MAX, PollReason::Deadline);
            cx.stop_on_error(result);
        }
        let _already_here = self.state.bus.vcpu.waker.bell.ring();
        true
    }
}

impl<V: Vcpu, P: Platform> ExitContext<'_, V, P> {
    /// Once nothing sends the vCPU any more interrupts.
    fn save(&mut self, backend: &mut V::Backend, archive: &mut Archive) {
        self.take_mail(backend);
        let saved = &mut SavedVcpu::default();
        let nmis = self.vcpu.save(backend, saved);
        archive.require(nmis.is_some());
        self.state.nmis = self.state.nmis.saturating_add(nmis.unwrap_or(0)).min(2);
        self.state.visit(saved, &mut self.platform.save_lent_apic(), archive);
    }

    /// Follows a power-on of the vCPU's state.
    fn restore(&mut self, backend: &mut V::Backend, archive: &mut Archive) {
        let (saved, apic) = (&mut SavedVcpu::default(), &mut SavedApic::default());
        self.state.visit(saved, apic, archive);
        if !archive.require(archive.is_sound() && self.vcpu.restore(backend, saved)) {
            return;
        }
        self.vcpu.set_tsc_offset(self.state.tsc_offset);
        self.apic_written(Effect::Readdressed);
        self.publish_time();
        if self.state.is_direct() {
            self.platform.reset_lent_apic();
            self.mirror_apic();
            self.platform.restore_lent_apic(apic);
        }
    }
}

impl VcpuState {
    fn visit(&mut self, saved: &mut SavedVcpu, apic: &mut SavedApic, archive: &mut Archive) {
        archive.expect((self.is_direct(), self.direct.timer.has_deadline));
        let Self {
            activity,
            tsc_offset,
            cpuid,
            arch_capabilities,
            microcode_revision,
            msrs,
            lapic,
            direct,
            nmis,
            paravirt,
            guest: _,
            index: _,
            dormant: _,
            epoch: _,
            nmi_backoff: _,
            offering_extint: _,
            bus: _,
            outer_due: _,
            traces_left: _,
            counters: _,
            history: _,
            decoder: _,
        } = self;
        archive.one_of(activity, &[Activity::WaitForSipi, Activity::Running, Activity::Halted]);
        let parts: [&mut dyn Snapshot; _] = [
            saved,
            tsc_offset,
            cpuid,
            arch_capabilities,
            microcode_revision,
            msrs,
            lapic,
            apic,
            &mut direct.initial_count,
            nmis,
            paravirt,
        ];
        parts.into_iter().for_each(|part| part.visit(archive));
    }
}
