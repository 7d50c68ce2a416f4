//! The elementwise, reducing and copying kernels against float64 and plain loops.

mod accuracy;
mod moves;
mod reductions;

use super::walk::Axis;

/// Where each position of a row-major walk over `axes` lies in each tensor.
fn offsets<const N: usize>(axes: &[Axis<N>]) -> Vec<[usize; N]> {
    axes.iter().fold(vec![[0; N]], |starts, &Axis { len, strides }| {
        let along = |at: [usize; N]| {
            (0..len).map(move |step| std::array::from_fn(|i| at[i] + step * strides[i]))
        };
        starts.into_iter().flat_map(along).collect()
    })
}

/// Whole numbers below `bound`, in no order and with repeats.
fn scrambled(len: usize, bound: u64) -> impl Iterator<Item = u32> {
    (1..=len as u64)
        .map(move |i| ((i * i).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32) % bound)
        .map(|x| x as u32)
}
