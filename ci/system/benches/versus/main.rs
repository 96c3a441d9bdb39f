//! Hardtack beside Linux KVM and the bare machine, in the same emulators. `ci/bench` runs this, and
//! docs/performance.md has the method.

mod chart;
mod container;
mod counters;
mod exits;
mod figure;
mod firmware;
mod footprint;
mod handover;
mod host;
mod io;
mod kvm;
mod linux;
mod passed;
mod rows;
mod table;
#[path = "../../tests/update/support.rs"]
#[expect(dead_code, reason = "the tests use the rest")]
mod updates;
mod workloads;

use std::process::ExitCode;
use std::sync::Mutex;
use std::time::Instant;
use std::{env, fs, thread};

use figure::{Figure, Kept};
use hardtack_system_tests::{checkout, sh};
use host::Host::{self, Bare, Default, Direct, Kvm, KvmPm};
use table::Results;

const CHART: &str = "docs/performance.svg";

type Measure = fn(Host) -> Vec<Figure>;
type Part = (&'static str, Measure, &'static [Host]);

/// The parts that load on this machine does not disturb, the longest first.
const COUNTED: [Part; 7] = [
    ("workloads", workloads::measure, &[Kvm, Default, Direct, Bare]),
    ("code", footprint::code, &[Default]),
    ("vt-x", exits::on_vt_x, &[Kvm, Default, Direct, Bare]),
    ("firmware", firmware::to_the_loader, &[Kvm, Default, Bare]),
    ("next-rip", exits::with_next_rip, &[Kvm, Default]),
    ("qemu", exits::on_qemu, &[Kvm, Default]),
    ("memory", footprint::memory, &[Kvm, Default]),
];

/// The parts that go by the wall clock.
const TIMED: [Part; 8] = [
    ("passed", passed::measure, &[Direct, Bare, KvmPm, Kvm, Default]),
    ("link", io::link, &[Default, Kvm, KvmPm]),
    ("uplink", io::uplink, &[Bare, Default, Kvm, KvmPm]),
    ("disk", io::disk, &[Bare, Default, Kvm, KvmPm]),
    ("boot", footprint::boot, &[Bare, Default, Kvm]),
    ("container", container::first_answer, &[Default, Kvm]),
    ("handover", handover::pause, &[Default, Kvm]),
    ("scale", footprint::scale, &[Default]),
];

/// A part on one host.
#[derive(Clone, Copy)]
struct Run {
    part: &'static str,
    measure: Measure,
    host: Host,
}

impl Run {
    fn all_of(parts: &[Part]) -> impl Iterator<Item = Self> {
        parts.iter().flat_map(|&(part, measure, hosts)| {
            hosts.iter().map(move |&host| Self { part, measure, host })
        })
    }

    fn name(self) -> String {
        format!("{}:{}", self.part, self.host.name())
    }

    fn is_named(self, word: &str) -> bool {
        word == self.part || word == self.name()
    }

    fn kept(self) -> Kept {
        Kept::new(self.part, self.host)
    }

    /// Keeps its figures, unless it fails.
    fn execute(self) {
        let start = Instant::now();
        let measure = move || {
            let figures = (self.measure)(self.host);
            // All runs' copies would take several GiB.
            sh("rm -rf root modules initrd ./*.cpio");
            figures
        };
        // The harness names a folder after the thread.
        let thread =
            thread::Builder::new().name(format!("bench-{}", self.name().replace(':', "-")));
        let figures = thread.spawn(measure).unwrap().join();
        let outcome =
            figures.map(|figures| self.kept().write(&figures)).map_or("FAILED", |()| "done");
        eprintln!("{}: {outcome} after {} s", self.name(), start.elapsed().as_secs());
    }
}

fn execute(runs: impl Iterator<Item = Run> + Send, at_once: usize) {
    let runs = Mutex::new(runs);
    let next = || runs.lock().unwrap().next();
    thread::scope(|scope| {
        for _ in 0..at_once {
            scope.spawn(|| std::iter::from_fn(next).for_each(Run::execute));
        }
    });
}

fn main() -> ExitCode {
    let all = || Run::all_of(&COUNTED).chain(Run::all_of(&TIMED));
    let words = Vec::from_iter(env::args().skip(1).filter(|word| word != "--bench"));
    let is_known = |word: &&String| *word == "report" || all().any(|run| run.is_named(word));
    if let Some(unknown) = words.iter().find(|word| !is_known(word)) {
        eprintln!(
            "there is no part `{unknown}`: name `report`, or some of these, as PART or PART:HOST"
        );
        for (part, _, hosts) in COUNTED.iter().chain(&TIMED) {
            eprintln!("  {part:10} {}", Vec::from_iter(hosts.iter().map(|it| it.name())).join(" "));
        }
        return ExitCode::from(2);
    }

    let is_wanted = |run: &Run| words.is_empty() || words.iter().any(|word| run.is_named(word));
    all().filter(is_wanted).for_each(|run| run.kept().remove());
    execute(Run::all_of(&COUNTED).filter(is_wanted), 2);
    execute(Run::all_of(&TIMED).filter(is_wanted), 1);

    let results = Results(all().filter_map(|run| Some((run.host, run.kept().read()?))).collect());
    print!("{}", table::markdown(&results));
    match chart::svg(&results) {
        Ok(svg) => fs::write(checkout().join(CHART), svg).unwrap(),
        Err(row) => eprintln!("{CHART} is left as it was, for want of `{row}`"),
    }
    let missing = Vec::from_iter(all().filter(|run| run.kept().read().is_none()));
    if !missing.is_empty() {
        eprintln!(
            "no figures of: {}",
            Vec::from_iter(missing.iter().map(|it| it.name())).join(" ")
        );
    }
    if missing.iter().any(is_wanted) { ExitCode::FAILURE } else { ExitCode::SUCCESS }
}
