//! Interrupts on their way to a vCPU whose local APIC is on another CPU.

use hardtack_types::{Vector, low8};

use crate::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use crate::atomic::{AtomicU32, AtomicU64};

const STARTUP_PAGE: u32 = 0xff;
const STARTUP: u32 = 1 << 8;
const INIT: u32 = 1 << 9;
const NMI: u32 = 1 << 10;
/// A CPU takes one NMI and latches one more.
const SECOND_NMI: u32 = 1 << 11;
const UNHALT: u32 = 1 << 12;

/// Any CPU may post, and one takes. It cannot fill up: identical requests coalesce, as they do in
/// an APIC.
#[derive(Debug, Default)]
#[repr(align(64))]
pub struct Mailbox {
    /// Two bits per vector: requested edge-triggered, and requested level-triggered.
    vectors: [AtomicU64; 8],
    signals: AtomicU32,
}

/// The signals that were waiting, to be acted on in the order of the fields.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct PendingSignals {
    /// An INIT.
    pub init: bool,
    /// The page of the first start-up IPI since the last INIT.
    pub startup: Option<u8>,
    /// NMIs since the last INIT, at most two.
    pub nmis: u8,
    /// A paravirtual request to end the current halt, or else the next.
    pub unhalt: bool,
}

impl Mailbox {
    /// Posts an interrupt.
    #[inline]
    pub fn post_vector(&self, Vector(vector): Vector, level: bool) {
        if let Some(word) = self.vectors.get(usize::from(vector >> 5)) {
            word.fetch_or(1 << ((vector & 31) << 1 | u8::from(level)), AcqRel);
        }
    }

    /// Posts an NMI.
    pub fn post_nmi(&self) {
        self.signal(|old| old | if old & NMI == 0 { NMI } else { SECOND_NMI });
    }

    /// Posts an INIT, which discards earlier signals.
    pub fn post_init(&self) {
        self.signal(|_| INIT);
    }

    /// Posts a start-up IPI.
    pub fn post_startup(&self, page: u8) {
        self.signal(|old| if old & STARTUP == 0 { old | STARTUP | u32::from(page) } else { old });
    }

    /// Posts a request to end a halt.
    pub fn post_unhalt(&self) {
        self.signal(|old| old | UNHALT);
    }

    fn signal(&self, change: impl Fn(u32) -> u32) {
        self.signals.update(AcqRel, Acquire, change);
    }

    /// Whether an INIT, start-up IPI, NMI or unhalt is pending. Nothing else can wake a CPU with
    /// interrupts off.
    #[inline]
    pub fn has_signals(&self) -> bool {
        self.signals.load(Acquire) != 0
    }

    /// Takes the signals.
    pub fn take(&self) -> PendingSignals {
        let signals = self.signals.swap(0, AcqRel);
        PendingSignals {
            init: signals & INIT != 0,
            startup: (signals & STARTUP != 0).then_some(low8((signals & STARTUP_PAGE).into())),
            nmis: low8((signals & (NMI | SECOND_NMI)).count_ones().into()),
            unhalt: signals & UNHALT != 0,
        }
    }

    /// Takes the interrupts, and calls `accept` with each vector and whether it is level-triggered.
    #[inline]
    pub fn take_vectors(&self, mut accept: impl FnMut(Vector, bool)) {
        for (index, word) in (0u8..8).zip(&self.vectors) {
            let mut bits = if word.load(Relaxed) == 0 { 0 } else { word.swap(0, AcqRel) };
            while bits != 0 {
                let bit = low8(bits.trailing_zeros().into());
                accept(Vector(index << 5 | bit >> 1), bit & 1 != 0);
                bits &= bits.wrapping_sub(1);
            }
        }
    }
}
