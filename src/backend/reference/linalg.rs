//! Matrix products, by their definition.

use super::Operand;

/// The value at the row-major `index` of `x` times `w`, or times its transpose.
pub(super) fn matmul_at(x: Operand, w: Operand, transposed: bool, index: usize) -> f64 {
    let (rows, columns) = w.shape.as_matrix();
    let (k, n) = if transposed { (columns, rows) } else { (rows, columns) };
    let (row, column) = (index / n, index % n);
    (0..k).fold(0.0, |sum, i| {
        let weight = w.values[if transposed { column * k + i } else { i * n + column }];
        sum + f64::from(x.values[row * k + i]) * f64::from(weight)
    })
}
