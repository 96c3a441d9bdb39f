//! Saving a paused guest, and restoring it under the next host. Its RAM stays where it is.
//!
//! Both run on the boot CPU while no task does. Internal to Hardtack's crates.

use core::sync::atomic::Ordering::Relaxed;

use hardtack_manifest::handover::GUEST_VERSION;
use hardtack_mmu::Extent;
use hardtack_types::Instant;
use hardtack_types::snapshot::{self, Archive, Snapshot};

use crate::guest::Guest;
use crate::machine::attached::Location;
use crate::machine::device::PowerOn;
use crate::machine::pc::SerialPort;
use crate::stats::Stage;

/// What a host has for the next of a guest that is unchanged.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate {
    /// It goes on.
    Paused,
    /// It had finished its work, and stays stopped.
    Finished,
}

#[doc(hidden)]
impl Guest {
    /// Why a handover cannot carry the guest, unless it can.
    pub fn obstacle_to_handover(&self) -> Option<&'static str> {
        let mut devices = self.machine.devices.all.iter();
        match () {
            () if self.machine.passed.is_some() => Some("it has a passed device"),
            () if devices.all(|it| it.state.lock().device.can_be_saved()) => None,
            () => Some("a custom device has no `saved_state`"),
        }
    }

    /// The memory of its baked disks, in order.
    pub fn overlays(&self) -> &[Extent] {
        &self.overlays
    }

    /// What there is to save of a guest that has finished, if anything.
    pub fn fate(&self) -> Option<Fate> {
        let channel = self.machine.reporter.channel;
        let has_finished =
            channel.is_finished() && !channel.has_failed() && !channel.is_shutting_down();
        channel.is_paused().then_some(Fate::Paused).or(has_finished.then_some(Fate::Finished))
    }

    /// Saves a guest that has a [`Fate`].
    pub fn save(&self, archive: &mut Archive) {
        self.visit(&mut self.fate(), archive);
    }

    /// Restores a guest that has yet to start. If that fails, it boots as usual. `seed` is fresh random
    /// bytes.
    pub fn restore(&self, record: &[u8], seed: [u8; 32]) -> Option<Fate> {
        let Self { machine, lifecycle, .. } = self;
        lifecycle.may_start().then_some(())?;
        let (config, mut fate) = (&machine.config, None);
        machine.reset_devices(&PowerOn { config, now: Instant::ZERO, seed, after_watchdog: false });
        if !snapshot::restore(record, &mut |archive| self.visit(&mut fate, archive)) {
            *self.hypercall_page.lock() = None;
            return None;
        }
        machine.devices.all.iter().for_each(|device| device.follow_bar());
        let stats = &machine.reporter.channel.vitals;
        match fate? {
            Fate::Paused => lifecycle.resume(),
            Fate::Finished => {
                lifecycle.stay_stopped();
                stats.enter(Stage::Stopped, stats.since());
            }
        }
        fate
    }

    fn visit(&self, fate: &mut Option<Fate>, archive: &mut Archive) {
        let Self { machine, lifecycle, hypercall_page, overlays, bus_lock: _ } = self;
        let channel = machine.reporter.channel;
        archive.expect(GUEST_VERSION);
        archive.one_of(fate, &[Some(Fate::Paused), Some(Fate::Finished)]);
        let (boots, since) = archive.pass((channel.vitals.boots.get(), channel.vitals.since()));
        if archive.is_restoring() {
            channel.vitals.boots.set(boots);
            channel.vitals.enter(Stage::Waiting, since);
        }
        if *fate != Some(Fate::Paused) {
            return;
        }

        // The state is of no use, and would show the guest another's data, but in the same memory.
        let ram = machine.memory.regions().iter().map(|region| region.extent);
        for extent in ram.chain(overlays.iter().copied()) {
            archive.expect((extent.start().0, extent.bytes()));
        }
        let SerialPort { uart, irq } = &mut *machine.serial.lock();
        uart.visit(archive);
        irq.visit(archive);
        hypercall_page.lock().visit(archive);
        machine.interrupts.chipset.lock().visit(archive);
        machine.config_ports.lock().visit(archive);
        (&channel.input).visit(archive);
        (&channel.output).visit(archive);
        channel.has_keyboard.store(archive.pass(channel.has_keyboard.load(Relaxed)), Relaxed);
        channel.steered_date.store(archive.pass(channel.steered_date.load(Relaxed)), Relaxed);

        archive.expect(machine.devices.all.len());
        for attached in &machine.devices.all {
            archive.expect(match attached.location {
                Location::Pci(slot) => (0u8, slot.into()),
                Location::Ports(_) => (1, attached.window().start),
                Location::Mmio(_) => (2, attached.window().start),
            });
            let state = &mut *attached.state.lock();
            state.irq.visit(archive);
            state.device.visit(archive);
        }
        lifecycle.saved.visit(archive);
    }
}
