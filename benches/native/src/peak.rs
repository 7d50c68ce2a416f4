//! One core's arithmetic peak: independent multiply-adds on registers, with no loads.

use std::hint::black_box;

use rten_simd::ops::{BitOps, NumOps};
use rten_simd::{Isa, SimdOp};

/// Enough to hide the latency on any current core, and few enough for sixteen registers.
const CHAINS: usize = 12;

struct MultiplyAdds(usize);

impl SimdOp for MultiplyAdds {
    type Output = usize;

    #[inline(always)]
    fn eval<I: Isa>(self, isa: I) -> usize {
        let ops = isa.f32();
        let factor = black_box(ops.splat(1e-3));
        let mut sums = black_box([ops.zero(); CHAINS]);
        for _ in 0..self.0 {
            for sum in &mut sums {
                *sum = ops.mul_add(factor, factor, *sum);
            }
        }
        black_box(sums);
        2 * self.0 * CHAINS * ops.len()
    }
}

/// Runs `rounds` of multiply-adds on the widest vectors, and returns the operations done.
#[unsafe(no_mangle)]
pub extern "C" fn multiply_adds(rounds: usize) -> usize {
    MultiplyAdds(rounds).dispatch()
}
