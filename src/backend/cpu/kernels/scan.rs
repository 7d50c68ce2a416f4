//! Running sums and products along one axis of a dense tensor, carried in float64.

use bytemuck::{Pod, cast_slice, cast_slice_mut};

use super::Cpu;
use super::elementwise::{self, CHUNK};
use super::overflow::{Outcome, Overflow, Verdict};

/// The lines that go side by side.
const LINES: usize = 64;

pub struct Scan {
    pub cpu: Cpu,
    pub values: usize,
    /// The length of the axis, and the distance between its positions.
    pub len: usize,
    pub inner: usize,
    pub product: bool,
    pub reverse: bool,
    /// Whether the values are int32, and not float32.
    pub integer: bool,
}

impl Scan {
    pub fn width(&self) -> usize {
        elementwise::width(self.cpu, self.values)
    }

    pub fn run(&self, x: &[u8], out: &mut [u8]) -> Outcome {
        match self.integer {
            _ if out.is_empty() => Ok(()),
            true => self.run_as(x, out, |all| (all as i32, f64::from(all as i32) != all)),
            false => self.run_as(x, out, |all| (all as f32, false)),
        }
    }

    /// `narrow` gives a result, and whether it overflowed.
    fn run_as<T: Pod + Send + Sync + Into<f64>>(
        &self,
        x: &[u8],
        out: &mut [u8],
        narrow: impl Fn(f64) -> (T, bool) + Sync,
    ) -> Outcome {
        let (x, slab, verdict) = (cast_slice::<_, T>(x), self.len * self.inner, Verdict::default());
        let merge = |a: f64, b: T| if self.product { a * b.into() } else { a + b.into() };
        let chunk = CHUNK.next_multiple_of(slab);
        self.cpu.for_each_part(self.width(), cast_slice_mut(out), chunk, |offset, out| {
            let mut overflowed = false;
            let mut take = |total: &mut f64, x: T, out: &mut T| {
                *total = merge(*total, x);
                let (value, overflow) = narrow(*total);
                (*out, overflowed) = (value, overflowed | overflow);
            };
            let positions =
                || (0..self.len).map(|at| if self.reverse { self.len - 1 - at } else { at });
            for (out, x) in out.chunks_mut(slab).zip(x[offset..].chunks(slab)) {
                // A lone line keeps its total in a register.
                if self.inner == 1 {
                    let mut total = self.product.into();
                    positions().for_each(|at| take(&mut total, x[at], &mut out[at]));
                    continue;
                }
                for first in (0..self.inner).step_by(LINES) {
                    let totals = &mut [self.product.into(); LINES][..LINES.min(self.inner - first)];
                    for at in positions().map(|position| position * self.inner + first) {
                        let lines = totals.iter_mut().zip(&x[at..]).zip(&mut out[at..]);
                        lines.for_each(|((total, &x), out)| take(total, x, out));
                    }
                }
            }
            verdict.note(if overflowed { Err(Overflow) } else { Ok(()) });
        });
        verdict.result()
    }
}
