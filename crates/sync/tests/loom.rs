//! The mailbox's and the doorbell's own source over loom's atomics, with stale reads and in every
//! order that has at most two preemptions. `LOOM_MAX_PREEMPTIONS=255` tries all, which takes
//! minutes.

#[path = "../src/doorbell.rs"]
#[expect(dead_code, reason = "only assembly reads its flag")]
mod doorbell;
#[path = "../src/mailbox.rs"]
mod mailbox;

use std::sync::Arc;
use std::sync::atomic::Ordering::{AcqRel, Relaxed, Release};

use doorbell::Doorbell;
use hardtack_types::Vector;
use loom::thread;
use mailbox::{Mailbox, PendingSignals};

/// Loom's atomics, with what they lack of `core`'s.
mod atomic {
    use std::ops::Deref;
    use std::sync::OnceLock;

    use loom::sync::atomic;
    pub use loom::sync::atomic::{AtomicU64, Ordering};

    /// Loom cannot make a constant, so this is made at its first use.
    #[derive(Debug, Default)]
    pub struct AtomicBool(bool, OnceLock<atomic::AtomicBool>);

    impl AtomicBool {
        pub const fn new(value: bool) -> Self {
            Self(value, OnceLock::new())
        }
    }

    impl Deref for AtomicBool {
        type Target = atomic::AtomicBool;

        fn deref(&self) -> &Self::Target {
            self.1.get_or_init(|| self.0.into())
        }
    }

    #[derive(Debug, Default)]
    pub struct AtomicU32(atomic::AtomicU32);

    impl AtomicU32 {
        pub fn update(&self, set: Ordering, fetch: Ordering, change: impl Fn(u32) -> u32) -> u32 {
            self.0.fetch_update(set, fetch, |old| Some(change(old))).unwrap()
        }
    }

    impl Deref for AtomicU32 {
        type Target = atomic::AtomicU32;

        fn deref(&self) -> &Self::Target {
            &self.0
        }
    }
}

/// What other CPUs can reach of a vCPU, and the interrupt that its CPU's APIC holds.
struct VcpuHandle {
    mailbox: Mailbox,
    bell: Doorbell,
    interrupt: loom::sync::atomic::AtomicBool,
}

/// All that a vCPU has taken.
#[derive(Default)]
struct Taken {
    vectors: Vec<(Vector, bool)>,
    mail: Vec<PendingSignals>,
}

impl VcpuHandle {
    fn drain(&self, taken: &mut Taken) {
        self.mailbox.take_vectors(|vector, level| taken.vectors.push((vector, level)));
        taken.mail.extend(self.mailbox.has_signals().then(|| self.mailbox.take()));
    }

    /// One turn of the run loop.
    fn answer_then_drain(&self, taken: &mut Taken) {
        if self.bell.answer() {
            self.drain(taken);
        }
    }
}

/// Each of `senders` posts and rings while the vCPU has a `turn`. After that it has another only
/// for an interrupt, as if it had halted.
fn race(senders: &'static [fn(&Mailbox)], turn: fn(&VcpuHandle, &mut Taken), check: fn(Taken)) {
    let mut model = loom::model::Builder::new();
    model.preemption_bound.get_or_insert(2);
    model.check(move || {
        let (mailbox, bell) = (Mailbox::default(), Doorbell::new());
        assert!(!bell.is_ringing());
        let vcpu = Arc::new(VcpuHandle { mailbox, bell, interrupt: false.into() });
        let threads = Vec::from_iter(senders.iter().map(|post| {
            let vcpu = vcpu.clone();
            thread::spawn(move || {
                post(&vcpu.mailbox);
                if vcpu.bell.ring() {
                    vcpu.interrupt.swap(true, Release);
                }
            })
        }));
        let mut taken = Taken::default();
        vcpu.interrupt.swap(false, AcqRel);
        turn(&vcpu, &mut taken);
        threads.into_iter().for_each(|thread| thread.join().unwrap());
        if vcpu.interrupt.load(Relaxed) {
            turn(&vcpu, &mut taken);
        }
        check(taken);
    });
}

const VECTORS: [fn(&Mailbox); 2] =
    [|to| to.post_vector(Vector(0x20), false), |to| to.post_vector(Vector(0x21), true)];

fn has_both_vectors(mut taken: Taken) {
    taken.vectors.sort();
    assert_eq!(taken.vectors, [(Vector(0x20), false), (Vector(0x21), true)], "a wake-up is lost");
}

#[test]
fn no_vector_is_lost_or_doubled() {
    race(&VECTORS, VcpuHandle::answer_then_drain, has_both_vectors);
}

#[test]
#[should_panic = "a wake-up is lost"]
fn the_model_sees_what_looking_before_answering_loses() {
    let drain_then_answer = |vcpu: &VcpuHandle, taken: &mut Taken| {
        vcpu.drain(taken);
        vcpu.bell.answer();
    };
    race(&VECTORS, drain_then_answer, has_both_vectors);
}

#[test]
fn two_nmis_and_an_unhalt_all_arrive() {
    let senders: &[fn(&Mailbox)] = &[Mailbox::post_nmi, |to| {
        to.post_nmi();
        to.post_unhalt();
    }];
    race(senders, VcpuHandle::answer_then_drain, |taken| {
        assert_eq!(taken.mail.iter().map(|mail| mail.nmis).sum::<u8>(), 2);
        assert_eq!(taken.mail.iter().filter(|mail| mail.unhalt).count(), 1);
    });
}

#[test]
fn a_start_up_never_overtakes_its_init() {
    let senders: &[fn(&Mailbox)] = &[Mailbox::post_nmi, |to| {
        to.post_init();
        to.post_startup(8);
    }];
    race(senders, VcpuHandle::answer_then_drain, |Taken { mail, .. }| {
        let init = mail.iter().position(|mail| mail.init).expect("the INIT arrives");
        assert!(mail.iter().position(|mail| mail.startup == Some(8)) >= Some(init));
    });
}
