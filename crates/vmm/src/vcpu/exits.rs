//! The exits that the fast path leaves to the outer loop.

use core::time::Duration;

use hardtack_cpu::spec::cr4;
use hardtack_cpu::{Exception, Exit, Platform, Vcpu};
use hardtack_types::low8;

use super::context::ExitContext;
use super::state::Activity;
use crate::policy::control;
use crate::scheduler::Poll;
use crate::stop_reason::StopReason;

/// The pause after each bus lock, which leaves the memory bus to others most of the time.
const BUS_LOCK_PAUSE: Duration = Duration::from_micros(100);

impl<V: Vcpu, P: Platform> ExitContext<'_, V, P> {
    #[inline]
    pub(super) fn handle_exit(&mut self, exit: Exit) -> Poll {
        match exit {
            Exit::HostEvent | Exit::Timer | Exit::NmiWindow => {}
            Exit::Cpuid => self.cpuid(),
            Exit::Hypercall => self.hypercall(),
            Exit::ReadMsr => self.read_msr(),
            Exit::WriteMsr => self.write_msr(),
            Exit::Halt => {
                self.vcpu.skip();
                self.state.activity = Activity::Halted;
            }
            Exit::WriteCr4(value) => self.write_cr4(value),
            Exit::WriteCr8(value) => self.write_cr8(value),
            Exit::Xsetbv => self.xsetbv(),
            Exit::Port(access) => self.port(access),
            Exit::Mmio { at, write } => self.mmio(at, write),
            Exit::Spinning => return Poll::Yield,
            Exit::BusLock => return Poll::Nap(self.platform.host_time().after(BUS_LOCK_PAUSE)),
            Exit::MachineCheck => self.platform.machine_check(),
            Exit::NotRam(at) if self.vcpu.has_event() => self.stop(StopReason::NotRam(at)),
            Exit::NotRam(at) => self.fail_emulation(StopReason::NotRam(at)),
            Exit::Shutdown => self.stop(StopReason::TripleFault),
            Exit::Refused(rule) => self.stop(StopReason::Refused(rule)),
            Exit::Unknown(code) => self.stop(StopReason::UnknownExit(code)),
        }
        Poll::Again
    }

    fn write_cr4(&mut self, value: u64) {
        let allowed = control::allows_cr4(&self.state.cpuid, self.vcpu.paging(), value);
        if allowed {
            self.vcpu.set_cr4(value);
            self.state.cpuid.follow_cr4(value);
        }
        self.finish(allowed);
    }

    fn write_cr8(&mut self, value: u64) {
        let allowed = value < 16;
        if allowed {
            self.state.lapic.set_cr8(low8(value));
            self.vcpu.set_cr8(low8(value));
        }
        self.finish(allowed);
    }

    /// The intercept comes before the CPU's own checks.
    fn xsetbv(&mut self) {
        if self.vcpu.paging().cr4 & cr4::OSXSAVE == 0 {
            return self.vcpu.raise(Exception::InvalidOpcode);
        }
        let (register, value) = self.selector_and_value();
        let allowed = register == 0 && self.vcpu.privilege() == 0 && self.vcpu.set_xcr0(value);
        self.state.cpuid.follow_xcr0(self.vcpu.xcr0());
        self.finish(allowed);
    }
}
