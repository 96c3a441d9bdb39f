//! Full-screen programs. The sequences are those that the real ones send, with the text cut down.

use crate::rig::{Rig, emulator, with_rig};

/// What must reach the terminal in no view.
pub const FORBIDDEN: &[&str] = &[
    "\x05",
    "\x1bZ",
    "\x1b[c",
    "\x1b[>0c",
    "\x1b[5n",
    "\x1b[?6n",
    "\x1b[21t",
    "\x1b[>q",
    "\x1b[?2004$p",
    "\x1b[?1000;1004h",
    "\x1b[>4;2m",
    "\x1b[12l",
    "\x1b[3J",
    "\x1b[5i",
    "\x1b%@",
    "\x1b G",
    "\x1b]0;title\x07",
    "\x1b]52;c;aGk=\x1b\\",
    "\x1bktitle\x1b\\",
    "\x1bP+q6E616D65\x1b\\",
    "\x1b_G\x1b\\",
    "\u{9d}\u{9c}",
];

const BASH: &str = "\x1b[?2004h# ";
const ASH: &str = "# \x1b[6n";

fn lines(count: usize) -> String {
    (1..=count).map(|line| format!("{line}\x1b[K\r\n")).collect()
}

/// Types a command at the first guest's prompt, which prints `output`.
fn run<'a, 'b>(rig: &'a mut Rig<'b>, output: &str) -> &'a mut Rig<'b> {
    rig.print(0, "# ").wait(100).press("run\r").print(0, "run\r\n").print(0, output).wait(100)
}

/// Whether another guest's line has to wait.
fn has_screen(rig: &mut Rig) -> bool {
    rig.sent();
    !rig.print(1, "probe\n").sent().contains("[db] probe")
}

fn assert_usual_modes(rig: &mut Rig) {
    let terminal = rig.terminal(24, 80);
    let fresh = emulator(24, 80);
    assert_eq!(terminal.input_mode_formatted(), fresh.screen().input_mode_formatted());
    assert_eq!(terminal.attributes_formatted(), fresh.screen().attributes_formatted());
    assert!(!terminal.alternate_screen() && !terminal.hide_cursor());
}

/// Each step but the last must look as on a terminal of the guest's own. The last ends the program.
fn check_program(start: &str, steps: &[(&str, &str)], quit: &str) {
    with_rig(|rig| {
        let mut own = emulator(24, 80);
        own.process(start.as_bytes());
        run(rig, start).print(1, "waiting\n");
        for (keys, output) in [("", "")].iter().chain(steps) {
            own.process(output.as_bytes());
            let terminal = rig.press(keys).print(0, output).wait(5000).terminal(24, 80);
            assert_eq!(terminal.contents(), own.screen().contents(), "after {keys:?}");
            assert_eq!(terminal.state_formatted(), own.screen().state_formatted());
        }
        let rows = rig.press("q").print(0, quit).rows();
        assert!(rows.iter().any(|row| row == "[db] waiting"), "{rows:?}");
        assert!(rows.iter().any(|row| row == "[web] #"), "{rows:?}");
        assert_usual_modes(rig);
    });
}

#[test]
fn vim_on_a_vt220() {
    check_program(
        "\x1b[1;24r\x1b[0m\0\0\x1b[H\x1b[J\x1b[?25l\x1b[24;1H\"f\"\x1b[2;1H▽\x1b[6n\x1b[1;1H1\x1b[?25h",
        &[
            (
                "o",
                "\x1b[24;1H\x1b[1m-- INSERT --\x1b[0m\x1b[2;23r\x1b[2;1H\x1b[L\x1b[1;24r\x1b[2;1H",
            ),
            ("x\r", "x\r\n"),
            ("\x1bG", &format!("\x1b[1;2H{}23\r", lines(22))),
            (":", "\r\n:"),
        ],
        &format!("q!\r\x1b[?25h\x1b[24;1H\x1b[K\x1b[24;1H{BASH}"),
    );
}

#[test]
fn busybox_vi() {
    check_program(
        "\x1b[?1049h\x1b[999;999H\x1b[6n\x1b[H\x1b[J\x1b[1;1Hone\x1b[24;1H\x1b[K- f 1/1\x1b[1;1H",
        &[("j", "\x07\x1b[2;1H")],
        &format!("\x1b[24;1H\x1b[K\x1b[?1049l{ASH}"),
    );
}

#[test]
fn busybox_top_and_less() {
    let frame = format!("\x1b[H\x1b[J{}last\r", lines(23));
    check_program(&frame, &[("", &frame), ("M", &frame)], "\r\n# ");
    let page = format!("\x1b[0;0H{}\x1b[24;0H\x1b[K\x1b[7mf\x1b[m", lines(23));
    let start = format!("\x1b[999;999H\x1b[6n{page}");
    check_program(&start, &[(" ", &page)], &format!("\x1b[24;0H\x1b[K{ASH}"));
}

#[test]
fn top_on_a_vt220() {
    let frame = format!("\x1b[?25l\x1b[H\x1b[m\x1b(B{}last", lines(23));
    check_program(&frame, &[("", &frame)], "\x1b[25;1H\r\n\x1b[?25h\x1b[K# ");
}

#[test]
fn less_on_a_vt100() {
    check_program(
        &format!("\x1b[?1h\x1b=\r{}:", lines(23)),
        &[
            (" ", &format!("\r\x1b[K{}:", lines(200))),
            ("k", "\r\x1b[K\x1b[H\x1bMup\r\n\x1b[24;1H:"),
        ],
        "\r\x1b[K\x1b[?1l\x1b># ",
    );
}

#[test]
fn a_late_program_gets_the_screen_with_its_second_frame() {
    with_rig(|rig| {
        let frame = format!("\x1b[H\x1b[J{}", lines(10));
        assert!(!has_screen(run(rig, &format!("two\r\nlines\r\n{frame}"))));
        assert!(has_screen(rig.print(0, frame)));
    });
}

#[test]
fn boot_and_login_leave_the_screen_alone() {
    let systemd = "\x1b[!p\x1b]104\x07\x1b[?7h\x1b[6n\x1b[32766;32766H\x1b[6n";
    for noise in [
        format!("{systemd}\x1b[H\x1b[2J\x1b[3J"),
        "\x1b7\x1b[32766;32766H\x1b[6n\x1b8\x1b[H\x1b[J".into(),
        "\x1bc\x1b[2J".into(),
        "\x1b[r\x1b[H\x1b[J".into(),
        "logout\r\n\x1b[H\x1b[2J".into(),
        "\x1b7\x1b[r\x1b[999;999H\x1b[6n\x1b8".into(),
    ] {
        with_rig(|rig| {
            assert_eq!(run(rig, &format!("{noise}login: ")).rows().last().unwrap(), "[web] login:");
            assert!(!has_screen(rig), "{noise:?}");
        });
    }
}

#[test]
fn only_the_guest_that_was_typed_to_may_take_it() {
    with_rig(|rig| {
        assert!(!has_screen(rig.print(0, "\x1b[?1049h\x1b[5;5H")));
        assert!(!has_screen(rig.press("a\x1d3b").print(0, "\x1b[5;5H")));
        assert!(has_screen(rig.print(2, "\x1b[5;5H")));
    });
}

#[test]
fn clear_clears_and_gives_the_screen_back() {
    with_rig(|rig| {
        assert_eq!(run(rig, &format!("\x1b[H\x1b[J{ASH}")).rows(), ["", "[web] #"]);
    });
}

#[test]
fn endless_scrolling_gives_it_back() {
    with_rig(|rig| {
        let sent = run(rig, &format!("\x1b[H\x1b[J{}", lines(102))).sent();
        assert!(sent.contains("\n101\x1b[K\r\n") && sent.ends_with("\n[web] 102\r\n"));
    });
}

#[test]
fn a_chord_or_a_stop_restores_the_terminal() {
    let modes = "\x1b[?1049h\x1b[?1;2004h\x1b=\x1b[?25l\x1b[2;3r\x1b[41mtext";
    for chord in ["\x1d2", "\x1df", "\x1d?"] {
        with_rig(|rig| {
            assert!(!has_screen(run(rig, modes).press(chord).print(0, "\x1b[5;5H")));
            assert_usual_modes(rig);
        });
    }
    with_rig(|rig| {
        let rows = run(rig, modes).notice(0, "web stopped: panic").rows();
        assert_eq!(rows, ["[web] # run", "", "[web] text", "hardtack: web stopped: panic"]);
        assert_usual_modes(rig);
    });
}

#[test]
fn a_program_gets_its_modes_back_with_the_keyboard() {
    with_rig(|rig| {
        run(rig, "\x1b[?1049h\x1b[?1h\x1b=").press("\x1d2\x1d1\x0c").print(0, "\x1b[H\x1b[2Jagain");
        let terminal = rig.terminal(24, 80);
        assert!(terminal.alternate_screen() && terminal.application_cursor());
        assert_eq!(terminal.contents(), "again");
        assert!(has_screen(rig.press("\x1d\x1d")));
    });
}

#[test]
fn the_operator_can_hand_the_screen_over() {
    with_rig(|rig| {
        rig.print(0, "# ").sent();
        let sent = rig.press("\x1df").sent();
        assert_eq!(sent, "\r\nhardtack: full screen: web (Ctrl-] f ends it)\r\n# ");
        let output = format!("{}{ASH}", lines(200));
        assert_eq!(rig.print(0, &output).sent(), output);
        assert!(has_screen(rig.print(0, "\x1b[?1049h\x1b[?1049l")));
        assert!(rig.press("\x1df").sent().contains("\nhardtack: keyboard: web\r\n"));
        assert!(!has_screen(rig));
    });
}

#[test]
fn the_screen_comes_without_queries_titles_or_clipboards() {
    for take in ["a", "\x1df"] {
        with_rig(|rig| {
            rig.press(take).print(0, "\x1b[?1049h").sent();
            for sequence in FORBIDDEN {
                assert_eq!(rig.print(0, format!("a{sequence}b")).sent(), "ab", "{sequence:?}");
            }
            assert_eq!(rig.print(0, "\x1b[6n").sent().is_empty(), take == "a");
        });
    }
}
