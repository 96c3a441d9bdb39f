//! The task that runs the tests of one CPU. It runs on the next CPU, so that it can also report a
//! test that hangs the CPU under test.

use core::fmt;
use core::time::Duration;

use hardtack_cpu::Platform;
use hardtack_platform::Cpu;
use hardtack_types::Instant;
use hardtack_vmm::{Context, ControlChannel, Poll, Task, Waker};

use crate::catalog::{Companion, KILLED, KINDS, Kind, POWER_OFF, Start, Test};
use crate::report::Progress;
use crate::test_guest::TestGuest;
use crate::verdict::{Testbed, Transcript, Verdict, text};

/// For each stage of a test. A guest's own timeouts are shorter, as its messages say more.
const STAGE_TIMEOUT: Duration = Duration::from_secs(10);
/// How long a guest that never stops runs after it has passed.
const SPIN: Duration = Duration::from_millis(10);

#[derive(Clone, Copy)]
enum Stage {
    /// The test's companion runs.
    Preparing,
    Running,
    /// What still runs has been killed.
    Ending,
}

struct TestRun {
    test: &'static Test,
    stage: Stage,
    due: Instant,
    own: Transcript,
    companion: Transcript,
}

/// What a runner is given.
pub struct RunnerConfig {
    /// The number of the CPU under test.
    pub number: usize,
    pub testbed: Testbed,
    /// That CPU's guests, in the order of [`Kind`].
    pub guests: &'static [TestGuest; KINDS],
    pub channels: [&'static ControlChannel; KINDS],
    pub own: Waker,
    /// The runner whose turn follows.
    pub next: Waker,
    pub progress: &'static Progress,
}

pub struct Runner {
    config: RunnerConfig,
    run: Option<TestRun>,
}

pub fn say(line: fmt::Arguments) {
    hardtack_platform::say(format_args!("selftest: {line}"));
}

impl RunnerConfig {
    fn guest(&self, kind: Kind) -> &'static TestGuest {
        kind.of(self.guests)
    }

    fn channel(&self, kind: Kind) -> &ControlChannel {
        kind.of::<&ControlChannel>(&self.channels)
    }

    fn begin(&self, cpu: &Cpu, test: &'static Test) -> TestRun {
        match test.companion {
            Companion::None => {}
            Companion::After(main) => self.guest(test.kind).boot(cpu, main, Start::Flat),
            Companion::Beside(main) => self.guest(Kind::Closed).boot(cpu, main, Start::Flat),
        }
        let due = cpu.host_time().after(STAGE_TIMEOUT);
        let (own, companion) = Default::default();
        TestRun { test, stage: Stage::Preparing, due, own, companion }
    }

    /// Advances the run, and returns its verdict or when to poll again.
    fn advance(&self, cpu: &Cpu, run: &mut TestRun) -> Result<Verdict, Instant> {
        let (test, now) = (run.test, cpu.clock().now());
        let (guest, neighbour) = (self.guest(test.kind), self.guest(Kind::Closed));
        let late = now >= run.due;
        run.stage = match (run.stage, test.companion) {
            (Stage::Preparing, Companion::After(_)) if !guest.is_off() => {
                late.then_some(Stage::Ending).ok_or(run.due)?
            }
            (Stage::Preparing, Companion::Beside(_))
                if !run.companion.read_output(self.channel(Kind::Closed))
                    && !neighbour.is_off() =>
            {
                late.then_some(Stage::Ending).ok_or(run.due)?
            }
            (Stage::Preparing, companion) => {
                if let Companion::After(_) = companion {
                    run.companion.finish(self.channel(test.kind));
                }
                guest.boot(cpu, test.main, test.start);
                Stage::Running
            }
            (Stage::Running, _) if late || guest.is_off() => Stage::Ending,
            (Stage::Running, _) => {
                if test.end == KILLED && run.own.read_output(self.channel(test.kind)) {
                    run.due = run.due.min(now.after(SPIN));
                }
                return Err(run.due);
            }
            (Stage::Ending, _) if self.guests.iter().all(|guest| guest.is_off()) => {
                return Ok(self.judge(run));
            }
            (Stage::Ending, _) if late => {
                self.progress.end();
                let how = format_args!("expected the host to get the CPU back, saw it hang");
                return Ok(Verdict::Failed(text(how)));
            }
            (Stage::Ending, _) => return Err(run.due),
        };
        if let Stage::Ending = run.stage {
            self.guests.iter().for_each(|guest| guest.kill(cpu));
        }
        run.due = now.after(STAGE_TIMEOUT);
        Err(Instant::ZERO)
    }

    fn judge(&self, TestRun { test, own, companion, .. }: &mut TestRun) -> Verdict {
        let guest = self.guest(test.kind);
        own.finish(self.channel(test.kind));
        let companion = match test.companion {
            Companion::None => Verdict::Passed,
            Companion::After(_) => companion.judge(POWER_OFF, true),
            Companion::Beside(_) => {
                companion.finish(self.channel(Kind::Closed));
                companion.judge(KILLED, true)
            }
        };
        let own = own.judge(test.end, test.start != Start::Illegal);
        companion.and(own).and(Verdict::of_exits(test.need, guest.exits()))
    }

    fn record(&self, cpu: &Cpu, verdict: Verdict) -> Poll {
        let mut report = self.progress.report.lock();
        report.record(verdict, say);
        if report.is_complete() {
            self.progress.end();
        }
        self.next.wake(cpu);
        Poll::Again
    }
}

impl Runner {
    pub fn new(config: RunnerConfig) -> Self {
        Self { config, run: None }
    }
}

impl<B> Task<B, Cpu> for Runner {
    fn run(&mut self, context: &mut Context<B, Cpu>) -> Poll {
        let (config, cpu) = (&self.config, &context.platform);
        config.own.bell.answer();
        if config.progress.is_over() {
            config.guests.iter().for_each(|guest| guest.wake(cpu));
            config.next.wake(cpu);
            return Poll::Done;
        }
        let Some(run) = &mut self.run else {
            let due = config.progress.report.lock().due(config.number);
            let Some(test) = due else { return Poll::Sleep(Instant::NEVER) };
            if let Some(why) = config.testbed.lacks(test.need) {
                return config.record(cpu, Verdict::Skipped(text(format_args!("{why}"))));
            }
            self.run = Some(config.begin(cpu, test));
            return Poll::Again;
        };
        match config.advance(cpu, run) {
            Ok(verdict) => {
                self.run = None;
                config.record(cpu, verdict)
            }
            Err(due) => Poll::Sleep(due),
        }
    }
}
