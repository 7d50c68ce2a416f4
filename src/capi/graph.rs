//! Building the graph, and asking about its nodes.

use std::ffi::{c_char, c_int};

use super::errors::{or_code, or_null, status};
use super::table::{self, Open};
use super::{pointer, tnn_session, tnn_tensor};
use crate::error::{Result, ensure};
use crate::session::{Session, Tensor};
use crate::tensor::DType;

/// The dtype of 32-bit floats. The numbers are GGUF's, but for that of TNN_BOOL.
pub const TNN_F32: c_int = 0;
/// The dtype of 32-bit signed integers.
pub const TNN_I32: c_int = 26;
/// The dtype of truth values, as comparisons give. Each is an int32_t that is 0 for false, so
/// tnn_upload_i32 and tnn_download_i32 move them. In arithmetic it counts as the TNN_I32 0 or 1.
pub const TNN_BOOL: c_int = 1000;
/// The dtype of IEEE half-precision floats. It is for storage: arithmetic on it is done in, and
/// gives, TNN_F32. Move its values with tnn_tensor_set and tnn_tensor_get.
pub const TNN_F16: c_int = 1;
/// The dtype of bfloat16, the upper half of a 32-bit float. It is for storage, like TNN_F16.
pub const TNN_BF16: c_int = 30;
/// The dtype of blocks of 32 eight-bit values, in 34 bytes. It is quantized, like those below:
/// blocks run along the last axis, which must hold whole ones, and tnn_tensor_set and
/// tnn_tensor_get move them as a GGUF file has them. Floats can be cast to it.
pub const TNN_Q8_0: c_int = 8;
/// Blocks of 32 four-bit values, in 18 bytes. Floats can be cast to it.
pub const TNN_Q4_0: c_int = 2;
/// Blocks of 32 four-bit values with a scale and an offset, in 20 bytes.
pub const TNN_Q4_1: c_int = 3;
/// Blocks of 32 five-bit values with a scale, in 22 bytes.
pub const TNN_Q5_0: c_int = 6;
/// Blocks of 32 five-bit values with a scale and an offset, in 24 bytes.
pub const TNN_Q5_1: c_int = 7;
/// Blocks of 256 four-bit values with eight scales and offsets, in 144 bytes.
pub const TNN_Q4_K: c_int = 12;
/// Blocks of 256 five-bit values with eight scales and offsets, in 176 bytes.
pub const TNN_Q5_K: c_int = 13;
/// Blocks of 256 six-bit values with sixteen scales, in 210 bytes.
pub const TNN_Q6_K: c_int = 14;
/// Blocks of 256 two-bit values with sixteen scales and offsets, in 84 bytes.
pub const TNN_Q2_K: c_int = 10;
/// Blocks of 256 three-bit values with sixteen scales, in 110 bytes.
pub const TNN_Q3_K: c_int = 11;
/// Blocks of 32 four-bit indices into a fixed table, with a scale, in 18 bytes.
pub const TNN_IQ4_NL: c_int = 20;
/// Blocks of 256 such indices with eight scales, in 136 bytes.
pub const TNN_IQ4_XS: c_int = 23;
/// The most axes that a tensor can have.
pub const TNN_MAX_RANK: usize = 8;

const _: () = assert!(TNN_F32 == DType::F32.code() && TNN_I32 == DType::I32.code());
const _: () = assert!(TNN_F16 == DType::F16.code() && TNN_BF16 == DType::BF16.code());
const _: () = assert!(TNN_Q8_0 == DType::Q8_0.code() && TNN_Q4_0 == DType::Q4_0.code());
const _: () = assert!(TNN_Q4_1 == DType::Q4_1.code() && TNN_Q5_0 == DType::Q5_0.code());
const _: () = assert!(TNN_Q5_1 == DType::Q5_1.code() && TNN_Q4_K == DType::Q4_K.code());
const _: () = assert!(TNN_Q5_K == DType::Q5_K.code() && TNN_Q6_K == DType::Q6_K.code());
const _: () = assert!(TNN_Q2_K == DType::Q2_K.code() && TNN_Q3_K == DType::Q3_K.code());
const _: () = assert!(TNN_IQ4_NL == DType::IQ4_NL.code() && TNN_IQ4_XS == DType::IQ4_XS.code());
const _: () = assert!(TNN_BOOL == DType::Bool.code() && TNN_MAX_RANK == crate::tensor::MAX_RANK);

/// Guards a call that adds a node.
pub fn build(
    s: *mut tnn_session,
    add: impl FnOnce(&mut Open) -> Result<Tensor>,
) -> *mut tnn_tensor {
    or_null(|| table::with(s, |open| add(open).and_then(|tensor| open.own.part(tensor.serial))))
}

/// Runs `call` on a tensor in the session that its handle leads to.
pub fn with_tensor<T>(
    t: *mut tnn_tensor,
    call: impl FnOnce(&mut Session, Tensor) -> Result<T>,
) -> Result<T> {
    table::with(t, |open| call(open.session, open.tensor(t)?))
}

unsafe fn declare(
    s: *mut tnn_session,
    leaf: fn(&mut Session, DType, &[usize]) -> Result<Tensor>,
    dtype: c_int,
    shape: *const i64,
    rank: usize,
) -> *mut tnn_tensor {
    build(s, |open| {
        // SAFETY: the caller passes `rank` lengths.
        let shape = unsafe { pointer::shape(shape, rank) }?;
        leaf(open.session, DType::from_code(dtype)?, &shape)
    })
}

fn matrix(rows: c_int, cols: c_int) -> Result<[usize; 2]> {
    ensure!(
        rows > 0 && cols > 0,
        Shape,
        "a matrix cannot have {rows} rows and {cols} columns; give at least 1 of each"
    );
    Ok([rows as usize, cols as usize])
}

/// Declares an input: a tensor that the caller writes before computing, and may resize. `shape`
/// holds `rank` lengths, outermost first. A length may be 0, and rank 0 is a scalar.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tnn_input_nd(
    s: *mut tnn_session,
    dtype: c_int,
    shape: *const i64,
    rank: usize,
) -> *mut tnn_tensor {
    // SAFETY: the caller passes `rank` lengths.
    unsafe { declare(s, Session::input, dtype, shape, rank) }
}

/// Declares a weight: a tensor of fixed shape that starts as zeros and outlives
/// tnn_session_reset. The arguments are those of tnn_input_nd.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tnn_weight_nd(
    s: *mut tnn_session,
    dtype: c_int,
    shape: *const i64,
    rank: usize,
) -> *mut tnn_tensor {
    // SAFETY: the caller passes `rank` lengths.
    unsafe { declare(s, Session::weight, dtype, shape, rank) }
}

/// Declares an input of shape [rows, cols]. Both are at least 1.
#[unsafe(no_mangle)]
pub extern "C" fn tnn_input_2d(
    s: *mut tnn_session,
    dtype: c_int,
    rows: c_int,
    cols: c_int,
) -> *mut tnn_tensor {
    build(s, |open| open.session.input(DType::from_code(dtype)?, &matrix(rows, cols)?))
}

/// tnn_input_2d with TNN_F32.
#[unsafe(no_mangle)]
pub extern "C" fn tnn_input_2d_f32(
    s: *mut tnn_session,
    rows: c_int,
    cols: c_int,
) -> *mut tnn_tensor {
    build(s, |open| open.session.input(DType::F32, &matrix(rows, cols)?))
}

/// Pins t, and returns a leaf that reads whatever was last computed for it. A plan built on the
/// leaf uses another plan's result without computing it again.
#[unsafe(no_mangle)]
pub extern "C" fn tnn_stored(s: *mut tnn_session, t: *mut tnn_tensor) -> *mut tnn_tensor {
    build(s, |open| open.session.stored(open.tensor(t)?))
}

/// Pins a tensor: from the next compute on it has storage of its own, and can be read.
#[unsafe(no_mangle)]
pub extern "C" fn tnn_set_output(t: *mut tnn_tensor) -> c_int {
    status(|| with_tensor(t, Session::set_output))
}

/// Gives an input a new shape. If that is a change, the input has to be written again, and the
/// results that depend on it computed again. The next compute reports any conflict.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tnn_resize_nd(
    s: *mut tnn_session,
    input: *mut tnn_tensor,
    shape: *const i64,
    rank: usize,
) -> c_int {
    status(|| {
        table::with(s, |open| {
            // SAFETY: the caller passes `rank` lengths.
            (open.session).resize(open.tensor(input)?, &unsafe { pointer::shape(shape, rank) }?)
        })
    })
}

/// tnn_resize_nd to the shape [rows, cols]. Both are at least 1.
#[unsafe(no_mangle)]
pub extern "C" fn tnn_resize_2d(
    s: *mut tnn_session,
    input: *mut tnn_tensor,
    rows: c_int,
    cols: c_int,
) -> c_int {
    status(|| table::with(s, |open| open.session.resize(open.tensor(input)?, &matrix(rows, cols)?)))
}

/// Names a tensor for error messages, summaries, drawings and profiles. The name is copied.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tnn_tensor_set_name(t: *mut tnn_tensor, name: *const c_char) -> c_int {
    // SAFETY: the caller passes a C string.
    status(|| with_tensor(t, |s, t| s.set_name(t, &unsafe { pointer::text("name", name) }?)))
}

/// A tensor's dtype, or a negative error code.
#[unsafe(no_mangle)]
pub extern "C" fn tnn_tensor_dtype(t: *mut tnn_tensor) -> c_int {
    or_code(|| Ok(with_tensor(t, Session::dtype)?.code()))
}

/// Stores a tensor's lengths in `shape`, which has room for `capacity`, and returns the rank or a
/// negative error code. A capacity of TNN_MAX_RANK is always enough.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tnn_tensor_shape(
    t: *mut tnn_tensor,
    shape: *mut i64,
    capacity: usize,
) -> c_int {
    // SAFETY: the caller has room for `capacity` lengths.
    or_code(|| unsafe { pointer::give_shape(with_tensor(t, Session::shape)?, shape, capacity) })
}
