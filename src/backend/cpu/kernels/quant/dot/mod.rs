//! Products of bytes, four to a lane, which every instruction set spells in its own way.

#[cfg(target_arch = "aarch64")]
mod arm;
#[cfg(target_arch = "x86_64")]
mod x86;

use rten_simd::isa::GenericIsa;
use rten_simd::ops::{BitOps, IntOps, NumOps};
use rten_simd::{Isa as _, Simd as _};

use super::super::Isa;
use super::super::simd::Simd;

pub type Ints<D> = <<D as Dot>::Simd as rten_simd::Isa>::I32;
pub type Floats<D> = <<D as Dot>::Simd as rten_simd::Isa>::F32;

/// A way to multiply bytes that this CPU is known to have. All give the same, exact, sums.
pub(super) trait Dot: Copy {
    type Simd: Simd;
    /// The vectors of a panel whose quants fit in the registers together.
    const SIDE_BY_SIDE: usize;
    /// Whether it takes eight-bit quants as signed. Narrower ones are never negative.
    const SIGNED: bool;
    /// Whether [`step`](Self::step) keeps a lane as two 16-bit sums, not as one of 32 bits.
    const NARROW: bool;
    /// Whether several rows are quicker through [`flipped`](Self::flipped).
    const FLIPS: bool = false;
    /// Whether they are quicker through [`step_pair`](Self::step_pair).
    const PAIRS: bool = false;

    fn simd(self) -> Self::Simd;

    /// As [`Simd::enter`].
    #[inline(always)]
    fn enter(self, body: impl FnOnce()) {
        self.simd().enter(body);
    }

    /// Adds to each lane the products of its four `quants`, of `bits` bits, and its four `x`,
    /// none of which is -128.
    fn step(self, bits: usize, sums: Ints<Self>, quants: Ints<Self>, x: Ints<Self>) -> Ints<Self>;

    /// The narrow products of one step of eight-bit `quants`. They are too great by what it gives
    /// for an `x` of zeros.
    fn flipped(self, _quants: Ints<Self>, _x: Ints<Self>) -> Ints<Self> {
        unreachable!("only an engine that flips is asked")
    }

    /// Four steps for each of two rows.
    fn step_pair(
        self,
        _sums: [Ints<Self>; 2],
        _quants: [Ints<Self>; 4],
        _x: [[i32; 4]; 2],
    ) -> [Ints<Self>; 2] {
        unreachable!("only an engine for pairs is asked")
    }

    /// Adds up the halves of each lane.
    #[inline(always)]
    fn widen(self, sums: Ints<Self>) -> Ints<Self> {
        let ops = self.simd().i32();
        ops.add(ops.shift_right::<16>(ops.shift_left::<16>(sums)), ops.shift_right::<16>(sums))
    }

    /// For each byte of `indices`, which is below 16, that entry of `table`.
    #[inline(always)]
    fn look_up(self, table: [u8; 16], indices: Ints<Self>) -> Ints<Self> {
        let mut lanes = indices.to_array();
        for lane in 0..Self::Simd::TRAITS.lanes {
            lanes[lane] =
                i32::from_ne_bytes(lanes[lane].to_ne_bytes().map(|at| table[usize::from(at & 15)]));
        }
        self.simd().i32().load(lanes.as_ref())
    }

    /// The bits that come in at the top are unspecified.
    #[inline(always)]
    fn shift_right(self, x: Ints<Self>, count: usize) -> Ints<Self> {
        let mut lanes = x.to_array();
        for lane in 0..Self::Simd::TRAITS.lanes {
            lanes[lane] >>= count;
        }
        self.simd().i32().load(lanes.as_ref())
    }
}

#[derive(Clone, Copy)]
pub enum Engine {
    #[cfg(target_arch = "x86_64")]
    Vnni512(x86::Vnni512),
    #[cfg(target_arch = "x86_64")]
    Avx512(rten_simd::isa::Avx512Isa),
    #[cfg(target_arch = "x86_64")]
    Vnni256(x86::Vnni256),
    #[cfg(target_arch = "x86_64")]
    Avx2(rten_simd::isa::Avx2Isa),
    #[cfg(target_arch = "aarch64")]
    I8mm(arm::I8mm),
    #[cfg(target_arch = "aarch64")]
    Dotprod(arm::Dotprod),
    #[cfg(target_arch = "aarch64")]
    Neon(rten_simd::isa::ArmNeonIsa),
    Portable(GenericIsa),
}

/// Evaluates `$body` with `$dot` bound to the [`Dot`] that `$engine` stands for.
macro_rules! with_dot {
    ($engine:expr, $dot:ident => $body:expr) => {
        match $engine {
            #[cfg(target_arch = "x86_64")]
            Engine::Vnni512($dot) => $body,
            #[cfg(target_arch = "x86_64")]
            Engine::Avx512($dot) => $body,
            #[cfg(target_arch = "x86_64")]
            Engine::Vnni256($dot) => $body,
            #[cfg(target_arch = "x86_64")]
            Engine::Avx2($dot) => $body,
            #[cfg(target_arch = "aarch64")]
            Engine::I8mm($dot) => $body,
            #[cfg(target_arch = "aarch64")]
            Engine::Dotprod($dot) => $body,
            #[cfg(target_arch = "aarch64")]
            Engine::Neon($dot) => $body,
            Engine::Portable($dot) => $body,
        }
    };
}
pub(super) use with_dot;

impl Engine {
    /// The one that needs no more than `isa`.
    pub fn basic(isa: Isa) -> Self {
        match isa {
            #[cfg(target_arch = "x86_64")]
            Isa::Avx512(simd) => Self::Avx512(simd),
            #[cfg(target_arch = "x86_64")]
            Isa::Avx2(simd) => Self::Avx2(simd),
            #[cfg(target_arch = "aarch64")]
            Isa::Neon(simd) => Self::Neon(simd),
            Isa::Portable(simd) => Self::Portable(simd),
        }
    }

    /// The fastest that this CPU has for the vectors of `isa`, and for so many `rows`.
    #[cfg_attr(not(target_arch = "aarch64"), expect(unused_variables))]
    pub fn best(isa: Isa, rows: usize) -> Self {
        let extended = match isa {
            #[cfg(target_arch = "x86_64")]
            Isa::Avx512(simd) => x86::Vnni512::new(simd).map(Self::Vnni512),
            #[cfg(target_arch = "x86_64")]
            Isa::Avx2(simd) => x86::Vnni256::new(simd).map(Self::Vnni256),
            #[cfg(target_arch = "aarch64")]
            Isa::Neon(simd) => arm::Dotprod::new(simd).map(|dot| match arm::I8mm::new(dot) {
                Some(pairs) if rows >= super::tile::ROWS => Self::I8mm(pairs),
                _ => Self::Dotprod(dot),
            }),
            Isa::Portable(_) => None,
        };
        extended.unwrap_or(Self::basic(isa))
    }
}

impl Dot for GenericIsa {
    type Simd = Self;
    const SIDE_BY_SIDE: usize = 1;
    const SIGNED: bool = true;
    const NARROW: bool = true;

    #[inline(always)]
    fn simd(self) -> Self {
        self
    }

    #[inline(always)]
    fn step(self, _: usize, sums: Ints<Self>, quants: Ints<Self>, x: Ints<Self>) -> Ints<Self> {
        let (ops, quants, x) = (self.i16(), quants.reinterpret_cast(), x.reinterpret_cast());
        let high = |pairs| ops.shift_right::<8>(pairs);
        let low = |pairs| high(ops.shift_left::<8>(pairs));
        let products = ops.add(ops.mul(low(quants), low(x)), ops.mul(high(quants), high(x)));
        ops.add(sums.reinterpret_cast(), products).reinterpret_cast()
    }
}
