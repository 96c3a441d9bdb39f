//! Judging a test by its guest's output and by how the guest stopped.

use core::fmt::{self, Write};

use hardtack_cpu::BackendCapabilities;
use hardtack_vmm::ControlChannel;

use crate::catalog::{KILLED, Need};
use crate::guest::{PASSED, SKIPPED};
use crate::test_guest::Exits;

pub type Text = heapless::String<256>;

/// As much of `text` as fits.
pub fn text(text: fmt::Arguments) -> Text {
    let mut kept = Text::new();
    let _cut_short = kept.write_fmt(text);
    kept
}

#[derive(Debug, PartialEq, Eq)]
pub enum Verdict {
    Passed,
    Skipped(Text),
    Failed(Text),
}

/// What decides which tests a CPU can run.
#[derive(Clone, Copy)]
pub struct Testbed {
    pub abilities: BackendCapabilities,
    /// How many CPUs the machine has.
    pub cpus: usize,
    /// Why it cannot give a guest direct interrupts, unless it can.
    pub no_direct: Option<&'static str>,
    pub qemu: bool,
}

impl Testbed {
    /// Why a test with this need cannot run.
    pub fn lacks(&self, need: Need) -> Option<&'static str> {
        let BackendCapabilities { idle_halt, spinning, bus_lock, posting, .. } = self.abilities;
        match need {
            Need::TwoCpus | Need::Posting | Need::Direct(2) if self.cpus < 2 => {
                Some("it needs two CPUs")
            }
            Need::Direct(3) if self.cpus < 3 => Some("it needs three CPUs"),
            Need::Direct(_) => self.no_direct,
            Need::Posting if !posting => Some("posted interrupts are not in use"),
            Need::IdleHalt if !idle_halt => Some("there is no Idle HLT intercept"),
            Need::Spinning if !spinning => Some("there is no pause filter"),
            Need::BusLock if !bus_lock => Some("there is no bus-lock exit"),
            Need::NotQemu(why) if self.qemu => Some(why),
            _ => None,
        }
    }
}

/// The console's view of one boot.
#[derive(Default)]
pub struct Transcript {
    output: Text,
    notices: Text,
}

impl Transcript {
    /// Takes what the guest has written, and returns whether a whole line has come.
    pub fn read_output(&mut self, channel: &ControlChannel) -> bool {
        while let Some(byte) = channel.output.pop() {
            let _cut_short = self.output.push(byte.into());
        }
        self.output.contains('\n')
    }

    /// Takes the remaining output and the host's notices, once the guest is off.
    pub fn finish(&mut self, channel: &ControlChannel) {
        self.read_output(channel);
        let mut bytes = core::iter::from_fn(|| channel.notices.pop());
        // Each notice starts with its place in the output.
        while bytes.by_ref().take(size_of::<u64>()).count() != 0 {
            for byte in bytes.by_ref().take_while(|&byte| byte != b'\n').chain([b'\n']) {
                let _cut_short = self.notices.push(byte.into());
            }
        }
    }

    /// Judges a guest that had to stop with `end`, and before that to pass if it `ran`.
    pub fn judge(&self, end: &str, ran: bool) -> Verdict {
        if let Some(line) = self.output.lines().find(|&line| line != PASSED) {
            return match line.strip_prefix(SKIPPED) {
                Some(why) => Verdict::Skipped(text(format_args!("{why}"))),
                None => Verdict::Failed(text(format_args!("{line}"))),
            };
        }
        let after = |mark| self.notices.split_once(mark).and_then(|(_, rest)| rest.lines().next());
        let stop = after(" stopped: ").unwrap_or("none");
        let place = fmt::from_fn(|f| after(": rip ").map_or(Ok(()), |at| write!(f, ", at {at}")));
        let finished = !ran || !self.output.is_empty();
        Verdict::Failed(match stop {
            _ if stop.starts_with(end) && finished => return Verdict::Passed,
            KILLED => text(format_args!("expected \"{end}\", saw it hang{place}")),
            _ if stop.starts_with(end) => text(format_args!("saw \"{stop}\" too soon{place}")),
            _ => text(format_args!("expected \"{end}\", saw \"{stop}\"{place}")),
        })
    }
}

impl Verdict {
    /// The first of two verdicts that is not a pass.
    pub fn and(self, other: Self) -> Self {
        if self == Self::Passed { other } else { self }
    }

    /// Whether the host saw the exits that a CPU which meets `need` must give.
    pub fn of_exits(need: Need, Exits { halts, spinning, bus_lock, has_strayed }: Exits) -> Self {
        Self::Failed(match need {
            Need::IdleHalt if halts != 0 => {
                text(format_args!("expected no halt exit, saw {halts}"))
            }
            Need::Spinning if !spinning => text(format_args!("expected a pause exit, saw none")),
            Need::BusLock if !bus_lock => text(format_args!("expected a bus-lock exit, saw none")),
            Need::Direct(_) if has_strayed => {
                text(format_args!("expected no interrupt on a CPU of the host's, saw one"))
            }
            _ => return Self::Passed,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn judge(output: &str, stop: &str, end: &str) -> String {
        let notices =
            text(format_args!("a started\na stopped: {stop}\na: vCPU 0: rip 8:12\ncr0\n"));
        format!("{:?}", Transcript { output: output.try_into().unwrap(), notices }.judge(end, true))
    }

    #[test]
    fn a_pass_takes_the_guests_word_and_the_right_stop() {
        assert_eq!(judge("ok\n", "triple fault", "triple"), "Passed");
        assert!(judge("", "triple fault", "triple").contains("too soon, at 8:12"));
        assert!(judge("ok\n", "panic", "triple").contains(r#"saw \"panic\""#));
        assert_eq!(judge("ok\nDR0 moved\n", "panic", "panic"), r#"Failed("DR0 moved")"#);
        assert_eq!(judge("skipped: no AVX\n", "panic", "triple"), r#"Skipped("no AVX")"#);
    }

    #[test]
    fn a_guest_that_the_host_ended_hung_unless_it_was_meant_to() {
        assert!(judge("ok\n", KILLED, "power-off").contains("hang, at 8:12"));
        assert!(judge("", KILLED, KILLED).contains("hang"));
        assert_eq!(judge("ok\n", KILLED, KILLED), "Passed");
    }

    #[test]
    fn a_cpu_with_an_ability_must_show_it() {
        let with = Exits { halts: 0, spinning: true, bus_lock: true, has_strayed: false };
        let without = Exits { halts: 1, spinning: false, bus_lock: false, has_strayed: true };
        for need in [Need::IdleHalt, Need::Spinning, Need::BusLock, Need::Direct(2)] {
            assert_eq!(Verdict::of_exits(need, with), Verdict::Passed);
            assert!(matches!(Verdict::of_exits(need, without), Verdict::Failed(_)));
        }
    }
}
