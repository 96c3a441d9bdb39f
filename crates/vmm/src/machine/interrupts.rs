//! Routing interrupts to a guest's vCPUs.

use core::sync::atomic::{AtomicU32, Ordering};
use core::time::Duration;

use hardtack_cpu::Platform;
use hardtack_cpu::direct::x2apic;
use hardtack_sync::Lock;
use hardtack_types::{Instant, Vector, low8};
use hardtack_vdev::chipset::Chipset;
use hardtack_vdev::lapic::Lapic;
use hardtack_vdev::message::{DeliveryMode, Destination, Message, Trigger};

use super::delegation::Delegation;
use super::vcpu_handle::VcpuHandle;

/// Marks a vector in [`InterruptController::extint`].
const PENDING: u32 = 1 << 8;
/// Lower vectors are illegal, and only the software APIC reports that error.
pub(crate) const FIRST_VECTOR: Vector = Vector(16);

/// The chipset, with its IO-APIC and 8259s, and the vCPUs that it interrupts. The BSP is the first.
pub(crate) struct InterruptController {
    pub vcpus: &'static [VcpuHandle],
    pub chipset: Lock<Chipset>,
    /// The 8259s' pending vector, which the BSP reads without the chipset's lock.
    extint: AtomicU32,
    /// Present if the guest has direct interrupts.
    delegation: Option<&'static Delegation>,
}

impl InterruptController {
    pub fn new(vcpus: &'static [VcpuHandle], delegation: Option<&'static Delegation>) -> Self {
        Self { vcpus, chipset: Lock::new(Chipset::new(0)), extint: 0.into(), delegation }
    }

    /// The way to the device task, if the vCPUs have their CPUs' own APICs.
    #[inline(always)]
    pub fn delegation(&self) -> Option<&'static Delegation> {
        self.delegation.filter(|_| cfg!(any(test, feature = "direct-interrupts")))
    }

    /// The 8259s' pending vector.
    #[inline]
    pub fn extint(&self) -> Option<Vector> {
        let word = self.extint.load(Ordering::Acquire);
        (word != 0).then_some(Vector(low8(word.into())))
    }

    /// The index of the first vCPU that `message` may be for.
    pub fn first_match(&self, message: &Message) -> Option<usize> {
        self.vcpus.iter().position(|vcpu| vcpu.address().matches(&message.destination))
    }

    /// Drops all that is pending, and resets the chipset with its RTC at `date`.
    pub fn reset(&self, date: Duration) {
        for (index, vcpu) in (0..=u8::MAX).zip(self.vcpus) {
            vcpu.mailbox.take();
            vcpu.mailbox.take_vectors(|_, _| ());
            vcpu.set_address(Lapic::new(index).address());
        }
        self.chipset.lock().reset(date);
        self.extint.store(0, Ordering::Release);
    }
}

/// Sends interrupts on behalf of one vCPU, which gets no IPI for its own: it must answer its
/// doorbell before its next entry.
pub(crate) struct InterruptRouter<'a, P> {
    pub controller: &'a InterruptController,
    pub sender: &'a VcpuHandle,
    pub platform: &'a P,
}

impl<P: Platform> InterruptRouter<'_, P> {
    #[inline]
    pub fn wake(&self, vcpu: &VcpuHandle) {
        if vcpu.waker.bell.ring() && !core::ptr::eq(vcpu, self.sender) {
            self.platform.kick(vcpu.waker.cpu);
        }
    }

    #[inline]
    pub fn send(&self, message: Message) {
        let matches = |vcpu: &&VcpuHandle| vcpu.address().matches(&message.destination);
        // An APIC's ID is its vCPU's index unless the guest has changed it.
        if let Destination::Physical(id) = message.destination
            && let Some(vcpu) = self.controller.vcpus.get(id as usize).filter(matches)
        {
            return self.post(vcpu, message);
        }
        let matching = self.controller.vcpus.iter().filter(matches);
        if message.mode != DeliveryMode::LowestPriority {
            return matching.for_each(|vcpu| self.post(vcpu, message));
        }
        // The vector picks, as in recent chipsets, which keeps each interrupt on one CPU.
        let mut enabled = matching.filter(|vcpu| vcpu.address().is_enabled());
        let choice = usize::from(message.vector.0).checked_rem(enabled.clone().count());
        if let Some(vcpu) = choice.and_then(|nth| enabled.nth(nth)) {
            self.post(vcpu, message);
        }
    }

    #[inline]
    fn post(&self, vcpu: &VcpuHandle, message: Message) {
        match message.mode {
            DeliveryMode::Fixed | DeliveryMode::LowestPriority => {
                let (vector, level) = (message.vector, message.trigger == Trigger::Level);
                if self.controller.delegation().is_some() && !level && vector >= FIRST_VECTOR {
                    return self.raise(vcpu, vector);
                }
                if !level && vcpu.posted.post(vector, || self.platform.notify(vcpu.waker.cpu)) {
                    return;
                }
                vcpu.mailbox.post_vector(vector, level);
            }
            DeliveryMode::Nmi => vcpu.mailbox.post_nmi(),
            DeliveryMode::Init => vcpu.mailbox.post_init(),
            DeliveryMode::StartUp => vcpu.mailbox.post_startup(message.vector.0),
            // There is no system management mode, and the 8259s are wired to LINT0 alone.
            DeliveryMode::Smi | DeliveryMode::ExtInt => return,
        }
        self.wake(vcpu);
    }

    /// Raises an edge-triggered interrupt in the real APIC of a vCPU that has one.
    #[inline(always)]
    pub fn raise(&self, vcpu: &VcpuHandle, vector: Vector) {
        if !vcpu.address().is_enabled() {
            // A disabled APIC drops it.
        } else if core::ptr::eq(vcpu, self.sender) {
            self.platform.write_lent_apic(x2apic::SELF_IPI, vector.0.into());
        } else {
            self.platform.raise(vcpu.waker.cpu, vector);
        }
    }

    /// Follows each use of the locked `chipset`: tells the BSP of a change in the 8259s' output,
    /// and returns the chipset's deadline.
    #[inline(never)]
    pub fn update_chipset(&self, chipset: &Chipset) -> Instant {
        let extint = chipset.pic_pending().map_or(0, |vector| PENDING | u32::from(vector.0));
        if self.controller.extint.load(Ordering::Relaxed) != extint {
            self.controller.extint.store(extint, Ordering::Release);
            if let Some(bsp) = self.controller.vcpus.first() {
                self.wake(bsp);
            }
        }
        chipset.deadline()
    }
}
