//! A booted machine, as its serial port and its monitor show it.

use std::collections::BTreeMap;
use std::sync::mpsc::RecvTimeoutError;
use std::time::{Duration, Instant};
use std::{fs, thread};

use crate::monitor::Monitor;
use crate::process::Process;
use crate::transcript::Transcript;

const FATAL: &str = "hardtack: fatal: ";
/// Ctrl-], the console's escape key.
const ESCAPE_KEY: char = '\x1d';
/// The lines of a transcript that a failure shows.
const TAIL_LINES: usize = 40;
/// How many samples of the CPUs' state make one measurement, and the time between them.
const SAMPLES: u32 = 50;
const SAMPLE_INTERVAL: Duration = Duration::from_millis(13);

/// `r ID COMMAND` prints each line of the command's output as `<ID.NUMBER|text|>`, then its status
/// as `<ID.end|status|>`. The frames set those lines apart from the echo of what was typed, and
/// from an unfinished line that the console shows before it shows it whole.
const RUNNER: &str = r#"r() { o=$(eval "$2" 2>&1 </dev/null); s=$? n=0; printf '%s\n' "$o" | while IFS= read -r l; do printf '<%s|%s|>\n' $1.$((n+=1)) "$l"; done; echo "<$1.end|$s|>"; }"#;

/// A running machine. Dropping it kills the emulator, like a power cut.
///
/// The host and each guest are read separately, each from where its last wait ended. Any wait fails
/// at once on a fatal line or a reset of the machine that was not waited for.
pub struct Machine {
    process: Process,
    transcript: Transcript,
    guests: Vec<GuestState>,
    /// The guest that has the keyboard.
    keyboard: usize,
    /// The first line that `expect` has not passed.
    host_line: usize,
    /// The first line that has not been checked for a fatal error or a reset.
    checked_line: usize,
    /// The length of the transcript when keys were last typed.
    typed_at: usize,
    commands: usize,
    forbidden: &'static [&'static str],
    may_reboot: bool,
}

#[derive(Default)]
struct GuestState {
    name: String,
    /// The first line that its waits have not passed.
    line: usize,
    /// The line at which its current boot began.
    run: usize,
    logged_in: bool,
}

impl Machine {
    pub(crate) fn new(process: Process, guests: Vec<String>) -> Self {
        Self {
            process,
            transcript: Transcript::default(),
            guests: guests
                .into_iter()
                .map(|name| GuestState { name, ..Default::default() })
                .collect(),
            keyboard: 0,
            host_line: 0,
            checked_line: 0,
            typed_at: 0,
            commands: 0,
            forbidden: &[],
            may_reboot: false,
        }
    }

    /// The finished lines so far.
    pub fn lines(&self) -> &[String] {
        &self.transcript.lines
    }

    /// Makes any later wait fail at once on a line, finished or not, that has one of `texts`.
    pub fn forbid(&mut self, texts: &'static [&'static str]) {
        self.forbidden = texts;
    }

    /// Makes it no failure if the machine starts its guests a second time.
    #[must_use]
    pub fn rebooting(mut self) -> Self {
        self.may_reboot = true;
        self
    }

    /// Waits for the host's next line that starts with `start`, and returns it.
    #[track_caller]
    pub fn expect(&mut self, start: &str) -> String {
        let number = self.wait(start, |this| {
            let found =
                this.lines()[this.host_line..].iter().position(|line| line.starts_with(start));
            found.map(|offset| this.host_line + offset)
        });
        self.check(number);
        self.host_line = number + 1;
        self.checked_line = self.checked_line.max(self.host_line);
        let line = self.lines()[number].clone();
        for guest in &mut self.guests {
            if ["started", "restarted"].iter().any(|word| line == guest.event_line(word)) {
                (guest.line, guest.run, guest.logged_in) = (number, number, false);
            }
        }
        line
    }

    /// Waits for a fatal line and for what the machine does next, checks that no guest started, and
    /// returns the line.
    #[track_caller]
    pub fn expect_fatal(&mut self) -> String {
        let line = self.expect(FATAL);
        let is_last = |line: &String| {
            ["hardtack: rebooting in 30 s", "hardtack: halted: reset the machine"]
                .contains(&&**line)
        };
        self.expect_lines("a reboot or a halt", |lines| lines.iter().any(is_last));
        let started = |guest: &GuestState| self.lines().contains(&guest.event_line("started"));
        assert!(!self.guests.iter().any(started), "a guest started");
        line
    }

    /// Asks for the status, and returns a guest's rows by their labels.
    #[track_caller]
    pub fn status(&mut self, guest: &str) -> BTreeMap<String, String> {
        self.type_keys(&format!("{ESCAPE_KEY}s"));
        self.expect("hardtack: image: ");
        let mut tables = BTreeMap::<_, BTreeMap<_, _>>::new();
        for _ in 0..self.guests.len() {
            let rows = tables.entry(self.expect("hardtack: status of ")).or_default();
            while !rows.contains_key("console") {
                let line = self.expect("hardtack:   ");
                let (label, text) = line["hardtack:".len()..].trim().split_once(' ').unwrap();
                rows.insert(label.into(), text.trim().into());
            }
        }
        tables.remove(&format!("hardtack: status of {guest}")).expect("a guest's name")
    }

    /// How many exits a guest has made, by their kinds in the status.
    #[track_caller]
    pub fn exits(&mut self, guest: &str) -> BTreeMap<String, u64> {
        let row = &self.status(guest)["exits"];
        let kind = |item: &str| {
            let (count, kind) = item.split_once(' ')?;
            Some((kind.into(), count.parse().ok()?))
        };
        row.split(", ").map(|item| kind(item).expect(row)).collect()
    }

    /// Waits for these bytes among those that came after the last key.
    #[track_caller]
    pub fn expect_bytes(&mut self, bytes: &str) {
        self.wait(&bytes.escape_debug().to_string(), |this| {
            let mut windows = this.transcript.bytes[this.typed_at..].windows(bytes.len());
            windows.find(|window| *window == bytes.as_bytes()).map(drop)
        });
    }

    /// Waits until the finished lines satisfy `condition`.
    #[track_caller]
    pub fn expect_lines(&mut self, what: &str, condition: impl Fn(&[String]) -> bool) {
        self.wait(what, |this| condition(this.lines()).then_some(()));
    }

    /// Waits for the machine to turn itself off.
    #[track_caller]
    pub fn expect_power_off(&mut self) {
        while self.receive("the power to go off") {}
        self.check(self.lines().len());
        self.process.expect_success();
    }

    /// Waits until every CPU is halted nine tenths of the time.
    #[track_caller]
    pub fn expect_asleep(&mut self) {
        self.watch_cpus("every CPU to sleep", |halted| halted.iter().all(|&halted| halted));
        while let Ok(bytes) = self.process.output.try_recv() {
            self.transcript.push(&bytes);
        }
        self.check(self.lines().len());
    }

    /// Waits until `condition`, which gets each CPU's halted flag, holds in 90% of the samples. The
    /// serial port is not read meanwhile.
    #[track_caller]
    pub fn watch_cpus(&mut self, what: &str, condition: impl Fn(&[bool]) -> bool) {
        let mut monitor = Monitor::connect(self.process.monitor()).expect("QEMU is running");
        let deadline = Instant::now() + self.process.wait_timeout();
        while Instant::now() < deadline {
            let sample = |_| {
                thread::sleep(SAMPLE_INTERVAL);
                u32::from(condition(&monitor.halted().expect("QEMU is running")))
            };
            if (0..SAMPLES).map(sample).sum::<u32>() >= SAMPLES * 9 / 10 {
                return;
            }
        }
        panic!("timed out waiting for {what}");
    }

    /// Runs a command of QEMU's monitor, and returns its answer.
    pub fn monitor(&mut self, command: &str) -> String {
        let monitor = Monitor::connect(self.process.monitor());
        monitor.and_then(|mut monitor| monitor.run(command)).expect("QEMU is running")
    }

    /// The port of loopback that QEMU's user network forwards to the machine's `port`.
    pub fn forwarded_port(&mut self, port: u16) -> u16 {
        let sockets = self.monitor("info usernet");
        let ports = |line: &str| Vec::from_iter(line.split(' ').filter_map(|it| it.parse().ok()));
        let mut forwards = sockets.lines().filter(|line| line.contains("HOST_FORWARD")).map(ports);
        // The numbers are the socket's descriptor and the two ports.
        forwards.find(|numbers: &Vec<u16>| numbers[2] == port).expect("such a forward")[1]
    }

    /// Each CPU's EFER.SVME.
    pub fn amd_v_is_on(&mut self) -> Vec<bool> {
        let is_on = |efer: &str| u64::from_str_radix(&efer[..16], 16).unwrap() & 1 << 12 != 0;
        self.monitor("info registers -a").split("EFER=").skip(1).map(is_on).collect()
    }

    /// Whether QEMU's monitor accepts connections yet.
    pub fn has_monitor(&self) -> bool {
        Monitor::connect(self.process.monitor()).is_ok()
    }

    /// Types keys as they are.
    pub fn type_keys(&mut self, keys: &str) {
        self.typed_at = self.transcript.bytes.len();
        self.process.type_keys(keys);
    }

    /// Gives a guest the keyboard, and logs in unless that has been done since its last boot.
    #[track_caller]
    pub fn guest(&mut self, name: &str) -> Guest<'_> {
        let index =
            self.guests.iter().position(|guest| guest.name == name).expect("a guest's name");
        let mut guest = Guest { machine: self, index };
        if guest.state().logged_in {
            guest.take_keyboard();
        } else {
            guest.log_in();
        }
        guest
    }

    #[track_caller]
    fn wait<T>(&mut self, what: &str, found: impl Fn(&Self) -> Option<T>) -> T {
        loop {
            if let Some(value) = found(self) {
                return value;
            }
            assert!(self.receive(what), "the emulator exited before `{what}`");
        }
    }

    /// Takes the serial port's next bytes, unless the emulator has exited.
    #[track_caller]
    fn receive(&mut self, what: &str) -> bool {
        for (_, line) in self.transcript.since(self.checked_line) {
            assert!(!self.forbidden.iter().any(|text| line.contains(text)), "unexpected `{line}`");
        }
        self.check(self.lines().len());
        let wait_timeout = self.process.wait_timeout();
        match self.process.output.recv_timeout(wait_timeout) {
            Ok(bytes) if !wait_timeout.is_zero() => self.transcript.push(&bytes),
            Err(RecvTimeoutError::Disconnected) => return false,
            _ => panic!("timed out waiting for `{what}`"),
        }
        true
    }

    /// Panics on a fatal error or an unexpected reset in the lines before number `end`.
    #[track_caller]
    fn check(&mut self, end: usize) {
        for number in self.checked_line..end {
            let (earlier, line) = (&self.lines()[..number], &self.lines()[number]);
            assert!(!line.contains(FATAL), "unexpected `{line}`");
            let starts = self.guests.iter().any(|guest| *line == guest.event_line("started"));
            assert!(
                self.may_reboot || !(starts && earlier.contains(line)),
                "the machine reset itself"
            );
        }
        self.checked_line = self.checked_line.max(end);
    }
}

impl Drop for Machine {
    fn drop(&mut self) {
        if thread::panicking() {
            self.process.stop();
            let mut whole = Transcript::default();
            whole.push(&fs::read(&self.process.transcript).unwrap_or_default());
            eprintln!("The end of {}:", self.process.transcript.display());
            let tail = whole.since(whole.lines.len().saturating_sub(TAIL_LINES));
            tail.for_each(|(_, line)| eprintln!("  {line}"));
        }
    }
}

impl GuestState {
    fn event_line(&self, event: &str) -> String {
        format!("hardtack: {} {event}", self.name)
    }
}

/// A root shell in the guest that has the keyboard. Its waits fail at once if the guest stops.
pub struct Guest<'a> {
    machine: &'a mut Machine,
    index: usize,
}

impl Guest<'_> {
    /// Types a line, and does not wait.
    pub fn send(&mut self, line: &str) {
        self.machine.type_keys(&format!("{line}\r"));
    }

    /// Runs a command that must succeed in a subshell, and returns its output and errors.
    #[track_caller]
    pub fn run(&mut self, command: &str) -> String {
        self.machine.commands += 1;
        let (id, first) = (self.machine.commands, self.machine.lines().len());
        self.send(&format!("r {id} '{}'", command.replace('\'', r"'\''")));
        let prefix = format!("[{}] ", self.state().name);
        let frame = |line: &str| {
            let (_, framed) = line.strip_prefix(&prefix)?.split_once(&format!("<{id}."))?;
            let (tag, text) = framed.strip_suffix("|>")?.split_once('|')?;
            Some((tag.to_owned(), text.to_owned()))
        };
        let status = self.wait(command, |line| frame(line).filter(|(tag, _)| tag == "end")).1;
        let lines: BTreeMap<usize, String> = (self.machine.lines()[first..].iter())
            .filter_map(|line| frame(line))
            .filter_map(|(tag, text)| Some((tag.parse().ok()?, text)))
            .collect();
        assert!(lines.keys().copied().eq(1..=lines.len().max(1)), "`{command}` lost lines");
        let output = lines.into_values().collect::<Vec<_>>().join("\n");
        assert!(status == "0", "`{command}` ended with {status}:\n{output}");
        output
    }

    /// Waits for `text` in a line of the guest's, finished or not.
    #[track_caller]
    pub fn expect(&mut self, text: &str) {
        self.wait(text, |line| line.contains(text).then_some(()));
    }

    #[track_caller]
    fn wait<T>(&mut self, what: &str, found: impl Fn(&str) -> Option<T>) -> T {
        let (index, prefix) = (self.index, format!("[{}] ", self.state().name));
        let stopped = self.state().event_line("stopped: ");
        let (number, value) = self.machine.wait(what, |machine| {
            let guest = &machine.guests[index];
            let mut own =
                machine.transcript.since(guest.line).filter(|(_, line)| line.starts_with(&prefix));
            own.find_map(|(number, line)| Some((number, found(line)?))).or_else(|| {
                let stop =
                    machine.lines()[guest.run..].iter().find(|line| line.starts_with(&stopped));
                stop.map(|line| panic!("unexpected `{line}` before `{what}`"))
            })
        });
        self.state().line = number;
        value
    }

    /// Waits for a new prompt, and sets its shell up.
    #[track_caller]
    pub fn log_in(&mut self) {
        let asks_for_name = self.wait("a prompt", |line| {
            let asks = line.contains(" login:");
            (asks || line.contains("busybox#")).then_some(asks)
        });
        self.take_keyboard();
        if asks_for_name {
            self.send("root");
            self.expect(":~#");
        }
        // Kernel messages would land in the middle of a command's output.
        self.send(&format!("dmesg -n 1; {RUNNER}; echo ready=$((6 * 7))"));
        self.expect("ready=42");
        self.state().logged_in = true;
    }

    #[track_caller]
    fn take_keyboard(&mut self) {
        if self.machine.keyboard != self.index {
            self.machine.type_keys(&format!("{ESCAPE_KEY}{}", self.index + 1));
            let answer = format!("hardtack: keyboard: {}\r\n", self.state().name);
            self.machine.expect_bytes(&answer);
            self.machine.keyboard = self.index;
        }
    }

    fn state(&mut self) -> &mut GuestState {
        &mut self.machine.guests[self.index]
    }
}
