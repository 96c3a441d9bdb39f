//! The devices that a host service is behind: NICs and the machine's disks.

#[cfg(feature = "network")]
mod network {
    use std::sync::atomic::Ordering;
    use std::time::Duration;

    use hardtack_manifest::layout::slot::FIRST_NIC;
    use hardtack_sync::{NetChannel, NetEndpoint, RxChannel};
    use hardtack_types::{GuestPhysAddr, GuestRam, Instant};
    use zerocopy::FromZeros;

    use crate::tests::rig::{IO_CPU, Rig, waker};
    use crate::{Nic, Parts, Passed, RxQueues, Signal};

    fn with_nic() -> (Rig, NetEndpoint, crate::Waker) {
        with_nic_and(|_| ())
    }

    fn with_nic_and(prepare: fn(&mut NetEndpoint)) -> (Rig, NetEndpoint, crate::Waker) {
        let (mut ours, switch) = (None, waker(IO_CPU));
        let mut rig = Rig::boot(|parts, arena| {
            let (mut plug, other) = arena.zeroed::<NetChannel>().unwrap().split();
            prepare(&mut plug);
            ours = Some(other);
            parts.nics.extend([Nic { plug, switch, mac: [2; 6], mtu: 1500 }]);
        });
        rig.start_virtio(FIRST_NIC, 2);
        (rig, ours.unwrap(), switch)
    }

    #[test]
    fn a_sent_frame_wakes_the_switch() {
        let (mut rig, mut ours, switch) = with_nic();
        assert!(ours.receiver.peek().is_none() && ours.state.boots.load(Ordering::Relaxed) == 1);
        switch.bell.answer();
        rig.submit(FIRST_NIC, 1, &[(0x2_0000, 72, false)]);
        assert!(switch.bell.is_ringing());
        assert_eq!((ours.receiver.peek().unwrap().len(), rig.completed(1)), (72, 1));
    }

    #[test]
    fn a_frame_that_had_no_room_is_sent_by_the_next_host() {
        let (mut old, ..) =
            with_nic_and(|plug| while plug.sender.send(64, |_| Ok::<_, ()>(())) == Ok(true) {});
        old.submit(FIRST_NIC, 1, &[(0x2_0000, 72, false)]);
        old.pause();
        assert_eq!(old.completed(1), 0);

        let pool = hardtack_mmu::FramePool::over(vec![0; 1 << 20].leak());
        let (plug, mut ours) =
            hardtack_mmu::Arena::new(&pool).zeroed::<NetChannel>().unwrap().split();
        let nic = Nic { plug, switch: waker(IO_CPU), mac: [2; 6], mtu: 1500 };
        let mut new = Rig::new(|parts, _| parts.nics.extend([nic]));
        new.take_over(&old, old.record());
        new.settle();
        assert_eq!((ours.receiver.peek().unwrap().len(), new.completed(1)), (72, 1));
        assert_ne!(ours.state.features.load(Ordering::Relaxed), 0);
    }

    #[test]
    fn a_large_frame_arrives_and_starts_interrupt_moderation() {
        let (mut rig, mut ours, _) = with_nic();
        rig.submit(FIRST_NIC, 0, &[(0x2_0000, 2048, true)]);
        assert_eq!(ours.sender.send(1500, |_| Ok::<_, ()>(())), Ok(true));
        rig.channel.network.store(true, Ordering::Release);
        assert!(rig.completed(0) == 0 && rig.wakers[0].bell.ring());
        rig.settle();
        assert_eq!(rig.timer(), Instant::NEVER, "there is no frame to hold back yet");
        assert_eq!(ours.sender.send(1500, |_| Ok::<_, ()>(())), Ok(true));
        assert_eq!(rig.signal(Signal::Network, ours.sender.notify(1)), 1);
        rig.settle();
        let pause = Duration::from_micros(100);
        assert_eq!((rig.completed(0), rig.timer().as_nanos() / 1000), (1, 100));
        rig.wait(pause);
        assert_eq!(rig.timer(), Instant::NEVER);
    }

    #[test]
    fn a_frame_is_received_by_the_vcpu_that_its_queue_interrupts() {
        let (guest_end, mut second) = Box::leak(Box::new(RxChannel::new_zeroed())).split();
        let add_nic = |parts: &mut Parts, arena: &mut hardtack_mmu::Arena| {
            let (plug, _) = arena.zeroed::<NetChannel>().unwrap().split();
            parts.nics.extend([Nic { plug, switch: waker(IO_CPU), mac: [2; 6], mtu: 1500 }]);
            parts.config.cpus = 2;
        };
        let queues = &mut [RxQueues::from_iter([guest_end])];
        let mut rig = Rig::build(
            add_nic,
            |_, _, _| Passed::None,
            crate::Extras { rx_queues: queues, ..Default::default() },
        );
        rig.settle();
        rig.enable_both_vcpus().on(0).start_virtio_with(FIRST_NIC, 5, 1 << 17 | 1 << 22);
        rig.aim(FIRST_NIC, 2, 1, 0x41);
        rig.guest.memory().write(GuestPhysAddr(0x2_0000), &[4, 0, 2, 0]).unwrap();
        rig.submit(FIRST_NIC, 4, &[(0x2_0000, 4, false), (0x2_0004, 1, true)]);
        assert!(second.is_enabled.load(Ordering::Relaxed));
        rig.submit(FIRST_NIC, 2, &[(0x3_0000, 2048, true)]);

        for _ in 0..2 {
            assert_eq!(second.pipe.send(1500, |_| Ok::<_, ()>(())), Ok(true));
            assert_eq!(rig.signal(Signal::Network, second.pipe.notify(1)), 0b10);
            rig.on(1).step();
            assert_eq!(rig.completed(2), 1);
        }
        assert_eq!(rig.on(1).interrupts(), [0x41]);
        let timers = [0, 1].map(|vcpu| rig.on(vcpu).timer() != Instant::NEVER);
        assert_eq!(timers, [false, true], "it keeps the deadline of the moderation too");
    }
}

#[cfg(feature = "storage")]
mod storage {
    use std::io::Cursor;

    use hardtack_manifest::layout::slot::FIRST_DISK;
    use hardtack_manifest::write::Writer;
    use hardtack_manifest::{Disk, Target};
    use hardtack_types::{Instant, Width};

    use crate::tests::drive::BlockServiceEnd;
    use crate::tests::rig::Rig;
    use crate::{Parts, Poll};

    fn add_partition(parts: &mut Parts) {
        let mut writer = Writer::new(Cursor::new(vec![]), Cursor::new(vec![]), 0).unwrap();
        parts.config.disks.extend([Disk {
            target: Target::new(false, "data"),
            kernel: 0,
            section: writer.section_of(&[]).unwrap(),
            len: 0,
            read_only: false,
            overlay: 0,
            keep_changes: false,
        }]);
    }

    /// A guest that has asked to read a sector, and the block service's end of its disk.
    fn reading() -> (Rig, BlockServiceEnd) {
        let mut service = None;
        let mut rig = Rig::boot(|parts, arena| {
            add_partition(parts);
            service = Some(BlockServiceEnd::connect(parts, arena));
        });
        rig.start_virtio(FIRST_DISK, 1);
        rig.submit(FIRST_DISK, 0, &[(0x2_0000, 16, false), (0x3_0000, 513, true)]);
        (rig, service.unwrap())
    }

    #[test]
    fn a_request_completes_when_the_block_service_says_and_is_counted() {
        let (mut rig, mut service) = reading();
        assert_eq!(rig.completed(0), 0);
        service.complete(&mut rig, true);
        let counts = &rig.channel.vitals.disks;
        assert_eq!((rig.completed(0), counts.requests.get(), counts.bytes.get()), (1, 1, 512));
    }

    #[test]
    fn ram_is_not_reloaded_while_a_drive_may_write_to_it() {
        let (mut rig, mut service) = reading();
        rig.port_out(0xcf9, Width::Byte, 6);
        assert_eq!(rig.settle(), Poll::Sleep(Instant::NEVER));
        let waiting = "web: waiting for a disk to finish its requests\n";
        assert_eq!(rig.log(), format!("web stopped: reboot (port 0xcf9)\n{waiting}"));
        service.complete(&mut rig, true);
        assert_eq!(rig.log(), "web restarted\n");
    }

    #[test]
    fn a_guest_is_paused_once_its_requests_have_completed() {
        let (mut rig, mut service) = reading_on_a_second_queue();
        rig.pause();
        assert!(!rig.channel.is_finished());
        service.complete(&mut rig, true);
        assert!(rig.channel.is_paused() && rig.completed(1) == 1);

        let mut new = Rig::new(|parts, arena| {
            add_partition(parts);
            parts.config.cpus = 2;
            BlockServiceEnd::connect(parts, arena);
        });
        new.take_over(&rig, rig.record());
        assert_eq!((new.on(1).interrupts(), new.completed(1)), (vec![0x41], 1));
    }

    #[test]
    fn a_guest_whose_drive_never_answers_is_stopped_and_not_saved() {
        let (mut rig, _service) = reading();
        rig.pause();
        rig.channel.force_to_stop();
        assert_eq!((rig.settle(), rig.guest.fate()), (Poll::Done, None));
        assert_eq!(rig.log(), "web stopped: it could not be paused for the next image\n");
    }

    /// Likewise, with two vCPUs. The second has asked, on a queue that interrupts it.
    fn reading_on_a_second_queue() -> (Rig, BlockServiceEnd) {
        let mut service = None;
        let mut rig = Rig::boot(|parts, arena| {
            add_partition(parts);
            (service, parts.config.cpus) = (Some(BlockServiceEnd::connect(parts, arena)), 2);
        });
        rig.enable_both_vcpus().start_virtio_with(FIRST_DISK, 2, 1 << 12);
        rig.aim(FIRST_DISK, 1, 1, 0x41);
        rig.submit(FIRST_DISK, 1, &[(0x2_0000, 16, false), (0x3_0000, 513, true)]);
        (rig, service.unwrap())
    }

    #[test]
    fn a_completion_is_taken_by_the_vcpu_that_its_queue_interrupts() {
        let (mut rig, mut service) = reading_on_a_second_queue();
        assert_eq!(service.answer(&mut rig, true).1, 0b10);
        rig.on(1).step();
        assert_eq!((rig.completed(1), rig.on(1).interrupts()), (1, vec![0x41]));
    }

    #[test]
    fn the_bsp_hears_of_another_vcpus_completion_that_a_reboot_waits_for() {
        let (mut rig, mut service) = reading_on_a_second_queue();
        rig.port_out(0xcf9, Width::Byte, 6);
        rig.settle();
        assert!(rig.log().ends_with("waiting for a disk to finish its requests\n"));
        assert_eq!(service.answer(&mut rig, true).1, 0b01);
        rig.settle();
        assert_eq!(rig.log(), "web restarted\n");
    }

    #[test]
    fn a_guest_whose_partition_is_missing_never_starts() {
        let mut rig = Rig::new(|parts, _| add_partition(parts));
        assert_eq!(rig.settle(), Poll::Done);
        assert_eq!(rig.log(), "web stopped: it cannot start without its disks\n");
    }
}
