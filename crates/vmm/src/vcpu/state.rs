//! All of a vCPU that the backend does not hold.

use hardtack_cpu::speculation::MitigationPlan;
use hardtack_cpu::{Clock, Platform, cpuid};
use hardtack_emulate::MmioDecoder;
use hardtack_types::Instant;
use hardtack_types::snapshot;
use hardtack_vdev::lapic::Lapic;

use super::direct_state::DirectState;
use super::pv_eoi::PvEoi;
use crate::exits::{ExitCounters, ExitHistory};
use crate::guest::Guest;
use crate::lifecycle::Epoch;
use crate::machine::bus::BusState;
use crate::machine::delegation::Delegation;
use crate::machine::pending::PendingWork;
use crate::machine::vcpu_handle::VcpuHandle;
use crate::policy::cpuid::{Cpuid, Position};
use crate::policy::msr::InertMsrs;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Activity {
    /// Between two boots of the guest.
    Parked,
    WaitForSipi,
    Running,
    Halted,
}

/// Times are on the guest's clock, unless it says otherwise.
pub(super) struct VcpuState {
    pub guest: &'static Guest,
    pub index: u8,
    pub activity: Activity,
    /// The lifecycle has been told that only another vCPU can wake this one.
    pub dormant: bool,
    pub epoch: Epoch,
    pub tsc_offset: u64,
    pub cpuid: Cpuid,
    pub arch_capabilities: Option<u64>,
    /// The host's, so that a guest works around the errata that it has and no others.
    pub microcode_revision: u64,
    pub msrs: InertMsrs,
    pub lapic: Lapic,
    /// Used only with direct interrupts.
    pub direct: DirectState,
    /// NMIs that the backend has yet to inject.
    pub nmis: u8,
    /// The work intervals until the first of them is tried again, or zero if it was not refused.
    pub nmi_backoff: u8,
    /// The interrupt on offer is the 8259's.
    pub offering_extint: bool,
    pub bus: BusState,
    /// When the outer loop must run, whatever becomes of the APIC's timer. On the host's clock.
    pub outer_due: Instant,
    pub paravirt: PvState,
    /// How many more of this boot's unknown MSRs go in the trace.
    pub traces_left: u8,
    pub counters: &'static ExitCounters,
    pub history: ExitHistory,
    pub decoder: MmioDecoder,
}

/// A vCPU's paravirtual MSRs and requests.
#[derive(Default)]
pub(super) struct PvState {
    pub wall_clock: u64,
    pub system_time: u64,
    pub eoi: PvEoi,
    /// Another vCPU has kicked this one: the current halt ends, or else the next.
    pub unhalt: bool,
    /// The guest has rung the hypercall doorbell.
    pub ringing: bool,
}

snapshot!(PvState { wall_clock, system_time, eoi, unhalt, ringing });

impl VcpuState {
    pub fn new(guest: &'static Guest, vcpu: &'static VcpuHandle, index: u8) -> Self {
        let (machine, pending) = (&guest.machine, PendingWork::NONE);
        Self {
            guest,
            index,
            activity: Activity::Parked,
            dormant: false,
            epoch: Epoch::default(),
            tsc_offset: 0,
            cpuid: Cpuid::default(),
            arch_capabilities: None,
            microcode_revision: 0,
            msrs: InertMsrs::default(),
            lapic: Lapic::new(index),
            direct: DirectState::default(),
            nmis: 0,
            nmi_backoff: 0,
            offering_extint: false,
            bus: BusState { machine, vcpu, clock: Clock::new(1, 0), pending, acts_for: 1 << index },
            outer_due: Instant::NEVER,
            paravirt: PvState::default(),
            traces_left: 16,
            counters: vcpu.counters,
            history: ExitHistory::default(),
            decoder: MmioDecoder::default(),
        }
    }

    /// Starts afresh, on the CPU that `plan` is for.
    #[inline(never)]
    pub fn power_on(&mut self, epoch: Epoch, platform: &mut impl Platform, plan: &MitigationPlan) {
        let position = Position { index: self.index, count: self.guest.machine.config.cpus };
        let host = |leaf, sub| plan.facts().correct_cpuid(leaf, sub, cpuid::host(leaf, sub));
        *self = Self {
            activity: if self.is_bsp() { Activity::Running } else { Activity::WaitForSipi },
            epoch,
            cpuid: Cpuid::new(&host, &|leaf, sub| plan.guest_cpuid(leaf, sub), position),
            arch_capabilities: plan.guest().arch_capabilities,
            microcode_revision: plan.facts().microcode_msr(),
            ..Self::new(self.guest, self.bus.vcpu, self.index)
        };
        self.tsc_offset = self.initial_tsc_offset();
        self.bus.clock = Clock::new(platform.clock().hz(), epoch.tsc);
        self.cpuid.set(cpuid::INVARIANT_TSC, platform.tscs_agree());
        self.cpuid.set(cpuid::TSC_ADJUST, self.has_tsc_adjust());
        if self.is_direct() {
            self.direct = DirectState::new(platform.lend_apic());
            self.cpuid.describe_direct_interrupts(self.direct.timer.has_deadline);
        }
    }

    /// The way to the guest's device task, if it has direct interrupts.
    #[inline(always)]
    pub fn delegation(&self) -> Option<&'static Delegation> {
        self.bus.machine.interrupts.delegation()
    }

    #[inline(always)]
    pub fn is_direct(&self) -> bool {
        self.delegation().is_some()
    }

    /// A guest's TSC starts with its clock, unless a real APIC compares deadlines with it.
    pub fn initial_tsc_offset(&self) -> u64 {
        if self.is_direct() { 0 } else { self.epoch.tsc.wrapping_neg() }
    }

    /// IA32_TSC_ADJUST changes how Linux checks its TSC, and the machine of a directly booted guest
    /// is fixed. So only a guest with firmware has it.
    pub fn has_tsc_adjust(&self) -> bool {
        cfg!(feature = "firmware") && self.guest.machine.config.firmware().is_some()
    }

    /// Whether this is the bootstrap processor.
    #[inline]
    pub fn is_bsp(&self) -> bool {
        self.index == 0
    }

    #[inline]
    pub fn to_host_time(&self, time: Instant) -> Instant {
        self.epoch.to_host_time(time)
    }
}
