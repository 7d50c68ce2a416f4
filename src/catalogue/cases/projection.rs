//! A product by quantized weights with the ops that a back end may join to it, and with others that
//! only look like them.

use super::quant::held;
use super::*;
use crate::DType::{Q4_K, Q8_0};
use crate::catalogue::operand::blocks;
use crate::{Pairing, Random, RopeOptions};

/// A decoder's product, and the ways in which it departs from the usual one.
#[derive(Debug, Clone, Copy)]
struct Layer {
    rows: [usize; 2],
    size: usize,
    weights: DType,
    /// Whether the rows are normalised, and if so whether they are centred.
    norm: Option<bool>,
    gated: bool,
    biased: bool,
    head_norm: bool,
    /// Whether the rope turns only three pairs, of neighbours.
    is_partial: bool,
    has_factors: bool,
    cache: DType,
    oddity: Oddity,
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Oddity {
    None,
    /// One more value is wanted.
    KeepsNorm,
    KeepsGate,
    KeepsProduct,
    KeepsKeys,
    /// The heads start one column late, or leave out every other.
    Shifted,
    Stepped,
    /// The same positions serve every sequence, or each head has its own.
    SharedPositions,
    HeadPositions,
}

pub fn cases(c: &mut Cases) {
    use Oddity::*;
    let oddities = [
        None,
        None,
        KeepsNorm,
        KeepsGate,
        KeepsProduct,
        KeepsKeys,
        Shifted,
        Stepped,
        SharedPositions,
        HeadPositions,
    ];
    let random = &mut Random::new(1);
    for oddity in oddities.repeat(6) {
        let layer = Layer {
            rows: pick(random, &[[1, 1], [1, 1], [3, 1], [2, 3], [1, 67]]),
            size: pick(random, &[32, 64, 18, 8]),
            weights: pick(random, &[Q8_0, Q4_K]),
            norm: pick(random, &[Option::None, Some(false), Some(false), Some(true)]),
            gated: oddity == KeepsGate || pick(random, &[false, false, true]),
            biased: pick(random, &[false, true]),
            head_norm: pick(random, &[false, true]),
            is_partial: pick(random, &[false, false, true]),
            has_factors: pick(random, &[false, true]),
            cache: pick(random, &[F32, F16, F16, BF16]),
            oddity,
        };
        // An angle's last bit may round a key the other way.
        let tolerance = Nmse(if layer.cache == F32 { 1e-9 } else { 1e-6 });
        c.close(layer.operands(), move |s, x| layer.build(s, x)).within(tolerance).note(layer);
        if oddity == None {
            let layer = Layer { cache: F16, biased: true, gated: false, ..layer };
            let mut operands = layer.operands();
            operands[4] = operands[4].clone().with(6 * layer.size, 1e6);
            c.close(operands, move |s, x| layer.build(s, x)).fails(ErrorKind::DType, "float16");
        }
    }
    // Only one of the two matrices is a whole weight, and so packed.
    for halved in [0, 1] {
        let [x, half, whole] =
            [held(&[1, 4096]), blocks(&[80, 4096], Q8_0), blocks(&[40, 4096], Q8_0)];
        c.close([x, half, whole], move |s, [x, half, whole]| {
            let mut matrices = [s.slice(half, 0, 40..)?, whole];
            matrices.rotate_left(halved);
            let gate = s.linear(x, matrices[0]).and_then(|y| s.silu(y))?;
            s.linear(x, matrices[1]).and_then(|y| s.mul(gate, y))
        })
        .within(Nmse(1e-9));
    }
}

fn pick<T: Copy>(random: &mut Random, all: &[T]) -> T {
    all[(random.uniform() * all.len() as f32) as usize]
}

impl Layer {
    fn operands(&self) -> [Operand; 8] {
        let (&Self { rows: [sequences, tokens], size, .. }, n) = (self, 8 * self.size);
        let k = self.weights.block_len().max(64);
        let shape = [sequences, tokens, k];
        // A norm makes 1 and -1 of these, so that eight bits hold its result as they hold its gains.
        let signs = cycle(&shape, &[4, -4])
            .map(move |at, x| if (at / 2 + at / k).is_multiple_of(3) { -x } else { x });
        let positions: &[usize] = match self.oddity {
            Oddity::SharedPositions => &[tokens, 1],
            Oddity::HeadPositions => &[sequences, tokens, 2],
            _ => &[sequences, tokens, 1],
        };
        let pairs = if self.is_partial { 3 } else { size / 2 };
        [
            if self.norm.is_some() { signs } else { held(&shape) },
            held(&[k]),
            blocks(&[n, k], self.weights),
            blocks(&[n, k], self.weights),
            floats(&[n]),
            floats(&[size]),
            ints(positions, 0..9000),
            between(&[pairs], 1.0..4.0),
        ]
    }

    /// A row has two heads each of queries, keys and values, with one that is unused at each end.
    fn build(&self, s: &mut Session, operands: [Tensor; 8]) -> Result<Vec<Tensor>> {
        let [x, gain, weights, gate, bias, head_gain, positions, factors] = operands;
        let x = match self.norm {
            Some(true) => s.layer_norm(x, gain, None, 0.0)?,
            Some(false) => s.rms_norm(x, gain, 0.0)?,
            None => x,
        };
        let linear = |s: &mut Session, weights| {
            s.linear(x, weights).and_then(|y| if self.biased { s.add(y, bias) } else { Ok(y) })
        };
        let gate = linear(s, gate).and_then(|y| s.silu(y))?;
        let y = linear(s, weights).and_then(|y| if self.gated { s.mul(gate, y) } else { Ok(y) })?;

        let size = self.size as isize;
        let heads = |s: &mut Session, first: isize| {
            let (shift, step) = match self.oddity {
                Oddity::Shifted => (1, 1),
                Oddity::Stepped => (0, 2),
                _ => (0, 1),
            };
            let row = s.slice(y, -1, first * size - shift..(first + 3) * size - shift)?;
            let row = s.unflatten(row, -1, &[3, size])?;
            s.slice_by(row, -2, ..1 + step as isize, step)
        };
        let rope = RopeOptions::default().factors(self.has_factors.then_some(factors));
        let rope = if self.is_partial { rope.dims(6).pairing(Pairing::Adjacent) } else { rope };
        let [q, k] = [1, 3].map(|first| {
            let x = heads(s, first)?;
            let x = if self.head_norm { s.rms_norm(x, head_gain, 1e-5)? } else { x };
            s.rope(x, positions, rope)
        });
        let (k, v) = (k?, heads(s, 5)?);
        // Side by side, the two casts would be a chain of their own.
        let mut roots = vec![s.cast(v, self.cache)?, q?, s.cast(k, self.cache)?];
        roots.extend(match self.oddity {
            Oddity::KeepsNorm => Some(x),
            Oddity::KeepsGate => Some(gate),
            Oddity::KeepsProduct => Some(y),
            Oddity::KeepsKeys => Some(k),
            _ => None,
        });
        Ok(roots)
    }
}
