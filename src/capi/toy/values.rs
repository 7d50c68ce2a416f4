//! Values on their way between the caller's types and a tensor's.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ffi::{c_char, c_int};

use bytemuck::cast_slice;
use half::{bf16, f16};

use crate::capi::errors::{or_zero, status};
use crate::capi::pointer;
use crate::error::{Result, ensure};
use crate::fallible;
use crate::session::{Session, Tensor};
use crate::tensor::{DType, blocks};

/// How many values are in hand at a time. It is whole blocks of every type.
pub(super) const PIECE: usize = 1 << 14;

/// A C string that stays where it is when this is moved.
pub struct Text(Vec<u8>);

impl Text {
    pub fn new(bytes: &[u8]) -> Self {
        Self([bytes, &[0]].concat())
    }

    pub fn is(&self, bytes: &[u8]) -> bool {
        self.0.strip_suffix(&[0]) == Some(bytes)
    }

    pub fn as_ptr(&self) -> *const c_char {
        self.0.as_ptr().cast()
    }
}

/// Guards a call whose string lasts until this thread lends another under that `name`.
pub fn lend(name: &'static str, make: impl FnOnce() -> Result<Vec<u8>>) -> *const c_char {
    thread_local!(static LENT: RefCell<BTreeMap<&'static str, Text>> = RefCell::default());
    or_zero(|| {
        let bytes = make()?;
        LENT.with_borrow_mut(|lent| {
            let text = lent.entry(name).or_insert_with(|| Text::new(&bytes));
            if !text.is(&bytes) {
                *text = Text::new(&bytes);
            }
            Ok(text.as_ptr())
        })
    })
}

/// Writes the first `count` values of `t`. `fill` gives those that start at an index.
pub fn put(
    s: &mut Session,
    t: Tensor,
    count: usize,
    mut fill: impl FnMut(usize, &mut [f32]),
) -> Result<()> {
    let dtype = check_floats_fit(s, t, count)?;
    // Values that cannot be quantized must be found before any are written.
    let piece = if dtype.is_quantized() { count.max(1) } else { PIECE };
    let mut buffer = fallible::zeroed::<f32>(piece.min(count))?;
    (0..count).step_by(piece).try_for_each(|first| {
        let values = &mut buffer[..piece.min(count - first)];
        fill(first, values);
        store(s, t, dtype, first, values)
    })
}

/// Writes the transpose of a matrix to the start of `t`. `fill` gives the values of a row that
/// start at a column.
pub fn put_transposed(
    s: &mut Session,
    t: Tensor,
    [rows, columns]: [usize; 2],
    mut fill: impl FnMut(usize, usize, &mut [f32]),
) -> Result<()> {
    // Whole panels of a packed weight, and whole cache lines of the buffer.
    const ACROSS: usize = 64;
    const DOWN: usize = 16;
    let dtype = check_floats_fit(s, t, rows * columns)?;
    let band = if dtype.is_quantized() { columns.max(1) } else { ACROSS };
    let mut buffer = fallible::zeroed::<f32>(band.min(columns) * rows)?;
    let mut tile = [[0.0; ACROSS]; DOWN];
    (0..columns).step_by(band).try_for_each(|first| {
        let band = &mut buffer[..band.min(columns - first) * rows];
        for (lines, left) in band.chunks_mut(ACROSS * rows).zip((first..).step_by(ACROSS)) {
            for top in (0..rows).step_by(DOWN) {
                let (height, width) = (DOWN.min(rows - top), lines.len() / rows);
                (0..height).for_each(|row| fill(top + row, left, &mut tile[row][..width]));
                for (column, line) in (0..ACROSS).zip(lines.chunks_exact_mut(rows)) {
                    let transposed: [f32; DOWN] = std::array::from_fn(|row| tile[row][column]);
                    match line[top..].first_chunk_mut() {
                        Some(whole) => *whole = transposed,
                        None => line[top..].copy_from_slice(&transposed[..height]),
                    }
                }
            }
        }
        store(s, t, dtype, first * rows, band)
    })
}

/// Guards a call that fills `out`. toy ignores the status, so a failure leaves NaN there: `n` of
/// them, or as many as a call could have given if `most` knows that.
///
/// # Safety
/// `out` must have room for that many.
pub unsafe fn give(
    out: *mut f64,
    n: usize,
    most: impl FnOnce() -> Result<usize>,
    fill: impl FnOnce() -> Result<()>,
) -> c_int {
    status(|| {
        fill().inspect_err(|_| {
            // SAFETY: the caller's promise.
            let out = unsafe { pointer::slice_mut("out", out, n.min(most().unwrap_or(n))) };
            out.unwrap_or_default().fill(f64::NAN);
        })
    })
}

/// Reads the values of `t` from `first`, which starts a block.
pub fn get(s: &mut Session, t: Tensor, first: usize, out: &mut [f64]) -> Result<()> {
    let dtype = check_room(s, t, first + out.len())?;
    let size = |count: usize| dtype.bytes(count.next_multiple_of(dtype.block_len()));
    let mut buffer = fallible::zeroed::<u8>(size(PIECE.min(out.len())))?;
    out.chunks_mut(PIECE).zip((first..).step_by(PIECE)).try_for_each(|(out, first)| {
        let bytes = &mut buffer[..size(out.len())];
        s.get_bytes(t, dtype.bytes(first), bytes)?;
        decode(dtype, bytes, 0, out, |value| value);
        Ok(())
    })
}

/// Fills `out` with the values in `bytes` from index `first`.
pub fn decode<T>(dtype: DType, bytes: &[u8], first: usize, out: &mut [T], to: impl Fn(f64) -> T) {
    if dtype == DType::F32 {
        let pairs = out.iter_mut().zip(&bytes.as_chunks().0[first..]);
        pairs.for_each(|(out, &word)| *out = to(f32::from_ne_bytes(word).into()));
    } else {
        let mut read = dtype.reader(bytes);
        out.iter_mut().zip(first..).for_each(|(out, index)| *out = to(read(index)));
    }
}

/// Makes every byte of `t` zero.
pub fn clear(s: &mut Session, t: Tensor) -> Result<()> {
    let size = s.type_of(t)?.bytes();
    (0..size)
        .step_by(PIECE)
        .try_for_each(|at| s.set_bytes(t, at, &[0; PIECE][..PIECE.min(size - at)]))
}

/// The type of `t`, if it has at least `count` values.
pub fn check_room(s: &mut Session, t: Tensor, count: usize) -> Result<DType> {
    let ty = s.type_of(t)?;
    let room = ty.shape.elements();
    ensure!(count <= room, Shape, "{ty} holds {room} values, not {count}; declare a larger tensor");
    Ok(ty.dtype)
}

fn check_floats_fit(s: &mut Session, t: Tensor, count: usize) -> Result<DType> {
    let dtype = check_room(s, t, count)?;
    let block = dtype.block_len();
    ensure!(
        !matches!(dtype, DType::I32 | DType::Bool),
        DType,
        "the tensor holds {dtype}; upload integers to it"
    );
    ensure!(
        !dtype.is_quantized() || (dtype.has_quantizer() && count.is_multiple_of(block)),
        DType,
        "{count} floats cannot become {dtype}; give whole blocks of {block}, for q8_0 or q4_0"
    );
    Ok(dtype)
}

fn store(s: &mut Session, t: Tensor, dtype: DType, first: usize, values: &[f32]) -> Result<()> {
    let mut set = |bytes: &[u8]| s.set_bytes(t, dtype.bytes(first), bytes);
    let each = values.iter().copied();
    match dtype {
        DType::F32 => set(cast_slice(values)),
        DType::F16 => set(cast_slice(&fallible::collect(each.map(f16::from_f32))?)),
        DType::BF16 => set(cast_slice(&fallible::collect(each.map(bf16::from_f32))?)),
        _ => {
            let mut bytes = fallible::zeroed(dtype.bytes(values.len()))?;
            blocks::quantize(dtype, values, &mut bytes).and_then(|()| set(&bytes))
        }
    }
}
