//! A vCPU with direct interrupts, whose CPU's own APIC holds its requests, priorities and timer.
//!
//! The software APIC stays in front of that for the guest's ID, its mode, its LVT and the IPIs that it
//! sends. In x2APIC mode the rest needs no exit. In xAPIC mode the host passes each access on.

use hardtack_cpu::direct::{DirectAccess, x2apic};
use hardtack_cpu::{Exit, Platform, Vcpu, msr};
use hardtack_types::{Vector, low8, low32};

use super::context::ExitContext;
use super::direct_state::DirectState;

/// The rate that firmware takes for granted in a virtual machine's xAPIC.
const XAPIC_HZ: u64 = 1_000_000_000;
const TPR_BITS: u32 = 0xff;
const DIVIDE_BITS: u32 = 0b1011;

/// A count at one rate as a count at another. One that runs goes on running.
fn rescale(count: u32, from_hz: u64, to_hz: u64) -> u32 {
    let scaled = u64::from(count).saturating_mul(to_hz).div_ceil(from_hz.max(1));
    u32::try_from(scaled).unwrap_or(u32::MAX)
}

/// The MSR of the register at an aligned `offset` in the xAPIC's page.
fn msr_at(offset: u64) -> Option<u32> {
    offset.is_multiple_of(16).then_some(msr::X2APIC_FIRST | low32(offset >> 4))
}

impl<V: Vcpu, P: Platform> ExitContext<'_, V, P> {
    /// Follows a power-on, an INIT or the guest's turning its APIC off.
    #[cold]
    pub(super) fn reset_direct_apic(&mut self) {
        if self.state.is_direct() {
            self.platform.reset_lent_apic();
            self.state.direct = DirectState::new(self.state.direct.timer);
        }
    }

    /// Brings the real APIC and the intercepts up to date with the software APIC.
    #[inline]
    pub(super) fn update_direct_apic(&mut self) {
        self.mirror_apic();
        let (state, platform) = (&mut *self.state, &*self.platform);
        while let Some(Vector(vector)) = state.lapic.take_request() {
            platform.write_lent_apic(x2apic::SELF_IPI, vector.into());
        }
        let x2apic = state.lapic.is_x2apic();
        self.vcpu.set_direct_access(DirectAccess {
            x2apic,
            eoi: x2apic && !state.lapic.awaits_eoi(),
            tsc_deadline: state.direct.timer.has_deadline && state.tsc_offset == 0,
            halt: !state.direct.watches_halt && !state.paravirt.unhalt,
        });
    }

    /// Gives the real APIC the software APIC's SVR and timer entry.
    #[inline(always)]
    pub(super) fn mirror_apic(&mut self) {
        let mirrored @ [timer, svr] = self.state.lapic.mirrored();
        if self.state.direct.mirrored.replace(mirrored) != Some(mirrored) {
            self.platform.write_lent_apic(x2apic::LVT_TIMER, timer.into());
            self.platform.write_lent_apic(x2apic::SVR, svr.into());
        }
    }

    /// Decides whether the next `hlt` exits. Returns the exit that is left to handle.
    ///
    /// A kernel that stops for good first prints, or turns its APIC off, with interrupts off. So those
    /// exits make the next halt exit, as does a probe. A driver's notify and an IPI do not.
    #[inline]
    pub(super) fn watch_halts(&mut self, exit: Exit) -> Exit {
        let is_routine = exit == Exit::Hypercall
            || matches!(exit, Exit::Mmio { .. }) && self.state.lapic.is_x2apic();
        if !self.takes_interrupts() {
            self.state.direct.watches_halt |= !is_routine;
        } else if exit == Exit::Halt && !self.state.paravirt.unhalt {
            // Only the guest can wait for its interrupts, so it runs the instruction again.
            self.state.direct.watches_halt = false;
            return Exit::HostEvent;
        }
        exit
    }

    /// An EOI that has exited.
    pub(super) fn end_direct_interrupt(&mut self) {
        let read = |msr| low32(self.platform.read_lent_apic(msr));
        let highest = x2apic::ISR.zip(x2apic::IRR).zip(0u8..8).filter_map(|((isr, irr), word)| {
            let bit = low8(read(isr).checked_ilog2()?.into());
            Some((Vector(word << 5 | bit), read(irr) >> bit & 1 != 0))
        });
        if let Some((vector, is_requested)) = highest.last() {
            self.platform.write_lent_apic(x2apic::EOI, 0);
            let effect = self.state.lapic.ended(vector, is_requested);
            self.apply(effect);
        }
    }

    /// Reads at `offset` in the xAPIC's page, if that register is the real APIC's.
    pub(super) fn read_direct_xapic(&mut self, offset: u64) -> Option<u32> {
        let read = |msr| low32(self.platform.read_lent_apic(msr));
        let direct = &self.state.direct;
        match msr_at(offset)? {
            x2apic::INITIAL_COUNT => Some(direct.initial_count),
            msr @ x2apic::CURRENT_COUNT => {
                Some(rescale(read(msr), direct.timer.hz, XAPIC_HZ).min(direct.initial_count))
            }
            msr @ (x2apic::TPR | x2apic::PPR | x2apic::DIVIDE) => Some(read(msr)),
            msr => (x2apic::ISR.contains(&msr) || x2apic::IRR.contains(&msr)).then(|| read(msr)),
        }
    }

    /// Writes there, likewise.
    pub(super) fn write_direct_xapic(&mut self, offset: u64, value: u32) -> Option<()> {
        let msr = msr_at(offset)?;
        let value = match msr {
            x2apic::EOI => {
                self.end_direct_interrupt();
                return Some(());
            }
            x2apic::TPR => value & TPR_BITS,
            x2apic::DIVIDE => value & DIVIDE_BITS,
            x2apic::INITIAL_COUNT => {
                self.state.direct.initial_count = value;
                rescale(value, XAPIC_HZ, self.state.direct.timer.hz)
            }
            _ => return None,
        };
        self.platform.write_lent_apic(msr, value.into());
        Some(())
    }

    /// The TSC deadline, for a guest that has moved its TSC away from the CPU's. One that has passed
    /// reads as zero even if the APIC has yet to clear it, so that it is never armed again.
    pub(super) fn direct_deadline(&self) -> Option<u64> {
        let real = || self.platform.read_lent_apic(msr::TSC_DEADLINE);
        let real = self.state.direct.timer.has_deadline.then(real)?;
        Some(if real <= self.platform.read_tsc() {
            0
        } else {
            real.wrapping_add(self.state.tsc_offset)
        })
    }

    /// Sets that.
    pub(super) fn set_direct_deadline(&mut self, value: u64) -> Option<()> {
        let tsc = self.platform.read_tsc();
        let left = value.saturating_sub(tsc.wrapping_add(self.state.tsc_offset));
        let real = if value == 0 { 0 } else { tsc.saturating_add(left) };
        let write = || self.platform.write_lent_apic(msr::TSC_DEADLINE, real);
        self.state.direct.timer.has_deadline.then(write)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_count_keeps_its_time_at_another_rate_and_never_becomes_a_stop() {
        let counts = [0, 1, 10_000_000, u32::MAX];
        assert_eq!(
            counts.map(|it| rescale(it, XAPIC_HZ, 25_000_000)),
            [0, 1, 250_000, 107_374_183]
        );
        assert_eq!(
            counts.map(|it| rescale(it, 25_000_000, XAPIC_HZ)),
            [0, 40, 400_000_000, u32::MAX]
        );
    }
}
