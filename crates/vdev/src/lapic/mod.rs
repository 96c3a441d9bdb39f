//! The local APIC (SDM vol. 3, chapter 12).
//!
//! Each vCPU owns its [`Lapic`] and needs no lock. Other CPUs route by its [`Address`] and leave
//! the vector for the owner to [`accept`](Lapic::accept).

mod address;
mod direct;
mod registers;
mod spec;
#[cfg(test)]
mod tests;
mod timer;
mod vectors;

use core::ops::RangeInclusive;

use hardtack_manifest::layout;
use hardtack_types::snapshot;
use hardtack_types::{GuestPhysAddr, Instant, Vector, high32, low8};

pub use self::address::Address;
use self::address::State;
use self::spec::{base, esr, icr, lvt, svr};
use self::timer::Timer;
use self::vectors::{PrioritySet, VectorSet};
use crate::message::{self, DeliveryMode, Destination, Message, Trigger};

/// The MSRs of the x2APIC's registers.
pub const X2APIC_MSRS: RangeInclusive<u32> = spec::FIRST_MSR..=spec::LAST_MSR;

/// What the caller must do after a register write.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
#[repr(u8)]
pub enum Effect {
    /// Nothing.
    None,
    /// Deliver this to every APIC that matches, which may include the sender.
    Send(Message),
    /// Tell the IO-APIC that this level-triggered interrupt has ended.
    LevelEoi(Vector),
    /// Publish [`Lapic::address`] again.
    Readdressed,
}

/// The access changed nothing, and the guest gets a #GP.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct GeneralProtection;

/// One vCPU's local APIC.
#[derive(Clone, Debug)]
pub struct Lapic {
    requested: PrioritySet,
    in_service: PrioritySet,
    level_triggered: VectorSet,
    address: Address,
    page: GuestPhysAddr,
    tpr: u8,
    icr: u64,
    timer: Timer,
    svr: u32,
    /// The ESR as the guest reads it.
    esr: u8,
    /// The errors since the guest's last write to the ESR.
    new_errors: u8,
    lvt_cmci: u32,
    lvt_thermal: u32,
    lvt_performance: u32,
    lvt_lint0: u32,
    lvt_lint1: u32,
    lvt_error: u32,
}

snapshot!(Lapic {
    requested,
    in_service,
    level_triggered,
    address,
    page,
    tpr,
    icr,
    timer,
    svr,
    esr,
    new_errors,
    lvt_cmci,
    lvt_thermal,
    lvt_performance,
    lvt_lint0,
    lvt_lint1,
    lvt_error
});

impl Lapic {
    /// The APIC of the vCPU with this ID, in xAPIC mode. ID 0 is the bootstrap processor, which
    /// firmware leaves in virtual-wire mode (MultiProcessor Specification 1.4, 3.6.2.2).
    pub fn new(id: u8) -> Self {
        let mut lapic = Self::reset(id, id, State::PRESENT);
        if lapic.is_bsp() {
            lapic.set_svr(svr::RESET | svr::ENABLE);
            (lapic.lvt_lint0, lapic.lvt_lint1) = (lvt::EXTINT, lvt::NMI);
        }
        lapic
    }

    fn reset(initial_id: u8, id: u8, state: State) -> Self {
        Self {
            requested: PrioritySet::default(),
            in_service: PrioritySet::default(),
            level_triggered: VectorSet::default(),
            address: Address { initial_id, id, logical_id: 0, state },
            page: layout::LOCAL_APIC,
            tpr: 0,
            icr: 0,
            timer: Timer::new(),
            svr: svr::RESET,
            esr: 0,
            new_errors: 0,
            lvt_cmci: lvt::MASKED,
            lvt_thermal: lvt::MASKED,
            lvt_performance: lvt::MASKED,
            lvt_lint0: lvt::MASKED,
            lvt_lint1: lvt::MASKED,
            lvt_error: lvt::MASKED,
        }
    }

    /// An INIT, which resets all but the ID, the page and the mode (12.4.7.3). The address changes.
    pub fn init(&mut self) {
        let Address { initial_id, id, state, .. } = self.address;
        let mode = state & (State::PRESENT | State::X2APIC);
        *self = Self { page: self.page, ..Self::reset(initial_id, id, mode) };
    }

    /// The state by which other CPUs route messages to this APIC.
    #[inline]
    pub fn address(&self) -> Address {
        self.address
    }

    /// Whether `IA32_APIC_BASE` enables the APIC, as CPUID leaf 1 must report in EDX bit 9.
    #[inline]
    pub fn is_present(&self) -> bool {
        self.address.state.contains(State::PRESENT)
    }

    /// Whether its registers are MSRs.
    #[inline]
    pub fn is_x2apic(&self) -> bool {
        self.address.state.contains(State::X2APIC)
    }

    fn is_bsp(&self) -> bool {
        self.address.initial_id == 0
    }

    /// Where its registers are in xAPIC mode.
    #[inline]
    pub fn page(&self) -> GuestPhysAddr {
        self.page
    }

    /// Reads `IA32_APIC_BASE`.
    pub fn base(&self) -> u64 {
        let bit = |set, bit| if set { bit } else { 0 };
        self.page.0
            | bit(self.is_bsp(), base::BSP)
            | bit(self.is_x2apic(), base::X2APIC)
            | bit(self.is_present(), base::ENABLE)
    }

    /// Writes `IA32_APIC_BASE` (12.12.5). The BSP flag is read-only, and the page must be below
    /// 4 GiB.
    pub fn set_base(&mut self, value: u64) -> Result<Effect, GeneralProtection> {
        if value & !(base::ADDRESS | base::BSP | base::X2APIC | base::ENABLE) != 0 {
            return Err(GeneralProtection);
        }
        let id = self.address.initial_id;
        match (value & base::ENABLE != 0, value & base::X2APIC != 0) {
            (false, false) if self.is_present() => *self = Self::reset(id, id, State::empty()),
            (false, false) => {}
            (true, false) if !self.is_x2apic() => self.address.state |= State::PRESENT,
            (true, true) if self.is_x2apic() => {}
            (true, true) if self.is_present() => {
                self.address.state |= State::X2APIC;
                self.address.id = id;
                self.icr &= u64::from(u32::MAX);
            }
            _ => return Err(GeneralProtection),
        }
        self.page = GuestPhysAddr(value & base::ADDRESS);
        Ok(Effect::Readdressed)
    }

    /// Reads CR8, the task priority's class.
    #[inline]
    pub fn cr8(&self) -> u8 {
        self.tpr >> spec::CLASS_SHIFT
    }

    /// Writes CR8, which clears the task priority's subclass (12.8.6.1).
    #[inline]
    pub fn set_cr8(&mut self, class: u8) {
        self.tpr = class << spec::CLASS_SHIFT;
    }

    /// The processor priority (12.8.3.1).
    fn ppr(&self) -> u8 {
        self.tpr.max(self.in_service.highest().0 & spec::CLASS)
    }

    /// Requests the vector of a fixed or lowest-priority message. A disabled APIC drops it.
    #[inline]
    pub fn accept(&mut self, vector: Vector, trigger: Trigger) {
        if !self.address.is_enabled() {
            return;
        }
        if vector.0 < spec::FIRST_VECTOR {
            return self.report(esr::RECEIVE_ILLEGAL_VECTOR);
        }
        self.requested.insert(vector);
        self.level_triggered.set(vector, trigger == Trigger::Level);
    }

    /// The highest requested vector, if it outranks those in service. For a CPU that compares it
    /// with the task priority itself.
    #[inline]
    pub fn highest_requested(&self) -> Option<Vector> {
        let vector = self.requested.highest();
        (vector.class() > self.in_service.highest().class()).then_some(vector)
    }

    /// The vector that the CPU takes once it allows interrupts.
    #[inline]
    pub fn pending(&self) -> Option<Vector> {
        self.highest_requested().filter(|vector| vector.class() > self.cr8())
    }

    /// The CPU took `vector`. Where that is learnt only at the next exit, call this before anything
    /// else, or a new request for the same vector merges with the one already taken.
    #[inline]
    pub fn acknowledge(&mut self, vector: Vector) {
        if self.requested.remove(vector) {
            self.in_service.insert(vector);
        }
    }

    /// Ends the highest interrupt in service.
    #[inline]
    pub fn eoi(&mut self) -> Effect {
        let vector = self.in_service.highest();
        if self.in_service.remove(vector) && self.level_triggered.contains(vector) {
            Effect::LevelEoi(vector)
        } else {
            Effect::None
        }
    }

    /// Whether the next EOI can wait for some later exit, as PV EOI lets it: one edge-triggered
    /// interrupt is in service and none is requested.
    #[inline]
    pub fn eoi_can_wait(&self) -> bool {
        (self.in_service.len(), self.requested.len()) == (1, 0)
            && !self.level_triggered.contains(self.in_service.highest())
    }

    /// Whether [`Self::eoi_can_wait`] will hold once the one requested vector is acknowledged.
    #[inline]
    pub fn eoi_can_wait_once_taken(&self) -> bool {
        (self.in_service.len(), self.requested.len()) == (0, 1)
            && !self.level_triggered.contains(self.requested.highest())
    }

    /// Whether hardware APIC virtualization (posted interrupts) can take over its requests and
    /// EOIs: it is an enabled x2APIC with nothing in service, and at most one request, which is
    /// edge-triggered.
    #[inline]
    pub fn can_be_lent(&self) -> bool {
        let idle = (self.in_service.len(), self.requested.len()) == (0, 0);
        self.is_x2apic() && self.address.is_enabled() && (idle || self.eoi_can_wait_once_taken())
    }

    /// Whether the 8259's output, if wired to this CPU, interrupts it.
    #[inline]
    pub fn accepts_extint(&self) -> bool {
        !self.is_present() || self.lvt_lint0 & (lvt::MASKED | lvt::MODE) == lvt::EXTINT
    }

    /// When the timer next interrupts. Any write may move it.
    #[inline]
    pub fn deadline(&self) -> Instant {
        self.timer.deadline()
    }

    /// Requests the timer's interrupt if it is due.
    #[inline]
    pub fn advance(&mut self, now: Instant) {
        if now >= self.deadline() {
            self.run_timer(now);
        }
    }

    /// Brings the timer up to `now` even if it is masked, and so has no deadline.
    fn run_timer(&mut self, now: Instant) {
        let vector = self.timer.vector();
        if self.timer.advance(!self.requested.vectors().contains(vector), now) {
            self.accept(vector, Trigger::Edge);
        }
    }

    /// Reads `IA32_TSC_DEADLINE`.
    #[inline]
    pub fn tsc_deadline(&self, now: Instant) -> u64 {
        self.timer.tsc_deadline(now)
    }

    /// Writes `raw` to `IA32_TSC_DEADLINE`. `due` is when the guest's TSC reaches it.
    #[inline]
    pub fn set_tsc_deadline(&mut self, raw: u64, due: Instant) {
        self.timer.set_tsc_deadline(raw, due);
    }

    /// Sends what the ICR describes (12.6.1).
    #[inline]
    fn send(&mut self) -> Effect {
        let (command, sender) = (self.icr, self.address.initial_id);
        let vector = Vector(low8(command));
        let mode = match DeliveryMode::decode(command) {
            None | Some(DeliveryMode::ExtInt) => return Effect::None,
            Some(DeliveryMode::Init) if message::deasserts(command) => return Effect::None,
            Some(mode) => mode,
        };
        let logical = command & message::spec::LOGICAL != 0;
        let destination = match command & icr::SHORTHAND {
            icr::TO_SELF if mode.is_vectored() => return self.send_to_self(vector),
            icr::TO_SELF => Destination::Only(sender),
            icr::TO_ALL => Destination::All,
            icr::TO_OTHERS => Destination::AllBut(sender),
            _ if self.is_x2apic() => Destination::x2apic(high32(command), logical),
            _ => Destination::xapic(xapic_id(high32(command)), logical),
        };
        if mode.is_vectored() {
            self.check_sent(vector);
        }
        Effect::Send(Message { destination, mode, vector, trigger: Trigger::Edge })
    }

    #[inline]
    fn send_to_self(&mut self, vector: Vector) -> Effect {
        self.check_sent(vector);
        self.accept(vector, Trigger::Edge);
        Effect::None
    }

    #[inline]
    fn check_sent(&mut self, vector: Vector) {
        if vector.0 < spec::FIRST_VECTOR {
            self.report(esr::SEND_ILLEGAL_VECTOR);
        }
    }

    /// Records an error. Only the first since the last write to the ESR interrupts (12.5.3), which
    /// also ends the recursion when the error vector is itself illegal.
    #[cold]
    fn report(&mut self, error: u8) {
        let first = self.new_errors == 0;
        self.new_errors |= error;
        if first && self.lvt_error & lvt::MASKED == 0 {
            self.accept(Vector(low8(self.lvt_error.into())), Trigger::Edge);
        }
    }
}

/// The ID in an xAPIC's ID register, LDR or ICR.
#[inline]
fn xapic_id(register: u32) -> u8 {
    low8((register >> spec::XAPIC_ID_SHIFT).into())
}
