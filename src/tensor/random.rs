//! Seeded random values, for filling tensors.

use std::f64::consts::{FRAC_1_SQRT_2, LN_2, TAU};

/// A seeded source of random values: SplitMix64, written out here so that no upgrade of a library
/// can change what a seed gives. It is not fit for secrets.
#[derive(Debug, Clone)]
pub struct Random(u64);

/// What SplitMix64 adds to its state for each draw.
const GAMMA: u64 = 0x9e37_79b9_7f4a_7c15;

/// What the values of an [`Op::Random`](crate::backend::Op::Random) are drawn from.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Distribution {
    /// Uniform on [0, 1).
    Uniform,
    /// Standard normal.
    Normal,
}

impl Distribution {
    /// The values for a generator's `key`, from the one with index `first`. Each is a function of
    /// its index, so that any number of threads agree.
    pub fn values(self, key: [i32; 4], first: usize) -> impl Iterator<Item = f32> {
        let (draws, value): (u64, fn(&mut Random) -> f32) = match self {
            Self::Uniform => (1, Random::uniform),
            Self::Normal => (2, Random::normal),
        };
        let mut random = Random::keyed(key).after(draws * first as u64);
        std::iter::repeat_with(move || value(&mut random))
    }

    /// The values that `random` would give from index `first`, in loops that the compiler can
    /// vectorise. The series are as exact as float64, so they round as the library's functions do.
    #[inline(always)]
    pub(crate) fn fill(self, random: &Random, first: usize, out: &mut [f32]) {
        if self == Self::Uniform {
            let mut random = random.after(first as u64);
            return out.iter_mut().for_each(|out| *out = random.uniform());
        }
        let mut random = random.after(2 * first as u64);
        for out in out {
            let radius = (-2.0 * logarithm(1.0 - f64::from(random.uniform()))).sqrt();
            *out = (radius * cosine_of_turns(random.uniform().into())) as f32;
        }
    }
}

/// For a positive, normal `x`: that of its power of two, plus twice a series for `atanh`.
#[inline(always)]
fn logarithm(x: f64) -> f64 {
    let power = ((x.to_bits() as i64 - FRAC_1_SQRT_2.to_bits() as i64) >> 52) as i32;
    let near_one = f64::from_bits((x.to_bits() as i64 - (i64::from(power) << 52)) as u64);
    let ratio = (near_one - 1.0) / (near_one + 1.0);
    let terms = [19.0, 17.0, 15.0, 13.0, 11.0, 9.0, 7.0, 5.0, 3.0, 1.0];
    let series = terms.iter().fold(0.0, |sum, odd| sum * (ratio * ratio) + 2.0 / odd);
    f64::from(power) * LN_2 + ratio * series
}

/// `cos(TAU * turns)` for `turns` from 0 to 1, as the sine of at most a quarter of a turn.
#[inline(always)]
fn cosine_of_turns(turns: f64) -> f64 {
    const TERMS: [f64; 11] = {
        let (mut terms, mut at) = ([1.0; 11], 1);
        while at < terms.len() {
            terms[at] = -terms[at - 1] / (2 * at * (2 * at + 1)) as f64;
            at += 1;
        }
        terms
    };
    let angle = TAU * ((turns - 0.5).abs() - 0.25);
    angle * TERMS.iter().rev().fold(0.0, |sum, term| sum * (angle * angle) + term)
}

impl Random {
    /// A source that gives the same values whenever it has the same seed.
    pub fn new(seed: u64) -> Self {
        Self(seed)
    }

    /// The source for one state of a [`Generator`](crate::Generator).
    pub(crate) fn keyed(key: [i32; 4]) -> Self {
        let [seed, count] = [0, 2].map(|at| key[at] as u32 as u64 | (key[at + 1] as u64) << 32);
        Self(Self(seed).bits() ^ count)
    }

    /// Counts one more use of a generator's `key`.
    pub(crate) fn advance(key: &mut [i32]) {
        key[2] = key[2].wrapping_add(1);
        key[3] = key[3].wrapping_add((key[2] == 0).into());
    }

    /// The source as it will be after so many draws.
    #[inline(always)]
    fn after(&self, draws: u64) -> Self {
        Self(self.0.wrapping_add(GAMMA.wrapping_mul(draws)))
    }

    /// A value from `low` up to `high`, which is left out.
    pub(crate) fn integer(&mut self, [low, high]: [i32; 2]) -> i32 {
        let above = (u128::from(self.bits()) * u128::from(high.abs_diff(low))) >> 64;
        low.wrapping_add_unsigned(above as u32)
    }

    #[inline(always)]
    fn bits(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(GAMMA);
        let mixed = (self.0 ^ self.0 >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        mixed ^ mixed >> 31
    }

    /// A value from the uniform distribution on [0, 1).
    #[inline(always)]
    pub fn uniform(&mut self) -> f32 {
        (self.bits() >> 40) as i32 as f32 / (1u32 << 24) as f32
    }

    /// A value from the standard normal distribution.
    pub fn normal(&mut self) -> f32 {
        // The Box-Muller transform; subtracting from one keeps the logarithm finite.
        let radius = (-2.0 * (1.0 - f64::from(self.uniform())).ln()).sqrt();
        (radius * (TAU * f64::from(self.uniform())).cos()) as f32
    }
}

/// Which values a dropout keeps. It is a function of each value's position, so that every back end and
/// any number of threads agree. Checkpoints rely on it never changing.
#[derive(Debug, Clone, Copy)]
pub struct Mask {
    salts: [u32; 2],
    /// Of 2^24.
    dropped: u32,
    factor: f32,
}

impl Mask {
    /// For the operand and the setting of an [`Op::Dropout`](crate::backend::Op::Dropout).
    pub fn new(key: [i32; 4], probability: f32) -> Self {
        let (bits, (dropped, factor)) = (Random::keyed(key).bits(), Self::odds(probability));
        Self { salts: [bits as u32, (bits >> 32) as u32], dropped, factor }
    }

    /// How many values of 2^24 are dropped, and what the others are multiplied by.
    pub(crate) fn odds(probability: f32) -> (u32, f32) {
        let factor = if probability < 1.0 { 1.0 / (1.0 - probability) } else { 0.0 };
        ((probability * (1 << 24) as f32).round() as u32, factor)
    }

    /// What the value with this row-major index is multiplied by: 0, or `1 / (1 - probability)`.
    #[inline(always)]
    pub fn factor(&self, index: usize) -> f32 {
        // MurmurHash3's finalizer, whose 32-bit arithmetic suits vectors.
        let mix = |bits: u32| {
            let bits = (bits ^ bits >> 16).wrapping_mul(0x85eb_ca6b);
            let bits = (bits ^ bits >> 13).wrapping_mul(0xc2b2_ae35);
            bits ^ bits >> 16
        };
        let [low, high] = [index as u32, (index >> 32) as u32];
        let bits = mix(mix(low ^ self.salts[0]) ^ self.salts[1].wrapping_add(high));
        if bits >> 8 < self.dropped { 0.0 } else { self.factor }
    }
}
