//! Matrix products by cuBLAS.
#![allow(unsafe_code)]

use std::ffi::c_void;
use std::ptr;

use cudarc::cublas::sys::{
    cublasComputeType_t as Compute, cublasGemmAlgo_t, cublasHandle_t, cublasOperation_t as Order,
    cublasStatus_t, cudaDataType,
};
use cudarc::driver::sys::CUstream;

use super::api;
use super::device::{CudaDevice, Handle};
use super::status::{Status, fetch};
use crate::backend::gpu::driver::{Driver, Gpu};
use crate::backend::gpu::memory::DeviceMemory;
use crate::backend::gpu::tensor::{Pointer, Tensor};
use crate::error::{Result, error};
use crate::tensor::DType;

pub struct Blas {
    gpu: &'static Gpu<CudaDevice>,
    handle: Handle<cublasHandle_t>,
    workspace: DeviceMemory<CudaDevice>,
}

/// `a [batch, m, k]` times the transpose of `b [batch, n, k]`, as dense float32 `[batch, m, n]`.
pub struct Gemm {
    pub a: Matrices,
    pub b: Matrices,
    pub to: Pointer,
    /// `[batch, m, n, k]`
    pub sizes: [i32; 4],
    /// Whether float32 operands may be rounded to TF32.
    pub tf32: bool,
}

/// An operand `[batch, rows, k]` in the terms of cuBLAS.
pub struct Matrices {
    at: Pointer,
    dtype: cudaDataType,
    /// Whether `k` is the dense axis. Then each row is a column of the matrix that cuBLAS sees.
    along_k: bool,
    leading: i32,
    stride: i64,
}

impl Matrices {
    /// `x` as it lies, if one of its last two axes is dense and steps along the other clear it.
    pub fn of(x: &Tensor) -> Option<Self> {
        let dtype = match x.dtype() {
            DType::F32 => cudaDataType::CUDA_R_32F,
            DType::F16 => cudaDataType::CUDA_R_16F,
            DType::BF16 => cudaDataType::CUDA_R_16BF,
            _ => return None,
        };
        let [batch, rows, k] = [0, 1, 2].map(|axis| (x.shape()[axis], x.layout.strides()[axis]));
        let leading = |dense: (usize, usize), other: (usize, usize)| {
            let leading = if other.0 == 1 { dense.0 } else { other.1 };
            ((dense.0 == 1 || dense.1 == 1) && leading >= dense.0).then_some(leading)
        };
        let along_k = leading(k, rows).is_some();
        let leading = leading(k, rows).or(leading(rows, k))?.try_into().ok()?;
        let stride = if batch.0 == 1 { 0 } else { batch.1 as i64 };
        Some(Self { at: x.at, dtype, along_k, leading, stride })
    }
}

impl Blas {
    /// The device must be current.
    pub fn new(gpu: &'static Gpu<CudaDevice>, stream: CUstream) -> Result<Self> {
        // With a workspace of its own, it allocates nothing during a capture. The sizes are NVIDIA's.
        let size = if gpu.driver.architecture >= 90 { 32 << 20 } else { 4 << 20 };
        let workspace = DeviceMemory::new(gpu, size)?;
        // SAFETY: the handle is destroyed before its workspace and its stream.
        unsafe {
            let handle = fetch("start", |to| api::cublasCreate_v2(to))?;
            let blas = Self { gpu, handle: Handle(handle), workspace };
            // In this order, since setting the stream forgets the workspace.
            api::cublasSetStream_v2(handle, stream.cast()).check("start")?;
            let workspace = on_device(blas.workspace.address());
            api::cublasSetWorkspace_v2(handle, workspace, size).check("start")?;
            Ok(blas)
        }
    }

    /// # Safety
    /// The memory at `addresses` must be valid until the stream has finished.
    pub unsafe fn multiply(&self, gemm: &Gemm, addresses: &[u64]) -> Result<()> {
        let Gemm { a, b, to, sizes: [batch, m, n, k], tf32 } = gemm;
        let at = |pointer: &Pointer| on_device(pointer.resolve(addresses));
        let order = |transposed| if transposed { Order::CUBLAS_OP_T } else { Order::CUBLAS_OP_N };
        let compute = match *tf32 && a.dtype == cudaDataType::CUDA_R_32F {
            true => Compute::CUBLAS_COMPUTE_32F_FAST_TF32,
            false => Compute::CUBLAS_COMPUTE_32F,
        };
        let (one, zero) = (1f32, 0f32);
        // cuBLAS is column-major, so it is asked for the transpose: b, times a's transpose.
        // SAFETY: the caller's promise. The factors are read before it returns.
        #[rustfmt::skip]
        let status = unsafe {
            api::cublasGemmStridedBatchedEx(
                self.handle.0, order(b.along_k), order(!a.along_k), *n, *m, *k,
                ptr::from_ref(&one).cast(),
                at(&b.at), b.dtype, b.leading, b.stride,
                at(&a.at), a.dtype, a.leading, a.stride,
                ptr::from_ref(&zero).cast(),
                at(to), cudaDataType::CUDA_R_32F, *n, i64::from(*m) * i64::from(*n),
                *batch, compute, cublasGemmAlgo_t::CUBLAS_GEMM_DEFAULT,
            )
        };
        status.check("multiply")
    }
}

fn on_device(address: u64) -> *mut c_void {
    ptr::without_provenance_mut(address as usize)
}

impl Drop for Blas {
    fn drop(&mut self) {
        // SAFETY: nothing else has the handle.
        let _ = self.gpu.driver.enter(|| Ok(unsafe { api::cublasDestroy_v2(self.handle.0) }));
    }
}

impl Status for cublasStatus_t {
    fn check(self, doing: &str) -> Result<()> {
        match self {
            Self::CUBLAS_STATUS_SUCCESS => Ok(()),
            Self::CUBLAS_STATUS_ALLOC_FAILED => {
                Err(error!(Memory, "cuBLAS could not {doing}: out of memory; free some tensors"))
            }
            _ => {
                Err(error!(Backend, "cuBLAS ({}) could not {doing}: {self:?}", api::CUBLAS.path()))
            }
        }
    }
}
