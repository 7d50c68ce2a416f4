//! YaRN, ALiBi, soft caps and argsort, against their definitions.

mod common;

use common::*;
use tannin::{ErrorKind, Result, Session, SoftmaxOptions, Tensor, Yarn};

fn computed(s: &mut Session, x: Tensor) -> Result<Vec<f32>> {
    let copy = s.cast(x, tannin::DType::F32)?;
    s.realize(copy)?;
    s.compute()?;
    Ok(read(s, copy))
}

fn assert_near(found: &[f32], expected: &[f64]) {
    assert_eq!(found.len(), expected.len());
    for (&found, expected) in found.iter().zip(expected) {
        assert!((f64::from(found) - expected).abs() < 1e-5, "{found} is not {expected}");
    }
}

#[test]
fn alibi_slopes_are_those_of_the_paper() {
    on_each_backend(|s| {
        let slopes = s.alibi_slopes(12, 8.0)?;
        assert_eq!(*s.shape(slopes)?, [12, 1, 1]);
        let powers = [1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0, 8.0, 0.5, 1.5, 2.5, 3.5];
        assert_near(&computed(s, slopes)?, &powers.map(|power| 0.5f64.powf(power)));
        Ok(())
    });
}

#[test]
fn yarn_keeps_fast_pairs_and_interpolates_slow_ones() {
    on_each_backend(|s| {
        // Pair i has a wavelength of 2 pi 10^(i / 2). Within 4096 tokens, pair 2.6 revolves 32 times
        // and pair 5.6 once, so the ramp runs from pair 2 to pair 6.
        let yarn = Yarn::new(4.0, 4096);
        let factors = s.yarn_factors(yarn, 16, 10_000.0)?;
        let shares = [1.0, 1.0, 1.0, 0.8125, 0.625, 0.4375, 0.25, 0.25];
        assert_near(&computed(s, factors)?, &shares.map(|share| 1.0 / share));
        assert!((yarn.attention_factor() - 1.138_629_4).abs() < 1e-7);

        s.reset();
        assert_eq!(s.yarn_factors(yarn, 16, 10_000.0)?, factors, "a rebuilt graph adds no weight");
        Ok(())
    });
}

#[test]
fn capped_attention_shares_keys_within_a_group_and_follows_a_resize() {
    on_each_backend(|s| {
        let q = input(s, &[4, 1, 1], &[1.0, 2.0, 3.0, 4.0]);
        let k = input(s, &[2, 2, 1], &[1.0, -1.0, 0.5, 2.0]);
        let v = input(s, &[2, 2, 1], &[1.0, 0.0, 0.0, 10.0]);
        let out = s.capped_attention([q, k, v], 2.0, SoftmaxOptions::default().scale(0.5))?;
        let by_hand = |q: f64, head: usize| {
            let (keys, values) = [([1.0, -1.0], [1.0, 0.0]), ([0.5, 2.0], [0.0, 10.0])][head / 2];
            let [a, b] = keys.map(|key: f64| (2.0 * (0.5 * q * key / 2.0).tanh()).exp());
            (a * values[0] + b * values[1]) / (a + b)
        };
        assert_near(&computed(s, out)?, &[0, 1, 2, 3].map(|head| by_hand(head as f64 + 1.0, head)));

        s.resize(q, &[4, 2, 1])?;
        s.upload(q, &[0.0f32, 1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0])?;
        let expected: Vec<_> = (0..8).map(|row| by_hand(row as f64, row / 2)).collect();
        assert_near(&computed(s, out)?, &expected);

        let odd = input(s, &[3, 1, 1], &[0.0; 3]);
        let refused = s.capped_attention([odd, k, v], 2.0, SoftmaxOptions::default());
        assert_refused(refused, ErrorKind::Shape, &["2 heads of keys cannot serve 3"]);
        assert_refused(s.soft_cap(q, 0.0), ErrorKind::Argument, &["other than 0"]);
        Ok(())
    });
}

#[test]
fn argsort_is_stable_puts_nan_at_the_top_and_follows_a_resize() {
    on_each_backend(|s| {
        let x = input(s, &[5], &[2.0, f32::NAN, -1.0, f32::INFINITY, 2.0]);
        let [up, down] = [s.argsort(x, 0, false)?, s.argsort(x, -1, true)?];
        assert_eq!(computed(s, up)?, [2.0, 0.0, 4.0, 3.0, 1.0]);
        assert_eq!(computed(s, down)?, [1.0, 3.0, 0.0, 4.0, 2.0]);
        s.resize(x, &[6])?;
        s.upload(x, &[5.0f32, 4.0, 3.0, 2.0, 1.0, 0.0])?;
        assert_eq!(computed(s, up)?, [5.0, 4.0, 3.0, 2.0, 1.0, 0.0]);
        Ok(())
    });
}
