//! Keys and chords.

use crate::rig::with_rig;

#[test]
fn chords_move_the_keyboard() {
    with_rig(|rig| {
        rig.press("a\x1d2b\x1dnc\x1dnd\x1dpe\x1dp\x1d\x1d");
        let names = ["db", "cache", "web", "cache", "db"];
        assert_eq!(
            rig.sent(),
            names.map(|name| format!("hardtack: keyboard: {name}\r\n")).concat()
        );
        assert_eq!(rig.guests.0.each_ref().map(|guest| &guest.input[..]), [b"ad", b"b\x1d", b"ce"]);
    });
}

#[test]
fn the_chosen_guests_prompt_is_shown_again() {
    with_rig(|rig| {
        rig.print(1, "login: ").sent();
        assert_eq!(rig.press("\x1d2").now_sent(), "\r\nhardtack: keyboard: db\r\n[db] login: ");
    });
}

#[test]
fn an_unknown_chord_lists_the_guests() {
    for chord in ["\x1d?", "\x1dx", "\x1d4", "\x1d0"] {
        with_rig(|rig| {
            let rows = rig.press(chord).rows();
            assert!(rows[0].starts_with("hardtack: Ctrl-] then: 1-9"));
            assert_eq!(
                rows[1..],
                ["hardtack:   1 web (keyboard)", "hardtack:   2 db", "hardtack:   3 cache"]
            );
            assert!(rig.guests.0[0].input.is_empty());
        });
    }
}

#[test]
fn echo_appears_at_once() {
    with_rig(|rig| {
        rig.print(0, "# ").sent();
        assert_eq!(rig.press("l").print(0, "l").print(1, "other").now_sent(), "l");
        assert_eq!(rig.press("\r").print(0, "\r").now_sent(), "");
        assert_eq!(rig.print(0, "\nhalf a li").now_sent(), "\r\n");
    });
}

#[test]
fn a_paste_waits_for_a_slow_guest() {
    with_rig(|rig| {
        let paste = "0123456789".repeat(100);
        rig.guests.0[0].input_limit = Some(0);
        rig.press(&paste);
        for limit in (100..=1000).step_by(100) {
            rig.wait(1500).guests.0[0].input_limit = Some(limit);
        }
        assert_eq!(rig.sent(), "");
        assert_eq!(rig.guests.0[0].input, paste.as_bytes());
    });
}

#[test]
fn a_dead_guest_cannot_block_the_chord() {
    with_rig(|rig| {
        rig.guests.0[0].input_limit = Some(2);
        assert_eq!(rig.press("abcde\x1d2f").wait(1999).now_sent(), "");
        assert_eq!(rig.wait(1).now_sent(), "hardtack: keyboard: db\r\n");
        assert_eq!(rig.wait(1000).now_sent(), "hardtack: web: 3 bytes of input dropped\r\n");
        assert_eq!(rig.guests.0[1].input, b"f");
    });
}
