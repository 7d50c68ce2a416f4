//! The sizes of a product, and how its operands lie in memory. Strides count values.

use super::super::windows::Windows;
use crate::tensor::DType;

#[derive(Debug, Clone, Copy)]
pub struct Matrix {
    /// One of the float types, for the GEMM.
    pub dtype: DType,
    pub rows: usize,
    pub columns: usize,
    /// From one row to the next, and from one column to the next.
    pub strides: [usize; 2],
}

impl Matrix {
    pub fn dense(dtype: DType, rows: usize, columns: usize) -> Self {
        Self { dtype, rows, columns, strides: [columns, 1] }
    }

    pub fn transposed(self) -> Self {
        let Self { dtype, rows, columns, strides: [down, across] } = self;
        Self { dtype, rows: columns, columns: rows, strides: [across, down] }
    }

    pub(super) fn has_dense_rows(&self) -> bool {
        self.columns <= 1 || self.strides[1] == 1
    }

    pub(super) fn is_dense(&self) -> bool {
        self.has_dense_rows() && (self.rows <= 1 || self.strides[0] == self.columns)
    }

    pub(super) fn offset(&self, row: usize, column: usize) -> usize {
        row * self.strides[0] + column * self.strides[1]
    }

    /// The bytes from the start of the first value to the end of the last.
    pub(super) fn span(&self) -> usize {
        match (self.rows, self.columns) {
            (0, _) | (_, 0) => 0,
            (rows, columns) => (self.offset(rows - 1, columns - 1) + 1) * self.dtype.block_bytes(),
        }
    }
}

/// Evaluates `$body` with `$float` naming the Rust type that `$dtype` stands for.
macro_rules! with_float {
    ($dtype:expr, $float:ident => $body:expr) => {
        with_float!($dtype, $float => $body; F32: f32, F16: half::f16, BF16: half::bf16)
    };
    ($dtype:expr, $float:ident => $body:expr; $($name:ident: $type:ty),*) => {
        match $dtype {
            $($crate::tensor::DType::$name => {
                type $float = $type;
                $body
            })*
            _ => unreachable!("only floats are multiplied"),
        }
    };
}
pub(super) use with_float;

/// The right-hand operand, `[k, n]`.
#[derive(Debug, Clone, Copy)]
pub enum Weights {
    Matrix(Matrix),
    /// The windows of a float32 image, one to a column, which never all exist at once.
    Windows(Windows),
}

/// An axis along which a product is repeated.
#[derive(Debug, Clone, Copy)]
pub struct BatchAxis {
    pub len: usize,
    /// That of `x`, and that of the weights.
    pub strides: [usize; 2],
}

/// `x [m, k]` times weights `[k, n]` at each position of a batch. The results follow one another, as
/// the rows of one dense matrix.
#[derive(Debug, Clone)]
pub struct Product {
    pub(super) x: Matrix,
    pub(super) weights: Weights,
    /// Innermost first.
    batch: Vec<BatchAxis>,
}

impl Product {
    /// `batch` goes from the innermost axis outwards. Axes that merely bring more evenly spaced
    /// rows to the same weights become rows of `x`.
    pub fn new(
        mut x: Matrix,
        weights: Weights,
        batch: impl IntoIterator<Item = BatchAxis>,
    ) -> Self {
        let mut kept = Vec::new();
        for axis in batch.into_iter().filter(|axis| axis.len != 1) {
            let [of_x, of_weights] = axis.strides;
            let step = if x.rows == 1 { of_x } else { x.strides[0] };
            // A row that is only repeated stays one row, since some kernels need `x` dense.
            let brings_rows = of_x == x.rows * step && (x.rows > 1 || of_x > 0);
            if kept.is_empty() && of_weights == 0 && brings_rows {
                (x.rows, x.strides[0]) = (x.rows * axis.len, step);
            } else {
                kept.push(axis);
            }
        }
        Self { x, weights, batch: kept }
    }

    /// For a product by one column (a GEMV), its transpose: that column as a row, times the
    /// transpose of `x`. The results and their sums are the same, but they fill a tile's lanes.
    pub fn transposed_gemv(&self) -> Option<Self> {
        let Weights::Matrix(column) = self.weights else { return None };
        (column.columns == 1 && self.x.rows > 1).then(|| {
            let swapped = |&BatchAxis { len, strides: [a, b] }| BatchAxis { len, strides: [b, a] };
            let (weights, batch) = (self.x.transposed(), self.batch.iter().map(swapped));
            Self::new(column.transposed(), Weights::Matrix(weights), batch)
        })
    }

    /// m, k and n.
    pub fn sizes(&self) -> [usize; 3] {
        let n = match &self.weights {
            Weights::Matrix(matrix) => matrix.columns,
            Weights::Windows(windows) => windows.positions(),
        };
        [self.x.rows, self.x.columns, n]
    }

    /// The positions in the batch that have anything to compute.
    pub fn batches(&self) -> usize {
        match self.sizes() {
            [0, _, _] | [_, _, 0] => 0,
            _ => self.batch.iter().map(|axis| axis.len).product(),
        }
    }

    /// The weights, if the whole batch has the same matrix.
    pub(super) fn only_matrix(&self) -> Option<Matrix> {
        let Weights::Matrix(matrix) = self.weights else { return None };
        self.batch.iter().all(|axis| axis.strides[1] == 0).then_some(matrix)
    }

    /// The bytes at which `x` and the weights start, at position `index` of the batch.
    pub fn offsets(&self, mut index: usize) -> [usize; 2] {
        let mut offsets = [0, 0];
        // Operands with no values have no bytes, whatever their strides say.
        for axis in self.batch.iter().filter(|_| self.x.columns > 0) {
            offsets = [0, 1].map(|i| offsets[i] + index % axis.len * axis.strides[i]);
            index /= axis.len;
        }
        let weight = match &self.weights {
            Weights::Matrix(matrix) => matrix.dtype,
            Weights::Windows(_) => DType::F32,
        };
        [offsets[0] * self.x.dtype.block_bytes(), weight.bytes(offsets[1])]
    }
}
