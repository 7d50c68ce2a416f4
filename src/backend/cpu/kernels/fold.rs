//! The reductions, each as a way to merge states, in any grouping, without a branch.

use std::marker::PhantomData;

use bytemuck::Pod;

use super::overflow::Overflow;

pub(super) trait Fold {
    type Value: Pod + Sync;
    /// What is known of some values. It has at most eight bytes.
    type State: Pod + Send + Sync;

    const NOTHING: Self::State;

    /// The state of one value, at position 0.
    fn of(value: Self::Value) -> Self::State;

    /// The state of the same values, `positions` further on.
    #[inline(always)]
    fn moved(state: Self::State, _places: usize) -> Self::State {
        state
    }

    fn merge(a: Self::State, b: Self::State) -> Self::State;

    /// The state of values from position 0 on. The compiler vectorises this if `merge` is exact.
    #[inline(always)]
    fn of_row(row: &[Self::Value]) -> Self::State {
        let mut state = Self::NOTHING;
        for (position, &value) in row.iter().enumerate() {
            state = Self::merge(state, Self::moved(Self::of(value), position));
        }
        state
    }

    /// The bits of the result. A sum of floats is divided by `divisor`.
    fn finish(state: Self::State, divisor: f64) -> Result<u32, Overflow>;
}

/// In float64, which neither overflows nor loses digits that float32 would show.
pub(super) struct FloatSum<const OF_SQUARES: bool = false>;

impl<const OF_SQUARES: bool> Fold for FloatSum<OF_SQUARES> {
    type Value = f32;
    type State = f64;

    const NOTHING: f64 = 0.0;

    #[inline(always)]
    fn of(value: f32) -> f64 {
        let value = f64::from(value);
        if OF_SQUARES { value * value } else { value }
    }

    #[inline(always)]
    fn merge(a: f64, b: f64) -> f64 {
        a + b
    }

    /// More lanes hide the latency of an addition, and take longer to add up.
    #[inline(always)]
    fn of_row(row: &[f32]) -> f64 {
        if row.len() < 128 { Self::in_lanes::<8>(row) } else { Self::in_lanes::<32>(row) }
    }

    #[inline(always)]
    fn finish(sum: f64, divisor: f64) -> Result<u32, Overflow> {
        Ok(((if divisor == 1.0 { sum } else { sum / divisor }) as f32).to_bits())
    }
}

impl<const OF_SQUARES: bool> FloatSum<OF_SQUARES> {
    /// The compiler may not regroup a sum of floats, so this does.
    #[inline(always)]
    fn in_lanes<const LANES: usize>(row: &[f32]) -> f64 {
        let ((groups, rest), mut lanes) = (row.as_chunks::<LANES>(), [0.0; LANES]);
        for group in groups {
            for (lane, &value) in lanes.iter_mut().zip(group) {
                *lane += Self::of(value);
            }
        }
        // Lanes that have to be stored side by side are kept in vectors.
        let mut lanes = std::hint::black_box(lanes);
        for half in [16, 8, 4] {
            for i in 0..if half < LANES { half } else { 0 } {
                lanes[i] += lanes[i + half];
            }
        }
        // Apart, since lanes that are indexed at run time would have to leave the registers.
        let sum = (lanes[0] + lanes[2]) + (lanes[1] + lanes[3]);
        rest.iter().fold(sum, |sum, &value| sum + Self::of(value))
    }
}

/// Only the total has to fit int32, so that success does not depend on the order.
pub(super) struct IntegerSum;

impl Fold for IntegerSum {
    type Value = i32;
    type State = i64;

    const NOTHING: i64 = 0;

    #[inline(always)]
    fn of(value: i32) -> i64 {
        value.into()
    }

    #[inline(always)]
    fn merge(a: i64, b: i64) -> i64 {
        a.wrapping_add(b)
    }

    #[inline(always)]
    fn finish(sum: i64, _: f64) -> Result<u32, Overflow> {
        i32::try_from(sum).map(i32::cast_unsigned).map_err(|_| Overflow)
    }
}

/// A type whose order is that of some integers.
pub(super) trait Ranked: Pod + Sync {
    fn rank(self) -> i32;

    /// The bits of a value that has this rank.
    fn bits_of(rank: i32) -> u32;
}

impl Ranked for i32 {
    #[inline(always)]
    fn rank(self) -> i32 {
        self
    }

    fn bits_of(rank: i32) -> u32 {
        rank.cast_unsigned()
    }
}

/// The two zeros are equal, and so are all NaNs, above everything else.
impl Ranked for f32 {
    #[inline(always)]
    fn rank(self) -> i32 {
        let magnitude = self.abs().to_bits().cast_signed();
        let signed = if self < 0.0 { -magnitude } else { magnitude };
        if self.is_nan() { i32::MAX } else { signed }
    }

    fn bits_of(rank: i32) -> u32 {
        rank.unsigned_abs() | u32::from(rank < 0) << 31
    }
}

pub(super) struct Max<T>(PhantomData<T>);

impl<T: Ranked> Fold for Max<T> {
    type Value = T;
    type State = i32;

    const NOTHING: i32 = i32::MIN;

    #[inline(always)]
    fn of(value: T) -> i32 {
        value.rank()
    }

    #[inline(always)]
    fn merge(a: i32, b: i32) -> i32 {
        a.max(b)
    }

    #[inline(always)]
    fn finish(rank: i32, _: f64) -> Result<u32, Overflow> {
        Ok(T::bits_of(rank))
    }
}

/// The state has a rank in its high half and the complement of a position in its low half, so the
/// greatest state belongs to the first of the greatest values. Positions are below 2^31.
pub(super) struct Argmax<T>(PhantomData<T>);

impl<T> Argmax<T> {
    pub fn position(state: i64) -> u32 {
        !(state as u32)
    }
}

impl<T: Ranked> Fold for Argmax<T> {
    type Value = T;
    type State = i64;

    const NOTHING: i64 = i64::MIN;

    #[inline(always)]
    fn of(value: T) -> i64 {
        i64::from(value.rank()) << 32 | i64::from(u32::MAX)
    }

    #[inline(always)]
    fn moved(state: i64, positions: usize) -> i64 {
        state - positions as i64
    }

    #[inline(always)]
    fn merge(a: i64, b: i64) -> i64 {
        a.max(b)
    }

    #[inline(always)]
    fn finish(state: i64, _: f64) -> Result<u32, Overflow> {
        Ok(Self::position(state))
    }
}
