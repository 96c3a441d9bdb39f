//! The line view.

use std::time::Duration;

use hardtack_console::{Console, LINE_LIMIT, Slot, Wake};
use hardtack_types::Instant;

use crate::rig::{Guests, Uart, with_rig};

/// What the terminal is sent for one guest's output.
fn shown(output: impl AsRef<[u8]>) -> String {
    with_rig(|rig| rig.print(0, output).sent())
}

#[test]
fn guests_take_turns() {
    with_rig(|rig| {
        rig.print(0, "a\r\nb\r\n\r\n").print(1, "c\nd\n");
        assert_eq!(rig.now_sent(), "[web] a\r\n[db] c\r\n[web] b\r\n[db] d\r\n[web] \r\n");
    });
}

#[test]
fn long_colourful_lines_earn_no_larger_share() {
    with_rig(|rig| {
        rig.print(0, ("\x1b[31mx\x1b[32my".repeat(250) + "\n").repeat(20));
        rig.print(1, ("z".repeat(120) + "\n").repeat(200));
        let sent = rig.sent();
        let flood = sent[..sent.rfind("[db]").unwrap()].lines().filter(|l| l.starts_with("[web]"));
        assert!(flood.map(str::len).sum::<usize>() < 200 * 128 * 5 / 4);
    });
}

#[test]
fn output_that_shows_nothing_holds_up_nobody() {
    with_rig(|rig| {
        rig.print(0, "\0".repeat(100_000)).print(1, "hello\n");
        assert_eq!(rig.poll(usize::MAX), Wake::Now);
        assert_eq!(rig.uart.sent, b"[db] hello\r\n");
    });
}

#[test]
fn a_notice_stands_between_what_came_before_and_after() {
    with_rig(|rig| {
        rig.print(0, "reboot: Restarting\n\x1b[31mhalf\x1b]0;").notice(0, "web restarted");
        rig.print(0, "Linux\n");
        assert_eq!(
            rig.now_sent(),
            "[web] reboot: Restarting\r\n[web] \x1b[0;31mhalf\x1b[0m\r\n\
             hardtack: web restarted\r\n[web] Linux\r\n"
        );
    });
}

#[test]
fn a_prompt_appears_after_a_silence_and_goes_on_in_place() {
    with_rig(|rig| {
        let due = Instant::ZERO.after(Duration::from_millis(50));
        assert_eq!(rig.print(1, "login: ").poll(16), Wake::At(due));
        assert_eq!(rig.wait(49).now_sent(), "");
        assert_eq!(rig.wait(1).now_sent(), "[db] login: ");
        assert_eq!(rig.poll(16), Wake::OnData);
        assert_eq!(rig.print(1, "root\r").sent(), "root");
        assert_eq!(rig.print(1, "\n").sent(), "\r\n");
    });
}

#[test]
fn an_interrupted_line_is_printed_again_whole() {
    with_rig(|rig| {
        rig.print(0, "login: ").wait(50).print(1, "ready\n").wait(0).print(0, "root\r\n");
        assert_eq!(rig.sent(), "[web] login: \r\n[db] ready\r\n[web] login: root\r\n");
    });
}

#[test]
fn a_progress_bar_that_never_pauses_is_shown() {
    with_rig(|rig| {
        for percent in 0..=100 {
            rig.print(0, format!("\r{percent}%")).wait(10);
        }
        assert_eq!(rig.now_sent(), "[web] 99%");
    });
}

#[test]
fn a_long_line_wraps_under_the_name() {
    let full = "x".repeat(LINE_LIMIT);
    assert_eq!(shown(format!("{full}\r\n")), format!("[web] {full}\r\n"));
    assert_eq!(shown(format!("{full}yz\r\n")), format!("[web] {full}\r\n[web] yz\r\n"));
}

#[test]
fn edits_apply_whether_or_not_the_line_is_on_the_terminal() {
    for (before, edit, row, column) in [
        ("# lsx", "\x08 \x08", "# ls", 4),
        ("# lsx", "\x08\x1b[K", "# ls", 4),
        ("# lsx", "\x08\x1b[J", "# ls", 4),
        ("# old", "\r# newer", "# newer", 7),
        ("# abcd", "\x1b[3D\x1b[C", "# abcd", 4),
        ("# abcd", "\x1b[3D\x1b[2P", "# ad", 3),
        ("# abcd", "\x1b[3D\x1b[@X", "# aXbcd", 4),
        ("# abcd", "\x1b[3G\x1b[2X", "#   cd", 2),
        ("# abcd", "\x1b[2K\rz", "z", 1),
        ("# äöü", "\x08\x08o", "# äoü", 4),
        ("a", "\tb", "a       b", 9),
        ("ab", "\x08\x08\x08\x08\x1b[99D\x1b[1Khardtack: x", "hardtack: x", 11),
    ] {
        for pause in [0, 100] {
            with_rig(|rig| {
                rig.print(0, before).wait(pause).print(0, edit);
                assert_eq!(rig.rows(), [format!("[web] {row}")], "{edit:?}");
                assert_eq!(rig.terminal(24, 80).cursor_position(), (0, 6 + column), "{edit:?}");
            });
        }
    }
}

#[test]
fn shells_edit_a_command_that_they_take_for_two_rows() {
    let command = format!("# echo {}", "a".repeat(73));
    let right = "\x1b[C".repeat(79);
    let readline = format!("\x08\x1b[K\r\x1b[K\x1b[A{right}\x1b[K\r\n\r\x1b[K\x1b[A{right}XY\rYZ");
    let busybox = "\x08\x1b[J\x08\x1b[J\r\x1b[1A\x1b[79C\x1b[JX\r\r\nYZ";
    for (wrap, edit) in [(" \r", &*readline), ("\r\r\n", busybox)] {
        for pause in [0, 50] {
            with_rig(|rig| {
                rig.press("typing").print(0, format!("{command}{wrap}bc"));
                assert_eq!(rig.rows(), [format!("[web] {command}bc")]);
                let edited = format!("[web] {}XYZ", &command[..79]);
                assert_eq!(rig.print(0, edit).rows(), [&*edited]);
                let enter = rig.press("\r").print(0, "\r\n").wait(pause).now_sent();
                assert_eq!(enter.ends_with("\r\n"), pause > 0);
                assert_eq!(rig.print(0, "\r\nout\r\n").rows(), [&*edited, "[web]", "[web] out"]);
            });
        }
    }
}

#[test]
fn output_that_fills_a_row_is_not_taken_for_a_shells() {
    for line in ["a".repeat(80), "a".repeat(81)] {
        assert_eq!(shown(format!("{line}\r\r\nb\n")), format!("[web] {line}\r\n[web] b\r\n"));
    }
}

#[test]
fn colours_stay_within_their_guest() {
    with_rig(|rig| {
        rig.print(0, "\x1b[1;31ma\nb\x1b[22;39;104mc\n").print(1, "d\n");
        assert_eq!(
            rig.sent(),
            "[web] \x1b[0;1;31ma\x1b[0m\r\n[db] d\r\n[web] \x1b[0;1;31mb\x1b[0;104mc\x1b[0m\r\n"
        );
    });
    for (set, sent) in [
        ("30;47", "30;47"),
        ("0;38:5:245", "38;5;245"),
        ("48;5;1;4", "4;41"),
        ("38;2;255;0;0;7", "7;38;5;196"),
        ("38:2::0:0:255", "38;5;21"),
        ("4:3;58;5;1", "4"),
    ] {
        assert_eq!(shown(format!("\x1b[{set}mx\n")), format!("[web] \x1b[0;{sent}mx\x1b[0m\r\n"));
    }
}

#[test]
fn queries_titles_and_clipboards_go_nowhere() {
    for sequence in crate::full_screen::FORBIDDEN.iter().chain(&["\x1b[6n", "\x07", "\x1b[2J"]) {
        assert_eq!(shown(format!("a{sequence}b\n")), "[web] ab\r\n", "{sequence:?}");
    }
}

#[test]
fn utf8_survives_and_nothing_else_above_ascii_does() {
    assert_eq!(shown("Û日🦀\n"), "[web] Û日🦀\r\n");
    assert_eq!(shown("a\u{9b}6n\u{202e}\n"), "[web] a6n\u{fffd}\r\n");
    assert_eq!(
        shown(b"\x9b6n\xe6\x97a\xc0\x9b\n"),
        "[web] \u{fffd}6n\u{fffd}a\u{fffd}\u{fffd}\r\n"
    );
    with_rig(|rig| {
        rig.print(0, b"\xe6\x97").wait(100).print(1, "x\n").wait(0).print(0, b"\xa5\n");
        assert_eq!(rig.sent(), "[db] x\r\n[web] 日\r\n");
    });
}

#[test]
fn an_unterminated_string_ends() {
    assert_eq!(shown("a\x1b]0;title\nb\n"), "[web] a\r\n[web] b\r\n");
    assert!(shown(format!("\x1bP{}end", "x".repeat(4200))).ends_with("xend"));
}

#[test]
fn a_guest_without_the_keyboard_draws_in_lines() {
    let output = "\x1b[?1049h\x1b[H\x1b[Jone\x1b[2;3Htwo\x1b[24;1Hthree";
    assert_eq!(shown(output), "[web] one\r\n[web]   two\r\n[web] three");
}

#[test]
fn drops_are_counted_where_the_output_ends() {
    with_rig(|rig| {
        rig.print(0, "a\nb\n").guests.0[0].dropped = 70;
        assert_eq!(
            rig.now_sent(),
            "[web] a\r\n[web] b\r\nhardtack: web: 70 bytes of output dropped\r\n"
        );
        rig.notice(0, "web stopped: power-off").guests.0[0].dropped = 71;
        assert_eq!(
            rig.now_sent(),
            "hardtack: web: 1 byte of output dropped\r\nhardtack: web stopped: power-off\r\n"
        );
    });
}

#[test]
fn drops_are_counted_during_a_flood() {
    with_rig(|rig| {
        for _ in 0..1100 {
            rig.print(0, "a flood that outruns the terminal\n").poll(16);
            rig.guests.0[0].dropped += 1;
            rig.now = rig.now.after(Duration::from_millis(1));
        }
        assert_eq!(String::from_utf8_lossy(&rig.uart.sent).matches("output dropped").count(), 1);
    });
}

#[test]
fn it_is_drained_only_when_the_terminal_has_everything() {
    with_rig(|rig| {
        assert!(rig.is_drained());
        rig.print(0, "Power down\n").notice(0, "web stopped: power-off");
        while !rig.is_drained() {
            assert_ne!(rig.poll(0), Wake::Now);
            rig.poll(1);
        }
        assert_eq!(rig.uart.sent, b"[web] Power down\r\nhardtack: web stopped: power-off\r\n");
        assert!(!rig.print(1, "# ").wait(0).is_drained());
        assert!(rig.wait(50).is_drained());
    });
}

#[test]
fn guests_that_only_fall_silent_leave_no_line_open_and_no_screen_taken() {
    for keys in ["", "\x1df"] {
        with_rig(|rig| {
            rig.press(keys).print(0, "half").wait(100).print(1, "a line\n# ");
            assert!((0..3).any(|_| !rig.wait(100).end_output()));
            let sent = rig.sent();
            assert!(
                rig.is_drained() && sent.contains("a line") && sent.ends_with("\r\n"),
                "{sent:?}"
            );
        });
    }
}

#[test]
fn a_console_without_guests_rests() {
    let (mut guests, mut uart) = (Guests::default(), Uart::default());
    uart.keys.extend(b"a\x1df");
    let mut console = Console::new(&mut []);
    let wakes = [(); 2].map(|()| console.poll(Instant::ZERO, &mut guests, &mut uart));
    assert_eq!(wakes, [Wake::Now, Wake::OnData]);
}

#[test]
fn a_slot_fits_on_a_small_stack() {
    assert!(size_of::<Slot>() < 4608 && size_of::<Console>() < 1024);
}

#[test]
fn the_hosts_log_belongs_to_no_guest() {
    with_rig(|rig| {
        rig.print(0, "half").wait(0).log("link is up");
        assert!(!rig.is_drained());
        let sent = rig.print(0, " and half\n").sent();
        assert!(sent.contains("hardtack: link is up\r\n"), "{sent:?}");
        assert!(sent.ends_with("[web] half and half\r\n"), "{sent:?}");
        assert!(rig.press("\x1d2\x1df").log("link is down").sent().contains("link is down"));
    });
}
