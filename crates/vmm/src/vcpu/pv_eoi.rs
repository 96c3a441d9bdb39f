//! KVM's paravirtual EOI, which spares most interrupts the exit that ends them.
//!
//! While a flag in its RAM is set, the guest ends an interrupt by clearing the flag. We set it only
//! when nothing waits for that EOI, and look at it whenever we next look at the APIC.

use hardtack_mmu::GuestMemory;
use hardtack_types::snapshot;
use hardtack_types::{GuestPhysAddr, GuestRam};
use hardtack_vdev::lapic::Lapic;

pub(super) const MSR: u32 = 0x4b56_4d04;
const ENABLED: u64 = 1 << 0;
const RESERVED: u64 = 1 << 1;

#[derive(Default)]
pub(super) struct PvEoi {
    register: u64,
    /// Where the flag is, while we have set it.
    armed: Option<GuestPhysAddr>,
}

snapshot!(PvEoi { register; armed });

impl PvEoi {
    pub fn read(&self) -> u64 {
        self.register
    }

    /// The flag is not armed, as every exit that leaves the fast path has collected it.
    pub fn write(&mut self, value: u64) -> Option<()> {
        (value & RESERVED == 0).then(|| self.register = value)
    }

    /// Before an entry, in which `lapic`'s pending interrupt is `offered` or there is none.
    #[inline(always)]
    pub fn arm(&mut self, memory: &GuestMemory, lapic: &Lapic, offered: bool) {
        if self.register & ENABLED != 0
            && if offered { lapic.eoi_can_wait_once_taken() } else { lapic.eoi_can_wait() }
        {
            let flag = GuestPhysAddr(self.register & !ENABLED);
            self.armed = memory.store_u32(flag, 1).ok().map(|()| flag);
        }
    }

    /// After an exit, once `lapic` knows what the guest took.
    #[inline(always)]
    pub fn collect(&mut self, memory: &GuestMemory, lapic: &mut Lapic) {
        let Some(flag) = self.armed.take() else { return };
        if memory.load_u32(flag).is_ok_and(|flag| flag & 1 == 0) {
            let _an_edge = lapic.eoi();
        } else {
            let _in_ram = memory.store_u32(flag, 0);
        }
    }
}

#[cfg(test)]
mod tests {
    use hardtack_mmu::{Access, Format, FramePool, PageSize};
    use hardtack_types::{MIB, Vector};
    use hardtack_vdev::message::Trigger;

    use super::*;

    const FLAG: GuestPhysAddr = GuestPhysAddr(0x40);

    struct Plain;

    impl Format for Plain {
        const TABLE: u64 = 1;

        fn leaf(_: Access) -> u64 {
            1
        }
    }

    /// Offers the first of `requests`, and returns whether the guest may skip its EOI.
    fn offer(requests: &[(u8, Trigger)]) -> (bool, PvEoi, GuestMemory, Lapic) {
        let pool = FramePool::over(vec![0; 5 << 20].leak());
        let memory =
            GuestMemory::new::<Plain>(&pool, &[0..2 * MIB, 0..0], PageSize::Large).unwrap();
        let (mut pv_eoi, mut lapic) = (PvEoi::default(), Lapic::new(0));
        pv_eoi.write(FLAG.0 | ENABLED).unwrap();
        requests.iter().for_each(|&(vector, trigger)| lapic.accept(Vector(vector), trigger));
        pv_eoi.arm(&memory, &lapic, true);
        lapic.acknowledge(Vector(requests[0].0));
        (memory.load_u32(FLAG) == Ok(1), pv_eoi, memory, lapic)
    }

    #[test]
    fn an_eoi_that_something_waits_for_must_exit() {
        assert!(!offer(&[(0x50, Trigger::Level)]).0);
        assert!(!offer(&[(0x50, Trigger::Edge), (0x40, Trigger::Edge)]).0);
    }

    #[test]
    fn only_a_cleared_flag_ends_the_interrupt() {
        for ended in [false, true] {
            let (armed, mut pv_eoi, memory, mut lapic) = offer(&[(0x50, Trigger::Edge)]);
            memory.store_u32(FLAG, u32::from(!ended)).unwrap();
            pv_eoi.collect(&memory, &mut lapic);
            lapic.accept(Vector(0x40), Trigger::Edge);
            assert_eq!((armed, lapic.pending().is_some()), (true, ended));
            assert_eq!(memory.load_u32(FLAG), Ok(0), "a later EOI must exit");
        }
    }
}
