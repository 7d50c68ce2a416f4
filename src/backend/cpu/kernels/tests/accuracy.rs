use bytemuck::{Pod, cast_slice, cast_slice_mut};
use half::{bf16, f16};
use rten_simd::Simd as _;
use rten_simd::ops::BitOps;

use super::super::overflow::Overflow;
use super::super::simd::{Simd, with_simd};
use super::super::{Isa, cast, elementwise, math, pow};
use crate::graph::{Binary, Unary};
use crate::tensor::Element;

unsafe extern "C" {
    safe fn erf(x: f64) -> f64;
    safe fn erfc(x: f64) -> f64;
}

/// Zeros, infinities, NaN, the limits of the format, and where exponentials leave its range.
fn edges() -> impl Iterator<Item = f32> {
    let limits = [0.0, 1e-45, f32::MIN_POSITIVE, f32::MAX, f32::INFINITY, f32::NAN];
    let others = [0.5, 1.0, 2.0, 3.0, 87.0, 88.72, 88.73, 103.9, 104.0, 8388609.0, 16777216.0];
    limits.into_iter().chain(others).flat_map(|x| [x, -x])
}

fn whole_range(step: usize) -> Vec<f32> {
    (0..=u32::MAX).step_by(step).map(f32::from_bits).chain(edges()).collect()
}

fn unary(isa: Isa, op: Unary, x: &[f32]) -> Vec<f32> {
    let mut out = vec![0.0; x.len()];
    elementwise::float_unary(isa, op, [cast_slice(x)], cast_slice_mut(&mut out)).unwrap();
    out
}

/// The error in units of the last place. NaNs, infinities and the sign of a true zero must match.
fn ulps(found: f32, exact: f64) -> f64 {
    let rounded = exact as f32;
    if found.to_bits() == rounded.to_bits() || (found.is_nan() && exact.is_nan()) {
        return 0.0;
    }
    if exact == 0.0 || !rounded.is_finite() || !found.is_finite() {
        return f64::INFINITY;
    }
    (f64::from(found) - exact).abs() / f64::from(rounded.abs().next_up() - rounded.abs())
}

/// Results smaller than `floor` may be zero instead.
fn assert_within(bound: f64, floor: f64, op: Unary, exact: fn(f64) -> f64) {
    let x = whole_range(4099);
    for isa in Isa::available() {
        for (&x, y) in x.iter().zip(unary(isa, op, &x)) {
            let (exact, name) = (exact(x.into()), isa.name());
            let (error, flushed) = (ulps(y, exact), y == 0.0 && exact.abs() < floor);
            assert!(
                error <= bound || flushed,
                "{name}: {op:?}({x:e}) = {y:e}, {error} ulp from {exact:e}"
            );
        }
    }
}

#[test]
fn neg_abs_sqrt_and_relu_are_exact() {
    assert_within(0.0, 0.0, Unary::Neg, |x| -x);
    assert_within(0.0, 0.0, Unary::Abs, f64::abs);
    assert_within(0.0, 0.0, Unary::Sqrt, f64::sqrt);
    assert_within(0.0, 0.0, Unary::Relu, |x| if x < 0.0 { 0.0 } else { x });
}

#[test]
fn rsqrt_is_within_2_ulp() {
    assert_within(2.0, 0.0, Unary::Rsqrt, |x| x.sqrt().recip());
}

#[test]
fn rounding_and_sign_are_exact() {
    assert_within(0.0, 0.0, Unary::Floor, f64::floor);
    assert_within(0.0, 0.0, Unary::Ceil, f64::ceil);
    assert_within(0.0, 0.0, Unary::Round, f64::round_ties_even);
    assert_within(0.0, 0.0, Unary::Sign, |x| if x.abs() > 0.0 { x.signum() } else { 0.0 });
}

#[test]
fn sin_cos_atan_expm1_log2_and_log10_are_within_1_ulp() {
    assert_within(1.0, 0.0, Unary::Sin, f64::sin);
    assert_within(1.0, 0.0, Unary::Cos, f64::cos);
    assert_within(1.0, 0.0, Unary::Atan, f64::atan);
    assert_within(1.0, 0.0, Unary::Expm1, f64::exp_m1);
    assert_within(1.0, 0.0, Unary::Log2, f64::log2);
    assert_within(1.0, 0.0, Unary::Log10, f64::log10);
}

#[test]
fn the_logarithm_of_a_power_of_its_base_is_whole() {
    for isa in Isa::available() {
        assert_eq!(unary(isa, Unary::Log2, &[0.125, 1.0, 8.0, 1e-45]), [-3.0, 0.0, 3.0, -149.0]);
        assert_eq!(unary(isa, Unary::Log10, &[1.0, 10.0, 1e3, 1e10]), [0.0, 1.0, 3.0, 10.0]);
    }
}

#[test]
fn log1p_and_erf_are_within_3_ulp() {
    assert_within(3.0, 0.0, Unary::Log1p, f64::ln_1p);
    assert_within(3.0, 0.0, Unary::Erf, |x| erf(x));
}

#[test]
fn exp_log_and_tanh_are_within_3_ulp() {
    assert_within(3.0, 0.0, Unary::Exp, f64::exp);
    assert_within(3.0, 0.0, Unary::Log, f64::ln);
    assert_within(3.0, 0.0, Unary::Tanh, f64::tanh);
}

#[test]
fn sigmoid_silu_and_softplus_are_within_4_ulp() {
    assert_within(4.0, 3e-39, Unary::Sigmoid, |x| 1.0 / (1.0 + (-x).exp()));
    assert_within(4.0, 3e-37, Unary::Silu, |x| x / (1.0 + (-x).exp()));
    assert_within(4.0, 0.0, Unary::Softplus, |x| x.max(0.0) + (-x.abs()).exp().ln_1p());
}

#[test]
fn the_erf_form_of_gelu_is_within_8_ulp_far_into_its_tail() {
    assert_within(8.0, 1e-38, Unary::GeluErf, |x| x / 2.0 * erfc(-x / 2f64.sqrt()));
}

fn assert_gelu_is_accurate(bit_patterns: impl Iterator<Item = u32>) {
    let x: Vec<_> = bit_patterns.map(f32::from_bits).filter(|x| x.is_finite()).collect();
    let exact = |x: f64| {
        let inner = (2.0 / std::f64::consts::PI).sqrt() * (x + 0.044715 * x * x * x);
        x / 2.0 * (1.0 + inner.tanh())
    };
    let expected: Vec<_> = x.iter().map(|&x| exact(x.into())).collect();
    for isa in Isa::available() {
        for ((x, y), exact) in x.iter().zip(unary(isa, Unary::Gelu, &x)).zip(&expected) {
            let error = (f64::from(y) - exact).abs() / exact.abs().max(1.0);
            assert!(error <= 2e-6, "{}: gelu({x}) = {y}, not {exact}", isa.name());
        }
    }
}

#[test]
fn gelu_is_within_2e_6_across_the_whole_range() {
    assert_gelu_is_accurate((0..=u32::MAX).step_by(4099));
}

#[test]
#[ignore = "takes minutes; run by make test-full"]
fn gelu_is_within_2e_6_for_every_float() {
    (0..1 << 12).for_each(|high| assert_gelu_is_accurate((0..1 << 20).map(|low| high << 20 | low)));
}

#[test]
fn gelu_carries_nan_and_infinity_as_the_formula_does() {
    for isa in Isa::available() {
        let y = unary(isa, Unary::Gelu, &[f32::NAN, f32::INFINITY, f32::NEG_INFINITY, 0.0]);
        assert!(y[0].is_nan() && y[1] == f32::INFINITY && y[2].is_nan() && y[3] == 0.0);
    }
}

#[test]
fn the_exp_of_softmax_is_within_2_ulp_and_then_exactly_zero() {
    fn exp<S: Simd>(simd: S, x: f32) -> f32 {
        math::exp(simd, [simd.f32().splat(x)])[0].to_array()[0]
    }
    for isa in Isa::available() {
        for x in whole_range(16411).into_iter().filter(|&x| x <= 88.0 || x.is_nan()) {
            let exact = if x < -87.0 { 0.0 } else { f64::from(x).exp() };
            let y = with_simd!(isa, simd => exp(simd, x));
            assert!(ulps(y, exact) <= 2.0, "{}: exp({x:e}) = {y:e}", isa.name());
        }
    }
}

#[test]
fn pow_is_within_an_ulp_and_its_short_cuts_within_two() {
    let near_one =
        (-300..300).map(|i| 1.0 + i as f32 * 1e-3).chain([1f32.next_up(), 1f32.next_down()]);
    let x: Vec<_> = whole_range(1_000_003).into_iter().chain(near_one).collect();
    let mut out = vec![0f32; x.len()];
    for y in edges().chain([1e-3, -0.37, 1.5, 4.0, -7.0, 251.0, -255.5, 7e8]) {
        let exponents = vec![y; x.len()];
        for isa in Isa::available() {
            for (bound, pow) in
                [(1.0, pow::each as fn(_, [&[u8]; 2], &mut [u8]) -> _), (2.0, pow::uniform)]
            {
                pow(isa, [cast_slice(&x), cast_slice(&exponents)], cast_slice_mut(&mut out))
                    .unwrap();
                for (&x, &found) in x.iter().zip(&out) {
                    // C leaves the power of a signalling NaN open; adding to it makes it quiet.
                    let exact = (f64::from(x) + std::hint::black_box(-0.0)).powf(y.into());
                    assert!(ulps(found, exact) <= bound, "{}: {x:e}^{y:e} = {found:e}", isa.name());
                }
            }
        }
    }
}

#[test]
fn integer_arithmetic_fails_exactly_when_it_overflows() {
    let values = [i32::MIN, i32::MIN + 1, -65536, -46341, -1, 0, 1, 32768, 46340, 46341, i32::MAX];
    for (a, b) in values.into_iter().flat_map(|a| values.map(|b| (a, b))) {
        let cases = [
            (Binary::Add, a.checked_add(b)),
            (Binary::Sub, a.checked_sub(b)),
            (Binary::Mul, a.checked_mul(b)),
        ];
        for ((op, expected), isa) in
            cases.into_iter().flat_map(|case| Isa::available().map(move |isa| (case, isa)))
        {
            let (left, right, mut out) = ([a; 70], [b; 70], [0; 70]);
            let operands = [cast_slice(&left), cast_slice(&right)];
            let outcome = elementwise::integer_binary(isa, op, operands, cast_slice_mut(&mut out));
            assert_eq!(
                outcome.ok().map(|()| out),
                expected.map(|value| [value; 70]),
                "{op:?} {a} {b}"
            );
        }
    }
}

fn converted<A: Element + Pod, B: Element + Pod>(isa: Isa, x: &[A]) -> Result<Vec<B>, Overflow> {
    let mut out = vec![B::zeroed(); x.len()];
    cast::convert(isa, [A::DTYPE, B::DTYPE], cast_slice(x), cast_slice_mut(&mut out)).map(|()| out)
}

/// Widens every value, and narrows the floats at, just below and just above every possible tie.
fn assert_converts<T: Element + Pod + Into<f32>>(narrow: fn(f32) -> T) {
    let wide = <T as Into<f32>>::into;
    let halves: Vec<T> = (0..=u16::MAX).map(bytemuck::cast).collect();
    let ties = (0..=u32::MAX).step_by(1 << 12).map(f32::from_bits);
    let floats = ties.flat_map(|x| [x.next_down(), x, x.next_up()]).chain(whole_range(65521));
    let (beyond, floats): (Vec<_>, Vec<_>) =
        floats.partition(|&x| x.is_finite() && wide(narrow(x)).is_infinite());
    for isa in Isa::available() {
        for (&x, y) in halves.iter().zip(converted::<T, f32>(isa, &halves).unwrap()) {
            assert_eq!(ulps(y, wide(x).into()), 0.0, "{}: {y:e}", isa.name());
        }
        for (&x, y) in floats.iter().zip(converted::<f32, T>(isa, &floats).unwrap()) {
            assert_eq!(ulps(y.into(), wide(narrow(x)).into()), 0.0, "{}: {x:e}", isa.name());
        }
        for &x in &beyond {
            assert!(converted::<f32, T>(isa, &[x]).is_err(), "{}: {x:e}", isa.name());
        }
    }
}

#[test]
fn halves_widen_exactly_and_narrow_to_the_nearest_even() {
    assert_converts(f16::from_f32);
    assert_converts(bf16::from_f32);
}

#[test]
fn floats_become_integers_towards_zero_or_not_at_all() {
    for isa in Isa::available() {
        let fitting = converted(isa, &[-2147483648f32, -1.9, 0.9, 2147483520.0]);
        assert_eq!(fitting, Ok(vec![i32::MIN, -1, 0, 2147483520]));
        for x in [f32::NAN, 2147483648.0, -2147483904.0, f32::INFINITY] {
            assert_eq!(converted::<f32, i32>(isa, &[0.0, x]), Err(Overflow));
        }
    }
}
