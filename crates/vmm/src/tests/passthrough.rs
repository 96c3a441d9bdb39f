//! A passed function on a guest of two vCPUs. Nothing here is particular to a backend.

#[path = "../../../vdev/tests/fuzz/physical.rs"]
mod physical;

use std::time::Duration;

use hardtack_manifest::trailer::{Selector, SelectorKind};
use hardtack_sync::Inbox;
use hardtack_types::Width::{Byte, Dword, Word};
use hardtack_types::{GuestPhysAddr, GuestRam, Vector};
use hardtack_vdev::msi::Msi;
use hardtack_vdev::passthrough::{Function, assign_addresses};
use physical::{MSIX, Model, TABLE_BAR};

use super::rig::{Rig, SECOND, config_space};
use crate::{Passed, Passthrough, Wiring};

const SLOT: u8 = 10;
const FIRST_VECTOR: u8 = 0x50;

/// The real message for an interrupt and a vCPU has their numbers as digits.
fn boot() -> (Rig, &'static Model, &'static [Inbox]) {
    let (model, mut inboxes) = (&*Box::leak(Box::new(Model::i210())), &[][..]);
    let mut rig = Rig::with_pci(
        |parts, _| parts.config.cpus = 2,
        |pool, memory, wakers| {
            inboxes = Vec::from_iter(wakers.iter().map(|waker| Inbox::new(waker.bell))).leak();
            let functions = vec![Function::new(model, 2)].leak();
            assert!(assign_addresses(functions, 0));
            let messages =
                [0x00, 0x01, 0x10, 0x11].map(|data| Msi { address: 0, data }).to_vec().leak();
            let name = Selector::of_words(SelectorKind::Address, (0, 0x100));
            let wiring = Wiring {
                name,
                devfn: SLOT << 3,
                pages: [None; 6],
                first_vector: FIRST_VECTOR,
                messages,
                retarget: None,
            };
            let map = memory.device_map(pool, [].into_iter(), &mut |_| Ok(())).unwrap();
            Passed::Functions(Box::leak(Box::new(Passthrough::new(
                functions,
                vec![wiring].leak(),
                inboxes,
                map,
            ))))
        },
    );
    rig.settle();
    assert_eq!(reset_ends(&mut rig), "web started\n");
    (rig, model, inboxes)
}

fn reset_ends(rig: &mut Rig) -> String {
    rig.wait(Duration::from_millis(10));
    rig.wait(Duration::from_millis(100));
    rig.log()
}

#[test]
fn an_interrupt_is_aimed_at_its_vcpu_and_arrives_from_any() {
    let (mut rig, model, inboxes) = boot();
    rig.enable_interrupts().start_second_vcpu().enable_interrupts();
    rig.store(config_space(SLOT) + 4, Word, 0b110);
    rig.store(config_space(SLOT) + u64::from(MSIX) + 2, Word, 0x8000);
    let second_entry = rig.load(config_space(SLOT) + 0x1c) + 16;
    for (offset, value) in [(0, 0xfee0_1000), (8, 0x41), (12, 0)] {
        rig.store(second_entry + offset, Dword, value);
    }
    assert!(model.state().stores.ends_with(&[(TABLE_BAR, 24, 4, 0x11), (TABLE_BAR, 28, 4, 0)]));
    for inbox in inboxes {
        // The first entry has no message.
        [0, 1].into_iter().for_each(|number| inbox.post(Vector(FIRST_VECTOR + number)));
        assert_eq!([0, 1].map(|vcpu| rig.on(vcpu).interrupts()), [vec![], vec![0x41]]);
        rig.write_msr(super::rig::EOI, 0);
    }
}

#[test]
fn what_is_not_mapped_is_forwarded() {
    let (mut rig, model, _) = boot();
    rig.port_out(0xcf8, Dword, 1 << 31 | u64::from(SLOT) << 11 | 4);
    rig.port_out(0xcfc, Word, 0b11);
    let [memory, ports] = [0x10, 0x18].map(|at| rig.load(config_space(SLOT) + at) & !1);
    let port = u16::try_from(ports).unwrap() + 3;
    assert_eq!([rig.load(memory + 8), rig.port_in(port, Byte)], [8, 3]);
    rig.port_out(port, Byte, 7);
    assert_eq!(model.state().stores.last(), Some(&(2, 3, 1, 7)));
}

#[test]
fn dma_ends_at_the_stop_and_ram_is_cleared_only_after_the_reset() {
    let (mut rig, model, _) = boot();
    let (mark, flushes) = (GuestPhysAddr(0x9000), rig.vcpu().flushes);
    rig.guest.memory().store_u16(mark, 1).unwrap();
    rig.store(config_space(SLOT) + 4, Word, 0b110);
    rig.port_out(0xcf9, Byte, 6);
    rig.settle();
    assert_eq!(
        (model.state().events.last(), rig.guest.memory().load_u16(mark)),
        (Some(&"no master"), Ok(1))
    );
    assert!(reset_ends(&mut rig).ends_with("web restarted\n"));
    assert_eq!(
        (model.state().events.last(), rig.guest.memory().load_u16(mark)),
        (Some(&"restore"), Ok(0))
    );
    assert_eq!(rig.vcpu().flushes, flushes + 1);
}

#[test]
fn a_function_that_does_not_come_back_keeps_its_guest_down() {
    let (mut rig, model, _) = boot();
    model.set(0, u32::MAX);
    rig.port_out(0xcf9, Byte, 6);
    rig.settle();
    reset_ends(&mut rig);
    rig.wait(60 * SECOND);
    assert!(rig.log().starts_with("web stopped: PCI 01:00.0 did not come back from its reset\n"));
}
