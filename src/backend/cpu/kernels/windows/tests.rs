use bytemuck::cast_slice;
use proptest::prelude::*;

use super::super::Disjoint;
use super::super::gemm::{Action, Gemm, Matrix, Operands, Packed, Product, Weights};
use super::*;
use crate::graph::Pooling;
use crate::tensor::{DType, Random};

fn random(len: usize) -> Vec<f32> {
    let mut random = Random::new(len as u64);
    (0..len).map(|_| random.uniform() - 0.75).collect()
}

/// For each position, the position of each tap in the image, or `None` on the padding.
fn positions(slide: Slide) -> Vec<Vec<Option<usize>>> {
    let padding = vec![None; slide.padding];
    let padded = [&padding[..], &Vec::from_iter((0..slide.image).map(Some)), &padding].concat();
    let windows = padded.windows((slide.kernel - 1) * slide.dilation + 1).step_by(slide.stride);
    windows.map(|window| window.iter().copied().step_by(slide.dilation).collect()).collect()
}

/// For each position of one plane, the values in its window.
fn contents([down, across]: [Slide; 2], plane: &[f32]) -> Vec<Vec<Option<f32>>> {
    let (lines, places, mut all) = (positions(down), positions(across), Vec::new());
    for (rows, columns) in lines.iter().flat_map(|rows| places.iter().map(move |c| (rows, c))) {
        let taps = rows.iter().flat_map(|&row| columns.iter().map(move |&column| row.zip(column)));
        all.push(taps.map(|at| at.map(|(y, x)| plane[y * across.image + x])).collect());
    }
    all
}

fn multiply(cpu: Cpu, x: Matrix, weights: Weights, right: &[f32], n: usize) -> Vec<f32> {
    let (gemm, left) = (Gemm::new(cpu, Product::new(x, weights, [])), random(x.rows * x.columns));
    let [mut out, mut scratch] =
        [x.rows * n, gemm.scratch_len(false)].map(|len| vec![f32::NAN; len]);
    let epilogue = &[Action::Store(Disjoint::new(&mut out))];
    let (x, weights) = (cast_slice(&left), cast_slice(right));
    gemm.run(Operands { x, weights, packed: Packed::No, epilogue }, &mut scratch);
    out
}

/// Built whole, or block by block inside a product, the matrix is that of the definition.
fn check_matrix(slides: [Slide; 2], channels: usize, filters: usize) {
    let (windows, mut expected) = (Windows::new(slides), Vec::new());
    let (image, taps) = (random(channels * windows.plane()), slides[0].kernel * slides[1].kernel);
    for channel in 0..channels {
        let places = contents(slides, &image[channel * windows.plane()..]);
        for tap in 0..taps {
            expected.extend(places.iter().map(|window| window[tap].unwrap_or(0.0)));
        }
    }
    let (k, n) = (channels * taps, windows.positions());
    let [x, whole] = [(filters, k), (k, n)].map(|(m, n)| Matrix::dense(DType::F32, m, n));
    for cpu in Cpu::variants() {
        let (mut out, case) = (vec![f32::NAN; k * n], (cpu.isa.name(), slides));
        windows.im2col(cpu, &image, &mut out);
        assert!(out == expected, "{case:?}");
        let implicit = multiply(cpu, x, Weights::Windows(windows), &image, n);
        let explicit = multiply(cpu, x, Weights::Matrix(whole), &expected, n);
        assert_eq!(implicit, explicit, "{case:?}");
    }
}

fn pool(cpu: Cpu, op: Pooling, slides: [Slide; 2], image: &[f32]) -> Vec<f32> {
    let windows = Windows::new(slides);
    let mut out = vec![f32::INFINITY; image.len() / windows.plane() * windows.positions()];
    let pooler = Pooler::new(cpu, op, windows, out.len());
    pooler.run(image, &mut out, &mut vec![f32::NAN; pooler.scratch_len()]);
    out
}

fn check_pooling(slides: [Slide; 2], planes: usize) {
    let plane = slides[0].image * slides[1].image;
    let mut image = random(planes * plane);
    image.iter_mut().skip(40).step_by(331).for_each(|value| *value = f32::NAN);
    let windows = Vec::from_iter(image.chunks(plane).flat_map(|plane| contents(slides, plane)));
    for cpu in Cpu::variants() {
        let [max, mean] = [Pooling::Max, Pooling::Average].map(|op| pool(cpu, op, slides, &image));
        assert_eq!(max.len(), windows.len());
        for ((window, max), mean) in windows.iter().zip(max).zip(mean) {
            let values = || window.iter().flatten().copied();
            let exact = values().map(f64::from).sum::<f64>() / window.len() as f64;
            let right = match exact.is_nan() {
                true => max.is_nan() && mean.is_nan(),
                false => {
                    Some(max) == values().reduce(f32::max) && (mean as f64 - exact).abs() < 1e-6
                }
            };
            assert!(right, "{}, {slides:?}: {max} and {mean} for {window:?}", cpu.isa.name());
        }
    }
}

fn slide(image: usize, kernel: usize, stride: usize, padding: usize) -> Slide {
    Slide { image, kernel, stride, padding, dilation: 1 }
}

fn slides(longest: usize) -> impl Strategy<Value = Slide> {
    let stride = prop::sample::select(&[1, 1, 1, 2, 2, 3, 17]);
    (0..longest, 1..6usize, stride, 0..4usize, 1..3usize)
        .prop_map(|(image, kernel, stride, padding, dilation)| Slide {
            dilation,
            ..slide(image, kernel, stride, padding)
        })
        .prop_filter("it must fit", |s| (s.kernel - 1) * s.dilation < s.image + 2 * s.padding)
}

#[test]
fn windows_that_keep_the_size_of_the_image_are_right_at_every_seam() {
    for width in [1, 2, 7, 31, 32, 33, 70] {
        for (kernel, filters) in [(3, 1), (3, 7), (5, 2)] {
            check_matrix([9, width].map(|image| slide(image, kernel, 1, kernel / 2)), 2, filters);
        }
    }
}

#[test]
fn windows_are_right_across_blocks_of_channels_and_threads() {
    check_matrix([slide(12, 3, 1, 1), slide(13, 3, 1, 1)], 120, 50);
    check_matrix([slide(21, 3, 2, 1), slide(45, 3, 2, 0)], 115, 3);
    check_matrix([slide(1, 1, 1, 0), slide(1200, 1100, 3, 9)], 2, 5);
}

#[test]
fn large_images_and_windows_are_pooled_right() {
    check_pooling([slide(61, 3, 2, 1), slide(83, 3, 2, 1)], 11);
    check_pooling([slide(7, 7, 7, 0), slide(7, 7, 7, 0)], 1100);
}

#[test]
fn pooling_spends_no_time_on_padding() {
    let vast = slide(2, 1 << 31, 2, 1 << 30);
    for cpu in Cpu::variants() {
        assert_eq!(pool(cpu, Pooling::Max, [vast; 2], &[-4.0, -2.0, -1.0, -3.0]), [-1.0; 4]);
    }
}

proptest! {
    #[test]
    fn any_windows_make_the_right_matrix(
        (down, across, channels, filters) in (slides(12), slides(60), 0..4usize, 1..9usize),
    ) {
        check_matrix([down, across], channels, filters);
    }

    #[test]
    fn any_windows_are_pooled_right((down, across, planes) in (slides(12), slides(80), 0..3usize)) {
        let allowed = |s: Slide| slide(s.image.max(s.kernel), s.kernel, s.stride, s.padding.min(s.kernel / 2));
        check_pooling([down, across].map(allowed), planes);
    }
}
