//! The task that runs the tests of one CPU. It sits on the next CPU, so that it can also name a
//! test that takes its CPU down.

use core::fmt;
use core::time::Duration;

use hardtack_boot::Cpu;
use hardtack_cpu::Platform;
use hardtack_types::Instant;
use hardtack_vmm::{Context, Link, Poll, Task, Waker};

use crate::catalog::{Company, DISMISSED, Kind, POWER_OFF, Start, Test};
use crate::subject::Subject;
use crate::tally::Progress;
use crate::verdict::{Bench, Transcript, Verdict, text};

/// For each stage of a test. A guest's own waits are shorter, as it can say more about them.
const DEADLINE: Duration = Duration::from_secs(10);
/// How long a guest that never stops runs after it has passed.
const SPIN: Duration = Duration::from_millis(10);

#[derive(Clone, Copy)]
enum Stage {
    /// The test's company runs.
    Preparing,
    Running,
    /// What still runs has been dismissed.
    Ending,
}

struct Trial {
    test: &'static Test,
    stage: Stage,
    due: Instant,
    own: Transcript,
    company: Transcript,
}

/// What an examiner is given.
pub struct Post {
    /// The CPU that it examines.
    pub number: usize,
    pub bench: Bench,
    /// That CPU's guests, in the order of [`Kind`].
    pub subjects: &'static [Subject; 3],
    pub links: [&'static Link; 3],
    pub own: Waker,
    /// The examiner whose turn follows.
    pub next: Waker,
    pub progress: &'static Progress,
}

pub struct Examiner {
    post: Post,
    trial: Option<Trial>,
}

pub fn say(line: fmt::Arguments) {
    hardtack_boot::say(format_args!("selftest: {line}"));
}

impl Post {
    fn subject(&self, kind: Kind) -> &'static Subject {
        kind.of(self.subjects)
    }

    fn link(&self, kind: Kind) -> &Link {
        kind.of::<&Link>(&self.links)
    }

    fn begin(&self, cpu: &Cpu, test: &'static Test) -> Trial {
        match test.company {
            Company::None => {}
            Company::After(main) => self.subject(test.kind).boot(cpu, main, Start::Flat),
            Company::Beside(main) => self.subject(Kind::Closed).boot(cpu, main, Start::Flat),
        }
        let (own, company) = Default::default();
        Trial {
            test,
            stage: Stage::Preparing,
            due: cpu.clock().now().after(DEADLINE),
            own,
            company,
        }
    }

    /// Moves the trial on, and returns its verdict or when to look again.
    fn advance(&self, cpu: &Cpu, trial: &mut Trial) -> Result<Verdict, Instant> {
        let (test, now) = (trial.test, cpu.clock().now());
        let (subject, neighbour) = (self.subject(test.kind), self.subject(Kind::Closed));
        let late = now >= trial.due;
        trial.stage = match (trial.stage, test.company) {
            (Stage::Preparing, Company::After(_)) if !subject.is_off() => {
                late.then_some(Stage::Ending).ok_or(trial.due)?
            }
            (Stage::Preparing, Company::Beside(_))
                if !trial.company.listen(self.link(Kind::Closed)) && !neighbour.is_off() =>
            {
                late.then_some(Stage::Ending).ok_or(trial.due)?
            }
            (Stage::Preparing, company) => {
                if let Company::After(_) = company {
                    trial.company.finish(self.link(test.kind));
                }
                subject.boot(cpu, test.main, test.start);
                Stage::Running
            }
            (Stage::Running, _) if late || subject.is_off() => Stage::Ending,
            (Stage::Running, _) => {
                if test.end == DISMISSED && trial.own.listen(self.link(test.kind)) {
                    trial.due = trial.due.min(now.after(SPIN));
                }
                return Err(trial.due);
            }
            (Stage::Ending, _) if self.subjects.iter().all(|subject| subject.is_off()) => {
                return Ok(self.judge(trial));
            }
            (Stage::Ending, _) if late => {
                self.progress.end();
                let how = format_args!("expected the host to get the CPU back, saw it hang");
                return Ok(Verdict::Failed(text(how)));
            }
            (Stage::Ending, _) => return Err(trial.due),
        };
        if let Stage::Ending = trial.stage {
            self.subjects.iter().for_each(|subject| subject.dismiss(cpu));
        }
        trial.due = now.after(DEADLINE);
        Err(Instant::ZERO)
    }

    fn judge(&self, Trial { test, own, company, .. }: &mut Trial) -> Verdict {
        let subject = self.subject(test.kind);
        own.finish(self.link(test.kind));
        let company = match test.company {
            Company::None => Verdict::Passed,
            Company::After(_) => company.judge(POWER_OFF, true),
            Company::Beside(_) => {
                company.finish(self.link(Kind::Closed));
                company.judge(DISMISSED, true)
            }
        };
        let own = own.judge(test.end, test.start != Start::Illegal);
        company.and(own).and(Verdict::of_exits(test.need, subject.exits()))
    }

    fn record(&self, cpu: &Cpu, verdict: Verdict) -> Poll {
        let mut tally = self.progress.tally.lock();
        tally.record(verdict, say);
        if tally.is_complete() {
            self.progress.end();
        }
        self.next.wake(cpu);
        Poll::Again
    }
}

impl Examiner {
    pub fn new(post: Post) -> Self {
        Self { post, trial: None }
    }
}

impl<B> Task<B, Cpu> for Examiner {
    fn run(&mut self, context: &mut Context<B, Cpu>) -> Poll {
        let (post, cpu) = (&self.post, &context.platform);
        post.own.bell.answer();
        if post.progress.is_over() {
            post.subjects.iter().for_each(|subject| subject.wake(cpu));
            post.next.wake(cpu);
            return Poll::Done;
        }
        let Some(trial) = &mut self.trial else {
            let due = post.progress.tally.lock().due(post.number);
            let Some(test) = due else { return Poll::Sleep(Instant::NEVER) };
            if let Some(why) = post.bench.lacks(test.need) {
                return post.record(cpu, Verdict::Skipped(text(format_args!("{why}"))));
            }
            self.trial = Some(post.begin(cpu, test));
            return Poll::Again;
        };
        match post.advance(cpu, trial) {
            Ok(verdict) => {
                self.trial = None;
                post.record(cpu, verdict)
            }
            Err(due) => Poll::Sleep(due),
        }
    }
}
