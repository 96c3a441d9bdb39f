use hardtack_cpu::Exit;
use hardtack_manifest::layout::{port, slot};
use hardtack_manifest::{Restart, WhenOff};
use hardtack_types::Width::{Byte, Word};
use hardtack_types::{GuestPhysAddr, GuestRam, Instant};

use super::rig::{Rig, SECOND, bar, config_space};
use crate::{Poll, Stage};

fn power_off(rig: &mut Rig) -> Poll {
    rig.port_out(port::PM1_CONTROL, Word, 1 << 13 | 5 << 10);
    rig.settle()
}

fn wake(rig: &mut Rig) -> Poll {
    let _first_ring = rig.wakers[0].bell.ring();
    rig.settle()
}

#[test]
fn a_crash_is_reported_and_the_next_boot_has_clean_ram() {
    let (mut rig, at) = (Rig::plain(), GuestPhysAddr(0x5000));
    rig.guest.memory().store_u32(at, 7).unwrap();
    rig.exit(Exit::Cpuid, &[]);
    rig.exit(Exit::Shutdown, &[]);
    rig.settle();
    let log = rig.log();
    assert!(log.starts_with("web stopped: triple fault\nweb: vCPU 0: "), "{log}");
    assert!(log.ends_with("rip 1 other\nweb restarted\n") && log.contains(" cpuid 0x0\n"), "{log}");
    assert_eq!((rig.guest.memory().load_u32(at), rig.channel.vitals.boots.get()), (Ok(0), 2));
}

#[test]
fn restarts_back_off_and_end_at_the_limit() {
    let mut rig = Rig::boot(|parts, _| parts.config.supervision.max_restarts = Some(2));
    let reboot = |rig: &mut Rig| {
        rig.port_out(0xcf9, Byte, 6);
        (rig.settle(), rig.log().replace("web stopped: reboot (port 0xcf9)\n", ""))
    };
    assert_eq!(reboot(&mut rig), (Poll::Again, "web restarted\n".into()));
    let pause = Poll::Sleep(Instant::ZERO.after(SECOND));
    assert_eq!(reboot(&mut rig), (pause, "web: restarting in 1 s\n".into()));
    assert_eq!(rig.channel.vitals.stage(), Stage::Restarting);
    rig.wait(SECOND);
    let (poll, log) = reboot(&mut rig);
    assert!(poll == Poll::Done && log.starts_with("web restarted\nweb: given up"), "{log}");
}

#[test]
fn any_vcpu_stops_all_and_a_power_off_may_take_the_machine_down() {
    let mut rig = Rig::boot(|parts, _| {
        parts.config.cpus = 2;
        parts.config.supervision.when_off = WhenOff::Reboot;
    });
    rig.enable_interrupts().start_second_vcpu();
    assert_eq!([power_off(&mut rig), rig.on(0).step()], [Poll::Done; 2]);
    assert_eq!(rig.log(), "web stopped: power-off\n");
    assert!(rig.channel.is_finished() && rig.channel.when_off() == WhenOff::Reboot);
}

#[test]
fn a_containers_exit_status_is_logged_and_only_zero_is_success() {
    let mut rig = Rig::boot(|parts, _| parts.config.supervision.when_off = WhenOff::Reboot);
    rig.port_out(port::EXIT, Word, 3);
    rig.port_out(port::EXIT, Word, 0x103);
    rig.settle();
    assert_eq!(rig.log(), "web stopped: exit status 3\nweb restarted\n");
    rig.port_out(port::EXIT, Word, 0x100);
    assert_eq!((rig.settle(), rig.channel.when_off()), (Poll::Done, WhenOff::Reboot));
    assert!(rig.log().ends_with("web stopped: exit status 0\n"));
}

#[test]
fn a_guest_that_nothing_can_wake_is_stopped() {
    let mut rig = Rig::boot(|parts, _| {
        parts.config.cpus = 2;
        parts.config.restart = Restart::Never;
    });
    rig.exit(Exit::Halt, &[]);
    assert_eq!(rig.settle(), Poll::Done);
    assert!(rig.log().starts_with("web stopped: every CPU halted with interrupts off\n"));
}

#[test]
fn a_guest_waits_for_those_that_it_comes_after() {
    let mut rig = Rig::new(|parts, _| parts.config.supervision.after = 1);
    assert_eq!((rig.settle(), rig.log()), (Poll::Sleep(Instant::NEVER), String::new()));
    rig.channel.release();
    assert_eq!((wake(&mut rig), rig.log()), (Poll::Again, "web started\n".into()));
}

#[test]
fn a_guest_whose_dependency_has_failed_never_starts_and_has_failed_too() {
    let mut rig = Rig::new(|parts, _| {
        (parts.config.supervision.after, parts.config.restart) = (1, Restart::Always)
    });
    rig.channel.refuse();
    assert_eq!((wake(&mut rig), rig.channel.has_failed()), (Poll::Done, true));
    assert_eq!(rig.log(), "web stopped: a guest that it requires has failed\n");
}

#[test]
fn a_guest_that_is_held_boots_with_the_time_servers_date() {
    use std::sync::atomic::Ordering::Release;
    let mut rig = Rig::new(|_, _| ());
    rig.channel.held.store(true, Release);
    assert_eq!((rig.settle(), rig.log()), (Poll::Sleep(Instant::NEVER), String::new()));
    for date in [1_800_000_000, 1_900_000_000] {
        rig.channel.steered_date.store(date * 1_000_000_000, Release);
        rig.channel.held.store(false, Release);
        wake(&mut rig);
        rig.port_out(0xcf9, Byte, 6);
        rig.settle();
        rig.wait(3 * SECOND);
        let rtc = rig.guest.machine.interrupts.chipset.lock().date_at(Instant::ZERO).unwrap();
        assert!((date..date + 9).contains(&rtc.as_secs()), "{rtc:?}");
    }
}

#[test]
fn a_guest_is_ready_at_its_text_or_is_stopped_at_its_deadline() {
    let mut rig = Rig::boot(|parts, _| {
        parts.config.supervision.ready = (*b"login:").into();
        parts.config.supervision.boot_deadline = Some(5 * SECOND);
    });
    assert_eq!(
        (rig.channel.vitals.stage(), rig.timer()),
        (Stage::Booting, Instant::ZERO.after(5 * SECOND))
    );
    rig.wait(5 * SECOND);
    assert!(rig.log().starts_with("web stopped: it was not ready by its boot deadline\n"));

    rig.print("web login:");
    assert_eq!((rig.wait(9 * SECOND), rig.timer()), (Poll::Again, Instant::NEVER));
    assert_eq!((rig.log(), rig.channel.vitals.stage()), ("web is ready\n".into(), Stage::Running));
}

#[test]
fn a_watchdog_that_is_fed_costs_no_exit_and_one_that_is_not_stops_the_guest() {
    const RELOAD: u64 = 0xc;
    let mut rig = Rig::plain();
    rig.store(config_space(slot::WATCHDOG) + 0x68, Byte, 2);
    rig.wait(1000 * SECOND);
    let first = rig.timer();
    for value in [0x80, 0x86, 1 << 8] {
        rig.store(bar(slot::WATCHDOG) + RELOAD, Word, value);
    }
    rig.settle();
    assert_eq!(rig.timer(), first.after(1000 * SECOND));

    rig.wait(rig.timer().since(rig.host.now()));
    assert!(rig.log().starts_with("web stopped: its watchdog ran out\n"));
    assert_eq!(rig.load(bar(slot::WATCHDOG) + RELOAD), 1 << 9, "the next boot is told");
}

#[test]
fn a_shutdown_presses_the_power_button_and_then_stops_the_guest_for_good() {
    let mut rig = Rig::boot(|parts, _| parts.config.restart = Restart::Always);
    rig.channel.ask_to_stop();
    wake(&mut rig);
    assert_eq!(rig.port_in(port::PM1_EVENT, Word), 1 << 8);
    rig.channel.force_to_stop();
    assert_eq!(wake(&mut rig), Poll::Done);
    assert!(rig.log().starts_with("web stopped: it did not answer the power button in time\n"));
}
