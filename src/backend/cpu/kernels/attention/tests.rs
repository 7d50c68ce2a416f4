//! Many blocks, strips and spans, against the definition in float64.

use half::bf16;

use super::super::walk::Axis;
use super::*;

const GROUPS: usize = 2;
const HIDDEN: f32 = f32::NEG_INFINITY;

/// What is added for a query and a key.
type Mask = fn(usize, usize) -> f32;

/// Two groups, which use `keys` and `keys / 3` of a cache that has room for more.
#[derive(Debug, Clone, Copy)]
struct Case {
    heads: usize,
    queries: usize,
    keys: usize,
    size: usize,
    causal: bool,
    mask: Option<Mask>,
    cache: Cache,
}

#[derive(Debug, Clone, Copy)]
enum Cache {
    Dense,
    Narrow,
    Transposed,
    FarApart,
}

fn cases() -> impl Iterator<Item = Case> {
    let window = |query, key| if (query + 70..query + 200).contains(&key) { 0.0 } else { HIDDEN };
    let holes = |query, key| if (query + key) % 5 == 0 { HIDDEN } else { (key % 7) as f32 };
    let shapes = [
        (1, 1, 1100, 64),
        (4, 1, 2600, 64),
        (2, 2, 800, 21),
        (3, 5, 140, 32),
        (1, 270, 270, 8),
        (3, 37, 30, 40),
    ];
    let settings: [(_, Option<Mask>, _); 4] = [
        (true, None, Cache::Dense),
        (false, Some(window), Cache::Narrow),
        (true, Some(holes), Cache::Transposed),
        (false, None, Cache::FarApart),
    ];
    shapes.into_iter().flat_map(move |(heads, queries, keys, size)| {
        settings.map(|(causal, mask, cache)| Case {
            heads,
            queries,
            keys,
            size,
            causal,
            mask,
            cache,
        })
    })
}

/// Between -2 and 2, and exact in bfloat16.
fn noise(index: usize, seed: u32) -> f32 {
    let mixed = (index as u32 ^ seed).wrapping_mul(0x9e37_79b9);
    ((mixed ^ mixed >> 15).wrapping_mul(0x85eb_ca6b) >> 24) as f32 / 64.0 - 2.0
}

impl Case {
    fn lengths(&self) -> [usize; GROUPS] {
        [self.keys, self.keys / 3]
    }

    /// For the result's `row`.
    fn added(&self, row: usize, key: usize) -> f32 {
        let (length, query) =
            (self.lengths()[row / (self.heads * self.queries)], row % self.queries);
        if key >= length || self.causal && key + self.queries > query + length {
            return HIDDEN;
        }
        self.mask.map_or(0.0, |mask| mask(query, key))
    }

    /// Value `i` of a key (seed 1) or of a value (seed 2).
    fn cached(&self, seed: u32, group: usize, key: usize, i: usize) -> f32 {
        noise((group * self.keys + key) * self.size + i, seed << 28)
    }

    fn expected(&self, row: usize) -> Vec<f64> {
        let (group, size) = (row / (self.heads * self.queries), self.size);
        let (mut values, mut sum) = (vec![0.0; size], f64::MIN_POSITIVE);
        for key in 0..self.keys {
            let term = |i| f64::from(noise(row * size + i, 0) * self.cached(1, group, key, i));
            let dot: f64 = (0..size).map(term).sum();
            let weight = (dot * 0.25 + f64::from(self.added(row, key))).exp();
            sum += weight;
            for (i, value) in values.iter_mut().enumerate() {
                *value += weight * f64::from(self.cached(2, group, key, i));
            }
        }
        values.into_iter().map(|value| value / sum).collect()
    }

    /// With NaN in the scratch, in the unused cache, and in the `spoilt` key and its value.
    fn run(&self, cpu: Cpu, spoilt: Option<usize>) -> Vec<f32> {
        let Self { heads, queries, size, causal, .. } = *self;
        let keys = self.keys + 9;
        let (strides, span) = match self.cache {
            Cache::Dense | Cache::Narrow => ([size, 1], keys * size),
            Cache::Transposed => ([1, keys], keys * size),
            Cache::FarApart => ([256, 1 + usize::from(heads == 3)], keys * 256),
        };
        let [k, v] = [1, 2].map(|seed| {
            let mut cache = vec![f32::NAN; GROUPS * span];
            for (group, length) in self.lengths().into_iter().enumerate() {
                for key in (0..length).filter(|&key| Some(key) != spoilt) {
                    let at = |i| group * span + key * strides[0] + i * strides[1];
                    (0..size).for_each(|i| cache[at(i)] = self.cached(seed, group, key, i));
                }
            }
            cache
        });
        let narrow =
            [&k, &v].map(|all| all.iter().copied().map(bf16::from_f32).collect::<Vec<_>>());
        let [k, v] = match self.cache {
            Cache::Narrow => narrow.each_ref().map(|all| Floats::BF16(all)),
            _ => [Floats::F32(&k), Floats::F32(&v)],
        };
        let q: Vec<_> = (0..GROUPS * heads * queries * size).map(|i| noise(i, 0)).collect();
        let mask: Option<Vec<_>> =
            self.mask.map(|mask| (0..queries * keys).map(|i| mask(i / keys, i % keys)).collect());
        let lengths = self.lengths().map(|length| length as i32);

        let kernel = FusedAttention {
            cpu,
            groups: Walk::new(&[Axis {
                len: GROUPS,
                strides: [heads * queries * size, span, span, 0, 1],
            }]),
            heads,
            queries,
            keys,
            key_size: size,
            value_size: size,
            q_strides: [queries * size, size],
            mask_strides: [0, keys],
            k_strides: strides,
            v_strides: strides,
            scale: 0.25,
            causal,
            window: None,
            sequences: None,
            paged_groups: None,
        };
        let operands =
            Operands { q: &q, k, v, mask: mask.as_deref(), pages: None, lengths: Some(&lengths) };
        let mut out = vec![f32::NAN; q.len()];
        kernel.run(&operands, &mut out, &mut vec![f32::NAN; kernel.scratch_len()]);
        out
    }
}

#[test]
fn long_caches_of_any_layout_give_the_definition_in_the_same_bits_on_any_threads() {
    for case in cases() {
        let rows = 0..GROUPS * case.heads * case.queries;
        let expected: Vec<_> = rows.flat_map(|row| case.expected(row)).collect();
        let mut alone = Vec::new();
        for cpu in Cpu::variants() {
            let (out, name) = (case.run(cpu, None), cpu.isa.name());
            for (&out, expected) in out.iter().zip(&expected) {
                let error = (f64::from(out) - expected).abs();
                assert!(error < 5e-6, "{name}, {case:?}: {out}, not {expected}");
            }
            match cpu.pool.threads() {
                1 => alone = out,
                _ => assert!(out == alone, "{name}, {case:?}"),
            }
        }
    }
}

#[test]
fn a_key_of_nan_spoils_the_rows_that_see_it_and_changes_no_bit_of_the_others() {
    for case in cases() {
        for cpu in Cpu::variants().filter(|cpu| cpu.pool.threads() == 1) {
            let clean = case.run(cpu, None);
            for key in [case.keys / 2, case.keys - 1] {
                let spoilt = case.run(cpu, Some(key));
                for (at, (spoilt, clean)) in spoilt.iter().zip(&clean).enumerate() {
                    let hidden = case.added(at / case.size, key) == HIDDEN;
                    let right = if hidden { spoilt == clean } else { spoilt.is_nan() };
                    assert!(right, "{}, {case:?}: key {key} gives {spoilt}", cpu.isa.name());
                }
            }
        }
    }
}
