//! Elementwise kernels. [`run`] deals with strides and threads, so an op sees only dense slices.
//! Values travel as bytes, four to a value, so that it is compiled once for all types.

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use rten_simd::Simd as _;
use rten_simd::ops::{BitOps, NumOps};

use super::batch::{Batch, for_each_batch};
use super::overflow::{Outcome, Overflow, Verdict};
use super::patch::Buffer;
use super::simd::{Simd, with_simd};
use super::walk::Walk;
use super::{Cpu, Isa, cast, math, pow};
use crate::graph::{Binary, Unary};
use crate::tensor::{DType, Distribution, Mask, Random};

/// The values in a unit of work; a multiple of every vector and cache line.
pub(super) const CHUNK: usize = 2048;

pub(super) const VALUE: usize = size_of::<f32>();

/// An op on dense operands that are as long as its result.
#[derive(Clone, Copy)]
pub enum Function {
    FloatUnary(Unary),
    IntegerUnary(Unary),
    FloatBinary(Binary),
    IntegerBinary(Binary),
    FloatDivmod {
        remainder: bool,
    },
    IntegerDivmod {
        remainder: bool,
    },
    /// A power whose exponents are all the same.
    UniformPow,
    /// With the bits that make a condition true.
    Select(u32),
    /// From one type to another.
    Cast([DType; 2]),
}

impl Function {
    /// Those of each value that it gives.
    pub(super) fn result_bytes(self) -> usize {
        if let Self::Cast([_, to]) = self { to.block_bytes() } else { VALUE }
    }

    pub(super) fn apply(self, isa: Isa, x: &[&[u8]], out: &mut [u8]) -> Outcome {
        match self {
            Self::FloatUnary(op) => float_unary(isa, op, [x[0]], out),
            Self::IntegerUnary(op) => integer_unary(isa, op, [x[0]], out),
            Self::FloatBinary(op) => float_binary(isa, op, [x[0], x[1]], out),
            Self::IntegerBinary(op) => integer_binary(isa, op, [x[0], x[1]], out),
            Self::FloatDivmod { remainder } => float_divmod(isa, remainder, [x[0], x[1]], out),
            Self::IntegerDivmod { remainder } => integer_divmod(isa, remainder, [x[0], x[1]], out),
            Self::UniformPow => pow::uniform(isa, [x[0], x[1]], out),
            Self::Select(significant) => select(isa, significant, [x[0], x[1], x[2]], out),
            Self::Cast(types) => cast::convert(isa, types, x[0], out),
        }
    }
}

/// The threads that an op over `len` values gets.
pub fn width(cpu: Cpu, len: usize) -> usize {
    cpu.width(len, 8 * CHUNK)
}

/// Fills `out` with `op` of the `operands` that `walk` describes.
pub fn run<const N: usize>(
    cpu: Cpu,
    walk: &Walk<N>,
    operands: [&[u8]; N],
    out: &mut [u8],
    op: Function,
) -> Outcome {
    let verdict = Verdict::default();
    cpu.for_each_part(width(cpu, walk.len), out, CHUNK * VALUE, |offset, out| {
        verdict.note(match walk.is_dense() {
            true => op.apply(cpu.isa, &operands.map(|x| &x[offset..][..out.len()]), out),
            false => in_blocks(cpu.isa, walk, operands, offset / VALUE, out, op),
        });
    });
    verdict.result()
}

/// Fills `out`, which starts at position `first` of the walk. Outlined for the sake of its buffers.
#[inline(never)]
fn in_blocks<const N: usize>(
    isa: Isa,
    walk: &Walk<N>,
    operands: [&[u8]; N],
    first: usize,
    mut out: &mut [u8],
    op: Function,
) -> Outcome {
    let mut buffers = [const { Buffer::new() }; N];
    for patch in walk.patches(first..first + out.len() / VALUE) {
        for block in patch.blocks() {
            let mut dense = operands;
            for (side, buffer) in buffers.iter_mut().enumerate() {
                dense[side] = buffer.gather(isa, (operands[side], VALUE), &block, side);
            }
            let (part, rest) = out.split_at_mut(block.len() * VALUE);
            op.apply(isa, &dense, part)?;
            out = rest;
        }
    }
    Ok(())
}

pub fn float_unary(isa: Isa, op: Unary, [x]: [&[u8]; 1], out: &mut [u8]) -> Outcome {
    let (x, out) = (cast_slice(x), cast_slice_mut(out));
    with_simd!(isa, simd => simd.enter(#[inline(always)] || unary_vectors(simd, op, x, out)));
    Ok(())
}

pub fn integer_unary(isa: Isa, op: Unary, [x]: [&[u8]; 1], out: &mut [u8]) -> Outcome {
    match op {
        Unary::Neg => map_one(isa, x, out, |x: i32| (x.wrapping_neg(), x == i32::MIN)),
        Unary::Abs => map_one(isa, x, out, |x: i32| (x.wrapping_abs(), x == i32::MIN)),
        _ => unreachable!("this op takes only floats"),
    }
}

pub fn float_binary(isa: Isa, op: Binary, operands: [&[u8]; 2], out: &mut [u8]) -> Outcome {
    macro_rules! on_vectors {
        ($($op:ident),*) => {
            match op {
                $(Binary::$op => with_simd!(isa, simd => simd.enter(
                    #[inline(always)]
                    || binary_vectors(simd, Binary::$op, operands, out)
                )),)*
                Binary::Pow => return pow::each(isa, operands, out),
                _ => return compare::<f32>(isa, op, operands, out),
            }
        };
    }
    on_vectors!(Add, Sub, Mul, Div, Maximum, Minimum);
    Ok(())
}

/// Overflow is found with plain arithmetic, because `overflowing_add` and its kin stay scalar.
pub fn integer_binary(isa: Isa, op: Binary, operands: [&[u8]; 2], out: &mut [u8]) -> Outcome {
    match op {
        Binary::Add => map_two(isa, operands, out, |a: i32, b| {
            (a.wrapping_add(b), (a.wrapping_add(b) < a) != (b < 0))
        }),
        Binary::Sub => map_two(isa, operands, out, |a: i32, b| {
            (a.wrapping_sub(b), (a.wrapping_sub(b) > a) != (b < 0))
        }),
        Binary::Mul => map_two(isa, operands, out, |a: i32, b| {
            (a.wrapping_mul(b), f64::from(a) * f64::from(b) != f64::from(a.wrapping_mul(b)))
        }),
        Binary::Maximum => map_two(isa, operands, out, |a: i32, b| (a.max(b), false)),
        Binary::Minimum => map_two(isa, operands, out, |a: i32, b| (a.min(b), false)),
        _ => compare::<i32>(isa, op, operands, out),
    }
}

fn float_divmod(isa: Isa, remainder: bool, operands: [&[u8]; 2], out: &mut [u8]) -> Outcome {
    map_two(isa, operands, out, |a: f32, b| {
        let rest = a % b;
        let steps_down = rest != 0.0 && (rest < 0.0) != (b < 0.0);
        let value = match remainder {
            true if steps_down => rest + b,
            true => rest,
            false if b == 0.0 => a / b,
            false => {
                let whole = ((f64::from(a) - f64::from(rest)) / f64::from(b)).round();
                (whole - f64::from(steps_down)) as f32
            }
        };
        (value, false)
    })
}

/// In float64, which has vector division, and whose quotient of two int32 has the right floor.
fn integer_divmod(isa: Isa, remainder: bool, operands: [&[u8]; 2], out: &mut [u8]) -> Outcome {
    map_two(isa, operands, out, |a: i32, b| {
        let quotient = (f64::from(a) / f64::from(b)).floor();
        let value = if remainder { f64::from(a) - quotient * f64::from(b) } else { quotient };
        (value as i32, f64::from(value as i32) != value)
    })
}

/// `a` where the condition has any of the bits of `significant`, and `b` elsewhere.
pub fn select(isa: Isa, significant: u32, operands: [&[u8]; 3], out: &mut [u8]) -> Outcome {
    with_simd!(isa, simd => simd.enter(
        #[inline(always)]
        || select_vectors(simd, significant, operands, out)
    ));
    Ok(())
}

/// `x`, times the factor that `mask` gives each position.
pub fn dropout(cpu: Cpu, mask: Mask, x: &[f32], out: &mut [f32]) {
    cpu.for_each_part(width(cpu, out.len()), out, CHUNK, |offset, out| {
        with_simd!(cpu.isa, simd => simd.enter(#[inline(always)] move || {
            for (index, (out, x)) in out.iter_mut().zip(&x[offset..]).enumerate() {
                *out = x * mask.factor(offset + index);
            }
        }));
    });
}

impl Cpu {
    /// Fills `out` with the values that `random` would give next.
    pub fn draw(self, distribution: Distribution, random: &Random, out: &mut [f32]) {
        self.for_each_part(width(self, out.len()), out, CHUNK, |offset, out| {
            with_simd!(self.isa, simd => simd.enter(
                #[inline(always)]
                || distribution.fill(random, offset, out)
            ));
        });
    }
}

fn compare<T>(isa: Isa, op: Binary, [a, b]: [&[u8]; 2], out: &mut [u8]) -> Outcome
where
    T: Pod + PartialOrd,
{
    match op {
        Binary::Eq => map_two(isa, [a, b], out, |a: T, b| (i32::from(a == b), false)),
        Binary::Ne => map_two(isa, [a, b], out, |a: T, b| (i32::from(a != b), false)),
        Binary::Lt => map_two(isa, [a, b], out, |a: T, b| (i32::from(a < b), false)),
        Binary::Le => map_two(isa, [a, b], out, |a: T, b| (i32::from(a <= b), false)),
        Binary::Gt => compare::<T>(isa, Binary::Lt, [b, a], out),
        Binary::Ge => compare::<T>(isa, Binary::Le, [b, a], out),
        _ => unreachable!("this op takes only floats"),
    }
}

/// A loop for the compiler to vectorise. `op` gives a result, and whether it overflowed.
pub(super) fn map_two<A: Pod, B: Pod>(
    isa: Isa,
    operands: [&[u8]; 2],
    out: &mut [u8],
    op: impl Fn(A, A) -> (B, bool),
) -> Outcome {
    let ([a, b], out, mut overflowed) = (operands.map(cast_slice), cast_slice_mut(out), false);
    with_simd!(isa, simd => simd.enter(#[inline(always)] || {
        let mut any = 0;
        for ((out, &a), &b) in out.iter_mut().zip(a).zip(b) {
            let (value, overflow) = op(a, b);
            (*out, any) = (value, any | u32::from(overflow));
        }
        overflowed = any != 0;
    }));
    if overflowed { Err(Overflow) } else { Ok(()) }
}

/// [`map_two`] for one operand.
pub(super) fn map_one<A: Pod, B: Pod>(
    isa: Isa,
    x: &[u8],
    out: &mut [u8],
    op: impl Fn(A) -> (B, bool),
) -> Outcome {
    map_two(
        isa,
        [x, x],
        out,
        #[inline(always)]
        |x, _| op(x),
    )
}

#[inline(always)]
fn unary_vectors<S: Simd>(simd: S, op: Unary, x: &[f32], out: &mut [f32]) {
    // It takes less time than putting a batch on the stack for the call below.
    if op == Unary::Relu {
        return for_each_batch!(simd, batch: 2 in out.len() => {
            let [a, b] = batch.load(x, 0.0);
            batch.store([math::relu(simd, a), math::relu(simd, b)], out);
        });
    }
    for_each_batch!(simd, batch: 8 in out.len() => {
        let mut vectors = batch.load(x, 1.0);
        math::unary(simd, op, &mut vectors[..batch.len.div_ceil(2 * S::TRAITS.lanes) * 2]);
        batch.store(vectors, out);
    });
}

#[inline(always)]
fn binary_vectors<S: Simd>(simd: S, op: Binary, [a, b]: [&[u8]; 2], out: &mut [u8]) {
    let out = cast_slice_mut(out);
    let (a, b) = (&cast_slice(a)[..out.len()], &cast_slice(b)[..out.len()]);
    for_each_batch!(simd, batch: 4 in out.len() => {
        let (mut a, b) = (batch.load(a, 1.0), batch.load(b, 1.0));
        math::stages! { i in 4 => a[i] = math::binary(simd, op, a[i], b[i]); }
        batch.store(a, out);
    });
}

/// Left to itself, the compiler selects addresses and gathers from them, at a tenth of the speed.
#[inline(always)]
fn select_vectors<S: Simd>(simd: S, significant: u32, operands: [&[u8]; 3], out: &mut [u8]) {
    let (out, integers) = (cast_slice_mut(out), simd.i32());
    let significant = integers.splat(significant as i32);
    let [condition, a, b] = operands.map(|x| &cast_slice(x)[..out.len()]);
    for_each_batch!(simd, batch: 2 in out.len() => {
        let (condition, b) = (batch.load(condition, 0.0), batch.load(b, 0.0));
        let mut a = batch.load(a, 0.0);
        for i in 0..2 {
            let bits = integers.and(condition[i].reinterpret_cast(), significant);
            a[i] = simd.f32().select(b[i], a[i], integers.eq(bits, integers.zero()));
        }
        batch.store(a, out);
    });
}
