//! Property tests and fuzzing from one function. A harness draws all its choices from an [`Input`],
//! and panics if a property does not hold. `cargo test` feeds it seeded bytes through [`check`],
//! and `ci/fuzz/run` feeds it libFuzzer's. This crate is never linked into an image.
//!
//! ```
//! use hardtack_harness::{Input, check};
//!
//! fn halves(input: &mut Input) {
//!     let number = input.number();
//!     assert_eq!(number / 2 * 2 + number % 2, number);
//!     input.reach("the largest", number == u64::MAX);
//! }
//!
//! check(halves, 1000, &["the largest"]);
//! ```
#![forbid(unsafe_code)]

/// The longest input that [`check`] makes.
const MAX_INPUT_LEN: u64 = 2048;

/// The fuzz input that a harness draws its choices from. Once the bytes have run out they read as
/// zeros, which choose the first or smallest of everything.
pub struct Input<'a> {
    bytes: &'a [u8],
    reached: Vec<&'static str>,
}

impl<'a> Input<'a> {
    /// An input that draws from `bytes`.
    pub fn new(bytes: &'a [u8]) -> Self {
        Self { bytes, reached: Vec::new() }
    }

    /// Whether any bytes are left.
    pub fn more(&self) -> bool {
        !self.bytes.is_empty()
    }

    /// An array of arbitrary bytes.
    pub fn array<const N: usize>(&mut self) -> [u8; N] {
        std::array::from_fn(|_| self.u8())
    }

    /// Up to `most` arbitrary bytes.
    pub fn bytes(&mut self, most: usize) -> Vec<u8> {
        (0..self.below(most + 1)).map(|_| self.u8()).collect()
    }

    /// An arbitrary `u8`.
    pub fn u8(&mut self) -> u8 {
        self.bytes.split_off_first().copied().unwrap_or(0)
    }

    /// An arbitrary `u16`.
    pub fn u16(&mut self) -> u16 {
        u16::from_le_bytes(self.array())
    }

    /// An arbitrary `u32`.
    pub fn u32(&mut self) -> u32 {
        u32::from_le_bytes(self.array())
    }

    /// An arbitrary `u64`.
    pub fn u64(&mut self) -> u64 {
        u64::from_le_bytes(self.array())
    }

    /// An arbitrary number, biased toward small values and those next to a power of two.
    pub fn number(&mut self) -> u64 {
        match self.below(6) {
            0 => self.u8().into(),
            1 => self.u16().into(),
            2 => self.u32().into(),
            3 => (1_u64 << self.below(64)).wrapping_sub(self.below(2)),
            4 => u64::MAX - self.below(16),
            _ => self.u64(),
        }
    }

    /// A number in `0..limit`.
    pub fn below<T: TryFrom<u64> + TryInto<u64>>(&mut self, limit: T) -> T {
        let limit: u64 = limit.try_into().ok().expect("a positive limit");
        let bytes = (u64::BITS - (limit - 1).leading_zeros()).div_ceil(8);
        let drawn = (0..bytes).fold(0, |drawn, byte| drawn | u64::from(self.u8()) << (8 * byte));
        T::try_from(drawn % limit).ok().expect("less than the limit")
    }

    /// True about once in `times`, and never once the bytes have run out.
    pub fn once_in(&mut self, times: u8) -> bool {
        self.below(times) == times - 1
    }

    /// An arbitrary `bool`.
    pub fn flag(&mut self) -> bool {
        self.once_in(2)
    }

    /// One of `choices`.
    pub fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())].clone()
    }

    /// One of `usual`, or now and then any [`number`](Self::number).
    pub fn mostly(&mut self, usual: &[u64]) -> u64 {
        if self.once_in(16) { self.number() } else { self.pick(usual) }
    }

    /// Overwrites a few short runs of `bytes`, or none. Returns whether it did.
    pub fn mangle(&mut self, bytes: &mut [u8]) -> bool {
        let runs = if bytes.is_empty() { 0 } else { self.pick(&[0, 0, 1, 1, 2, 5]) };
        for _ in 0..runs {
            let (at, len) = (self.below(bytes.len()), self.pick(&[1, 1, 2, 4, 8]));
            let new = self.number().to_le_bytes();
            bytes[at..].iter_mut().zip(&new[..len]).for_each(|(old, new)| *old = *new);
        }
        runs != 0
    }

    /// Records that this case reached the coverage `goal`, if `has` is true.
    pub fn reach(&mut self, goal: &'static str, has: bool) {
        if has && !self.reached.contains(&goal) {
            self.reached.push(goal);
        }
    }
}

/// Runs `harness` on `cases` pseudo-random inputs from a fixed seed. Some case must
/// [reach](Input::reach) each of `goals`, so a harness that no longer gets past its set-up fails.
#[track_caller]
pub fn check(harness: impl Fn(&mut Input), cases: u32, goals: &[&str]) {
    // SplitMix64.
    let mut state = 0_u64;
    let mut next = || {
        state = state.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (state ^ state >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        mixed ^ mixed >> 31
    };
    let mut missed = goals.to_vec();
    for _ in 0..cases {
        let words =
            Vec::from_iter((0..=next() % (MAX_INPUT_LEN / 8)).map(|_| next().to_le_bytes()));
        let mut input = Input::new(words.as_flattened());
        harness(&mut input);
        missed.retain(|goal| !input.reached.contains(goal));
    }
    assert!(missed.is_empty(), "no case reached {missed:?}");
}
