//! A local APIC in front of a real one, which holds the requests, the priorities and the timer's
//! counts. Internal to Hardtack's crates.
//!
//! Requests only pass through here. What is in service here is the level-triggered interrupts that the
//! real APIC has, as it takes each for an edge.

use hardtack_types::Vector;

use super::{Effect, Lapic};

#[doc(hidden)]
impl Lapic {
    /// Takes a request, for the caller to raise in the real APIC.
    #[inline]
    pub fn take_request(&mut self) -> Option<Vector> {
        let vector = Some(self.requested.highest()).filter(|&it| self.requested.remove(it))?;
        if self.level_triggered.contains(vector) {
            self.in_service.insert(vector);
        }
        Some(vector)
    }

    /// Whether [`Self::ended`] must be told of the real APIC's EOIs.
    #[inline]
    pub fn awaits_eoi(&self) -> bool {
        self.in_service.len() != 0
    }

    /// The real APIC has ended `vector`, and may hold another request for it.
    pub fn ended(&mut self, vector: Vector, is_requested: bool) -> Effect {
        if !self.in_service.vectors().contains(vector) {
            return Effect::None;
        }
        if !is_requested {
            self.in_service.remove(vector);
            self.level_triggered.set(vector, false);
        }
        Effect::LevelEoi(vector)
    }

    /// The timer's LVT entry and the SVR, which the real APIC must follow.
    #[inline]
    pub fn mirrored(&self) -> [u32; 2] {
        [self.timer.lvt(), self.svr]
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::message::Trigger;

    #[test]
    fn only_a_level_triggered_request_awaits_its_eoi_and_does_so_each_time() {
        let (mut lapic, [edge, level]) = (Lapic::new(0), [0x60, 0x50].map(Vector));
        lapic.accept(edge, Trigger::Edge);
        assert_eq!((lapic.take_request(), lapic.awaits_eoi()), (Some(edge), false));
        lapic.accept(level, Trigger::Level);
        assert_eq!([(); 2].map(|()| lapic.take_request()), [Some(level), None]);
        assert_eq!(lapic.ended(edge, false), Effect::None);
        assert_eq!((lapic.ended(level, true), lapic.awaits_eoi()), (Effect::LevelEoi(level), true));
        assert_eq!(
            (lapic.ended(level, false), lapic.awaits_eoi()),
            (Effect::LevelEoi(level), false)
        );
    }
}
