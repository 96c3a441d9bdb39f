//! The local APIC's registers, through the xAPIC's page and the x2APIC's MSRs.

use hardtack_types::{Instant, Vector, Width, high32, join32, low8, low32};

use super::address::State;
use super::spec::{self, dfr, esr, icr, lvt, svr};
use super::{Effect, GeneralProtection, Lapic, xapic_id};

impl Lapic {
    /// Reads at `offset` in the APIC's page, which is absent outside xAPIC mode.
    pub fn read_mmio(&mut self, offset: u64, width: Width, now: Instant) -> u64 {
        if !self.is_xapic() {
            return width.mask();
        }
        let value = match u8::try_from(offset / spec::STRIDE) {
            Ok(spec::ID) => Some(u32::from(self.address.id) << spec::XAPIC_ID_SHIFT),
            Ok(spec::LDR) => Some(u32::from(self.address.logical_id) << spec::XAPIC_ID_SHIFT),
            Ok(spec::DFR) if self.address.state.contains(State::CLUSTER) => Some(!dfr::MODEL),
            Ok(spec::DFR) => Some(u32::MAX),
            Ok(spec::ICR) => Some(low32(self.icr)),
            Ok(spec::ICR_HIGH) => Some(high32(self.icr)),
            Ok(spec::APR | spec::EOI | spec::REMOTE_READ) => Some(0),
            Ok(register) => self.read(register, now),
            Err(_) => None,
        };
        let Some(value) = value else {
            self.report(esr::ILLEGAL_REGISTER);
            return 0;
        };
        let skipped_bits = low32(offset % spec::STRIDE).wrapping_mul(u8::BITS);
        u64::from(value.unbounded_shr(skipped_bits)) & width.mask()
    }

    /// Writes at `offset` in the APIC's page. Only aligned 32-bit writes count (12.4.1).
    pub fn write_mmio(&mut self, offset: u64, width: Width, value: u64, now: Instant) -> Effect {
        if !self.is_xapic() || width != Width::Dword || !offset.is_multiple_of(spec::STRIDE) {
            return Effect::None;
        }
        let (value, before) = (low32(value), self.address);
        match u8::try_from(offset / spec::STRIDE) {
            Ok(spec::EOI) => return self.eoi(),
            Ok(spec::ICR) => {
                self.icr = join32(high32(self.icr), value & icr::LOW_BITS);
                return self.send();
            }
            Ok(spec::ICR_HIGH) => self.icr = join32(value & icr::XAPIC_HIGH_BITS, low32(self.icr)),
            Ok(spec::ID) => self.address.id = xapic_id(value),
            Ok(spec::LDR) => self.address.logical_id = xapic_id(value),
            Ok(spec::DFR) => self.address.state.set(State::CLUSTER, value & dfr::MODEL == 0),
            Ok(register) if let Some((writable, _)) = spec::bits(register) => {
                self.write(register, value & writable, now);
            }
            Ok(spec::APR | spec::REMOTE_READ) => {}
            Ok(register) if self.read(register, now).is_some() => {}
            _ => self.report(esr::ILLEGAL_REGISTER),
        }
        if self.address == before { Effect::None } else { Effect::Readdressed }
    }

    /// Reads one of [`X2APIC_MSRS`](super::X2APIC_MSRS).
    pub fn read_msr(&mut self, msr: u32, now: Instant) -> Result<u64, GeneralProtection> {
        match self.x2apic_register(msr).ok_or(GeneralProtection)? {
            spec::ID => Ok(self.address.id.into()),
            spec::LDR => Ok(self.address.x2apic_logical_id().into()),
            spec::ICR => Ok(self.icr),
            register => self.read(register, now).map(u64::from).ok_or(GeneralProtection),
        }
    }

    /// The part of [`Self::write_msr`] that needs no clock: a valid write to the EOI, ICR or
    /// self-IPI register. For any other MSR or value, does nothing and returns `None`.
    #[inline(always)]
    pub fn write_fast_msr(&mut self, msr: u32, value: u64) -> Option<Effect> {
        match self.x2apic_register(msr)? {
            spec::EOI if value == 0 => Some(self.eoi()),
            spec::ICR if low32(value) & !(icr::LOW_BITS | icr::BUSY) == 0 => {
                self.icr = value & !u64::from(icr::BUSY);
                Some(self.send())
            }
            spec::SELF_IPI => Some(self.send_to_self(Vector(u8::try_from(value).ok()?))),
            _ => None,
        }
    }

    /// Writes one of [`X2APIC_MSRS`](super::X2APIC_MSRS).
    pub fn write_msr(
        &mut self,
        msr: u32,
        value: u64,
        now: Instant,
    ) -> Result<Effect, GeneralProtection> {
        if let Some(effect) = self.write_fast_msr(msr, value) {
            return Ok(effect);
        }
        let register = self.x2apic_register(msr).ok_or(GeneralProtection)?;
        let (writable, ignored) = spec::bits(register).ok_or(GeneralProtection)?;
        if value & !u64::from(writable | ignored) != 0 {
            return Err(GeneralProtection);
        }
        let before = self.address;
        self.write(register, low32(value) & writable, now);
        Ok(if self.address == before { Effect::None } else { Effect::Readdressed })
    }

    fn is_xapic(&self) -> bool {
        self.is_present() && !self.is_x2apic()
    }

    #[inline]
    fn x2apic_register(&self, msr: u32) -> Option<u8> {
        u8::try_from(msr.wrapping_sub(spec::FIRST_MSR)).ok().filter(|_| self.is_x2apic())
    }

    /// Reads a register that is the same in both modes.
    fn read(&mut self, register: u8, now: Instant) -> Option<u32> {
        self.run_timer(now);
        Some(match register {
            spec::VERSION => spec::VERSION_VALUE,
            spec::TPR => self.tpr.into(),
            spec::PPR => self.ppr().into(),
            spec::SVR => self.svr,
            spec::ISR..spec::TMR => self.in_service.vectors().register(register),
            spec::TMR..spec::IRR => self.level_triggered.register(register),
            spec::IRR..spec::ESR => self.requested.vectors().register(register),
            spec::ESR => self.esr.into(),
            spec::LVT_TIMER => self.timer.lvt(),
            spec::INITIAL_COUNT => self.timer.initial_count(),
            spec::CURRENT_COUNT => self.timer.current_count(now),
            spec::DIVIDE => self.timer.divide(),
            _ => *self.plain_lvt(register)?,
        })
    }

    /// Writes a register that has [`spec::bits`]. `value` must hold only its writable bits.
    fn write(&mut self, register: u8, value: u32, now: Instant) {
        self.run_timer(now);
        let entry = if self.address.is_enabled() { value } else { value | lvt::MASKED };
        match register {
            spec::TPR => self.tpr = low8(value.into()),
            spec::SVR => self.set_svr(value),
            spec::ESR => self.esr = core::mem::take(&mut self.new_errors),
            spec::LVT_TIMER => self.timer.set_lvt(entry),
            spec::INITIAL_COUNT => self.timer.set_initial_count(value, now),
            spec::DIVIDE => self.timer.set_divide(value, now),
            _ if let Some(lvt) = self.plain_lvt(register) => *lvt = entry,
            _ => {}
        }
    }

    /// Disabling masks every LVT entry, and keeps what is requested and in service (12.4.7.2).
    pub(super) fn set_svr(&mut self, value: u32) {
        self.svr = value;
        self.address.state.set(State::ENABLED, value & svr::ENABLE != 0);
        if !self.address.is_enabled() {
            self.timer.set_lvt(self.timer.lvt() | lvt::MASKED);
            for register in spec::LVT_CMCI..=spec::LVT_ERROR {
                if let Some(entry) = self.plain_lvt(register) {
                    *entry |= lvt::MASKED;
                }
            }
        }
    }

    /// Any LVT entry but the timer's.
    fn plain_lvt(&mut self, register: u8) -> Option<&mut u32> {
        match register {
            spec::LVT_CMCI => Some(&mut self.lvt_cmci),
            spec::LVT_THERMAL => Some(&mut self.lvt_thermal),
            spec::LVT_PERFORMANCE => Some(&mut self.lvt_performance),
            spec::LVT_LINT0 => Some(&mut self.lvt_lint0),
            spec::LVT_LINT1 => Some(&mut self.lvt_lint1),
            spec::LVT_ERROR => Some(&mut self.lvt_error),
            _ => None,
        }
    }
}
