//! What holds for any output, in any order, at any speed.

use std::time::Duration;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;

use crate::full_screen::FORBIDDEN;
use crate::rig::{NAMES, Rig, emulator, with_rig};

#[derive(Clone, Debug)]
enum Step {
    Print(usize, Vec<u8>),
    Notice(usize),
    Drop(usize, u64),
    Keys(&'static str),
    /// Milliseconds pass, then one poll finds this much room.
    Poll(u64, usize),
}

fn steps(
    output: impl Strategy<Value = Vec<u8>> + 'static,
    keys: &'static [&'static str],
) -> impl Strategy<Value = Vec<Step>> {
    let guest = || 0..NAMES.len();
    let step = prop_oneof![
        10 => (guest(), output).prop_map(|(guest, bytes)| Step::Print(guest, bytes)),
        1 => guest().prop_map(Step::Notice),
        1 => (guest(), 1..100u64).prop_map(|(guest, count)| Step::Drop(guest, count)),
        2 => select(keys).prop_map(Step::Keys),
        10 => (0..80u64, prop_oneof![0..=16usize, Just(5000)]).prop_map(|(ms, room)| Step::Poll(ms, room)),
    ];
    vec(step, 0..80)
}

/// Takes the steps, then stops every guest.
fn play(rig: &mut Rig, steps: &[Step]) -> String {
    for step in steps {
        match *step {
            Step::Print(guest, ref bytes) => _ = rig.print(guest, bytes),
            Step::Notice(guest) => _ = rig.notice(guest, &format!("{} restarted", NAMES[guest])),
            Step::Drop(guest, count) => rig.guests.0[guest].dropped += count,
            Step::Keys(keys) => rig.uart.keys.extend(keys.bytes()),
            Step::Poll(milliseconds, room) => {
                rig.now = rig.now.after(Duration::from_millis(milliseconds));
                rig.poll(room);
            }
        }
    }
    rig.wait(0);
    for (guest, name) in NAMES.iter().enumerate() {
        rig.notice(guest, &format!("{name} stopped"));
    }
    assert!(rig.wait(0).is_drained());
    rig.now_sent()
}

fn text() -> impl Strategy<Value = Vec<u8>> {
    let character =
        prop_oneof![8 => proptest::char::range('a', 'z'), 1 => Just('é'), 1 => Just('\n')];
    vec(character, 0..30).prop_map(|text| String::from_iter(text).into_bytes())
}

fn noise() -> impl Strategy<Value = Vec<u8>> {
    #[rustfmt::skip]
    const PIECES: &[&str] = &[
        "\x1b", "\x1b[", "\x1b]", "\r", "\n", "\x08", "\t", "\u{301}", "日", "hardtack: ", "[db] ",
        "\x1b[H", "\x1b[2J", "\x1b[?1049h", "\x1b[?1049l", "\x1b[?1h", "\x1b[?25l", "\x1b=", "\x1bc",
        "\x1b[1;2;3;4;5;7;9;38;5;200;48;5;200m", "\x1b[6n", "\x1b[80Gab\r", "\x1b[80Ga\r\r\n", "\x1b[510Gabc",
    ];
    let sequence = (
        select(&["", "", "?"][..]),
        vec(select(&[0, 1, 2, 7, 80, 600, 2004, 70000][..]), 0..18),
        0x40..0x7fu8,
    )
        .prop_map(|(marker, numbers, last)| {
            let numbers: Vec<_> = numbers.iter().map(u32::to_string).collect();
            format!("\x1b[{marker}{}{}", numbers.join(";"), char::from(last)).into_bytes()
        });
    let edit = (0..600u32, select(&b"@ACDGJKPX"[..])).prop_map(|(count, last)| {
        format!("\x1b[{}{}", count % (count % 7 * 99 + 3), char::from(last)).into_bytes()
    });
    let piece = prop_oneof![
        4 => select(PIECES).prop_map(Vec::from),
        1 => select(FORBIDDEN).prop_map(Vec::from),
        1 => sequence,
        2 => edit,
        1 => text(),
        1 => vec(any::<u8>(), 0..8),
    ];
    vec(piece, 0..8).prop_map(|pieces| pieces.concat())
}

/// The sequences in `sent`, each without its ESC and its digits.
fn sequences(sent: &str) -> impl Iterator<Item = String> {
    sent.split('\x1b').skip(1).map(|rest| {
        let length = match rest.as_bytes()[0] {
            b'[' => 2 + rest[1..].find(|c| ('@'..='~').contains(&c)).unwrap(),
            b'(' | b')' => 2,
            _ => 1,
        };
        rest[..length].replace(|c: char| length > 2 && ('0'..=';').contains(&c), "")
    })
}

proptest! {
    /// Apart from unfinished forms of the line that follows, a guest's lines and the notices about
    /// it are just what was said, in order.
    #[test]
    fn lines_are_whole_and_none_is_lost(steps in steps(text(), &["a", "\x1dn"])) {
        let sent = with_rig(|rig| play(rig, &steps));
        let lines: Vec<_> = sent.strip_suffix("\r\n").unwrap().split("\r\n").collect();
        let mut claimed = lines.iter().filter(|line| line.starts_with("hardtack: keyboard: ")).count();
        for (guest, name) in NAMES.iter().enumerate() {
            let (prefix, host) = (format!("[{name}] "), format!("hardtack: {name}"));
            let (mut expected, mut line, mut dropped) = (vec![], vec![], 0);
            let end = |line: &mut Vec<u8>| prefix.clone() + str::from_utf8(&std::mem::take(line)).unwrap();
            let notices = steps.iter().map(|step| (step, "restarted"));
            for (step, verb) in notices.chain([(&Step::Notice(guest), "stopped")]) {
                match *step {
                    Step::Print(from, ref bytes) if from == guest => {
                        for &byte in bytes {
                            if byte == b'\n' { expected.push(end(&mut line)) } else { line.push(byte) }
                        }
                    }
                    Step::Notice(about) if about == guest => {
                        expected.extend((!line.is_empty()).then(|| end(&mut line)));
                        expected.push(format!("{host} {verb}"));
                    }
                    Step::Drop(from, count) if from == guest => dropped += count,
                    _ => {}
                }
            }

            // A line may be shown again once it is whole, so keep every place that we could be at.
            let mut places = vec![0];
            for line in lines.iter().filter(|line| line.starts_with(&prefix) || line.starts_with(&host)) {
                claimed += 1;
                if let Some(report) = line.strip_prefix(&format!("{host}: ")) {
                    dropped -= report.split(' ').next().unwrap().parse::<u64>().unwrap();
                    continue;
                }
                let unfinished = line.len() > prefix.len() && line.starts_with(&prefix);
                let stay = |&at: &usize| unfinished && expected.get(at).is_some_and(|it| it.starts_with(line));
                let go = |&at: &usize| expected.get(at).is_some_and(|it| it == line).then_some(at + 1);
                places = places.iter().copied().filter(stay).chain(places.iter().filter_map(go)).collect();
            }
            prop_assert!(places.contains(&expected.len()), "{expected:?} in {lines:?}");
            prop_assert_eq!(dropped, 0);
        }
        prop_assert_eq!(claimed, lines.len());
    }

    /// In the line view all text follows its guest's prefix, and only colours and erasing to the
    /// right come with it.
    #[test]
    fn no_output_leaves_its_line(steps in steps(noise(), &["\x1dn"])) {
        let sent = with_rig(|rig| play(rig, &steps));
        prop_assert!(sequences(&sent).all(|sequence| sequence == "[m" || sequence == "[K"));
        prop_assert!(!sent.contains("\x1b[1K") && !sent.contains("\x1b[2K"));
        for line in sent.split_terminator("\r\n") {
            let prefix = &line[..=line.find(' ').unwrap()];
            prop_assert!(["hardtack: ", "[web] ", "[db] ", "[cache] "].contains(&prefix));
            for paint in line.split('\r') {
                prop_assert!(paint.starts_with(prefix));
                prop_assert!(paint.chars().all(|c| c == '\x1b' || !c.is_control()));
                let last_style = paint.rfind("\x1b[0").map(|at| &paint[at..]);
                prop_assert!(last_style.is_none_or(|style| style.starts_with("\x1b[0m")));
            }
        }
    }

    /// Painting a line bit by bit leaves the same row as painting it once.
    #[test]
    fn pauses_do_not_change_a_line(
        pieces in vec((select(&[
            "a", "bcd", "é", " ", "\r", "\x08", "\t", "\x1b[2D", "\x1b[3C", "\x1b[K", "\x1b[1K",
            "\x1b[P", "\x1b[2@", "\x1b[X", "\x1b[31m", "\x1b[m",
        ][..]), any::<bool>()), 0..20),
    ) {
        let [paused, direct] = [100, 0].map(|pause| with_rig(|rig| {
            for &(piece, wait) in &pieces {
                rig.print(0, piece).wait(if wait { pause } else { 0 });
            }
            rig.print(0, "\n").terminal(2, 200).contents_formatted()
        }));
        prop_assert_eq!(paused, direct);
    }

    /// With or without the screen, a guest only draws, and its stop leaves the terminal as it was.
    #[test]
    fn nothing_outlasts_a_guest(steps in steps(noise(), &["a", "a", "\r", "\x1dn", "\x1df", "\x1d?"])) {
        let sent = with_rig(|rig| play(rig, &steps));
        for sequence in sequences(&sent) {
            let last = sequence.chars().last().unwrap();
            let allowed = match &sequence[..sequence.len() - 1] {
                "" => "78DEM=>",
                "(" | ")" => "0B",
                "[" => "@ABCDEFGHIJKLMPSTXZ`abdefhlmnrsu",
                "[?" => "hl",
                _ => "",
            };
            prop_assert!(allowed.contains(last), "{sequence:?}");
        }
        prop_assert!(sent.chars().all(|c| !c.is_control() || matches!(c, '\x07'..='\x0f' | '\x1b')));

        // Only modes matter here, and leaving the rest out spares the oracle.
        let mut terminal = emulator(24, 80);
        for (piece, sequence) in sent.split('\x1b').skip(1).zip(sequences(&sent)) {
            if let Some(end) = sequence.chars().last().filter(|&last| "hlm=>".contains(last)) {
                terminal.process(format!("\x1b{}", &piece[..=piece.find(end).unwrap()]).as_bytes());
            }
        }
        let fresh = emulator(24, 80);
        prop_assert_eq!(terminal.screen().state_formatted(), fresh.screen().state_formatted());
        prop_assert!(!terminal.screen().alternate_screen());
    }
}
