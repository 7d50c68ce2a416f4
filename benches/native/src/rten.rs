//! The FFN block on rten-gemm and rayon, behind the same calls as `ggml_ffn.c`.
#![allow(clippy::missing_safety_doc)]

use std::ffi::c_int;

use rayon::prelude::*;
use rayon::{ThreadPool, ThreadPoolBuilder};
use rten_gemm::{GemmExecutor, GemmInputA, GemmInputB, GemmOptions, PackedBMatrix};
use rten_simd::SimdUnaryOp;
use rten_tensor::Matrix;
use rten_vecmath::ApproxGelu;

thread_local!(static GEMM: GemmExecutor = GemmExecutor::new());

pub struct Ffn {
    /// `None` computes on the caller's thread, with the global pool's help.
    pool: Option<ThreadPool>,
    t: usize,
    h: Vec<f32>,
    layers: [Layer; 2],
}

struct Layer {
    /// `[n, k]`, as the weights arrive.
    shape: [usize; 2],
    plain: Vec<f32>,
    packed: Option<PackedBMatrix<f32>>,
    out: Vec<f32>,
}

impl Layer {
    fn new(t: usize, n: usize, k: usize) -> Self {
        Self { shape: [n, k], plain: vec![0.0; n * k], packed: None, out: vec![0.0; t * n] }
    }

    fn multiply(&mut self, gemm: &GemmExecutor, t: usize, x: &[f32]) {
        let plain = Matrix::from_data(self.shape, &self.plain[..]).transposed();
        // Its path for a single row takes plain weights only.
        let w = match t {
            1 => GemmInputB::Unpacked(plain),
            _ => GemmInputB::Packed(self.packed.get_or_insert_with(|| gemm.prepack_b(plain))),
        };
        let x = GemmInputA::Unpacked(Matrix::from_data([t, self.shape[1]], x));
        gemm.gemm(&mut self.out, x, w, GemmOptions::default()).expect("the shapes agree");
    }
}

#[unsafe(no_mangle)]
pub extern "C" fn ffn_new(t: c_int, d_model: c_int, d_ff: c_int, threads: c_int) -> Box<Ffn> {
    let [t, d_model, d_ff, threads] = [t, d_model, d_ff, threads].map(|size| size as usize);
    let pool = (threads > 0).then(|| ThreadPoolBuilder::new().num_threads(threads).build());
    Box::new(Ffn {
        pool: pool.transpose().expect("the threads start"),
        t,
        h: vec![0.0; t * d_model],
        layers: [Layer::new(t, d_ff, d_model), Layer::new(t, d_model, d_ff)],
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn ffn_write(ffn: &mut Ffn, tensor: c_int, data: *const f32) {
    let target = match (tensor as usize).checked_sub(1) {
        None => &mut ffn.h,
        Some(layer) => {
            ffn.layers[layer].packed = None;
            &mut ffn.layers[layer].plain
        }
    };
    // SAFETY: the caller passes a whole tensor.
    unsafe { data.copy_to_nonoverlapping(target.as_mut_ptr(), target.len()) };
}

#[unsafe(no_mangle)]
pub extern "C" fn ffn_compute(ffn: &mut Ffn) -> c_int {
    let [first, second] = &mut ffn.layers;
    let mut compute = || {
        GEMM.with(|gemm| {
            first.multiply(gemm, ffn.t, &ffn.h);
            first.out.par_chunks_mut(16 << 10).for_each(|part| ApproxGelu {}.map_mut(part));
            second.multiply(gemm, ffn.t, &first.out);
        })
    };
    match &ffn.pool {
        Some(pool) => pool.install(compute),
        None => compute(),
    }
    0
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn ffn_read(ffn: &Ffn, data: *mut f32) {
    let out = &ffn.layers[1].out;
    // SAFETY: the caller has room for a whole tensor.
    unsafe { data.copy_from_nonoverlapping(out.as_ptr(), out.len()) };
}

#[unsafe(no_mangle)]
pub extern "C" fn ffn_free(_: Box<Ffn>) {}
