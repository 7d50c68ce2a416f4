// cuBLAS: its handles, and the rules for the arguments of a product.
#include "gemm.h"

namespace standin {

struct Blas {
  Context *context;
  Handle stream;
  Range workspace;
};

static auto &blas_handles = immortal<Table<Blas>>();

/// The body fails with the driver's codes, which this turns into those of cuBLAS.
template <class Body>
static BlasResult blas_call(const char *call, Body body) {
  switch (driver_call(call, body)) {
    case SUCCESS: return BLAS_SUCCESS;
    case INVALID_VALUE: return BLAS_INVALID_VALUE;
    case NOT_SUPPORTED: return BLAS_NOT_SUPPORTED;
    case NOT_INITIALIZED:
    case INVALID_CONTEXT:
    case INVALID_HANDLE: return BLAS_NOT_INITIALIZED;
    default: return BLAS_EXECUTION_FAILED;
  }
}

static Blas &blas_of(Handle handle) { return blas_handles.get(handle, "cuBLAS handle"); }

static Matrix operand(const char *name, DevicePtr start, int type, int op, int rows, int columns,
                      int leading, int64_t stride) {
  require(op >= 0 && op <= 2, INVALID_VALUE, "an unknown operation %d on %s", op, name);
  if (op != 0) std::swap(rows, columns);
  require(leading >= std::max(rows, 1), INVALID_VALUE,
          "%s has %d rows as stored, but a leading dimension of %d", name, rows, leading);
  require(stride >= 0, INVALID_VALUE, "%s has a negative stride", name);
  return {start, type, rows, columns, leading, stride, op != 0};
}

static Range extent(const char *name, const Matrix &matrix, int64_t batches, int device) {
  if (matrix.rows == 0 || matrix.columns == 0) return {device, matrix.start, 0};
  require(matrix.start % matrix.element_bytes() == 0, INVALID_VALUE, "%s is misaligned", name);
  __int128 elements =
      __int128(batches - 1) * matrix.stride + (matrix.columns - 1) * matrix.leading + matrix.rows;
  size_t size = std::min<__int128>(elements * matrix.element_bytes(), INT64_MAX);
  Range range{device, matrix.start, size};
  require_live(range, name);
  return range;
}

/// Batches of the result may interleave, but no element may be in two.
static bool batches_overlap(const Matrix &c, int64_t batches) {
  for (int64_t apart = 1; apart < batches; apart++) {
    int64_t columns = apart * c.stride / c.leading, rows = apart * c.stride % c.leading;
    if (columns >= c.columns) break;
    if (rows < c.rows || (c.leading - rows < c.rows && columns + 1 < c.columns)) return true;
  }
  return false;
}

/// Ranges with gaps may interleave, so of those only a common start is sure to be a fault.
static bool clobbers(const Matrix &c, Range written, const Matrix &input, Range read, int batches) {
  auto dense = [&](const Matrix &matrix, Range range) {
    size_t bytes = matrix.rows * matrix.columns * matrix.element_bytes();
    return range.size == bytes || (matrix.leading == matrix.rows && range.size <= bytes * batches);
  };
  bool meet = read.size && written.start < read.start + read.size &&
              read.start < written.start + written.size;
  return meet && (written.start == read.start || (dense(c, written) && dense(input, read)));
}

static void submit_gemm(const Blas &blas, Stream &stream, const Gemm &gemm) {
  int device = blas.context->device;
  Range a = extent("A", gemm.a, gemm.batches, device);
  Range b = extent("B", gemm.b, gemm.batches, device);
  Range c = extent("C", gemm.c, gemm.batches, device), workspace = blas.workspace;
  require(!batches_overlap(gemm.c, gemm.batches), INVALID_VALUE, "the batches of C overlap");
  require(!clobbers(gemm.c, c, gemm.a, a, gemm.batches) &&
              !clobbers(gemm.c, c, gemm.b, b, gemm.batches),
          INVALID_VALUE, "C overlaps A or B");
  require_live(workspace, "the workspace");
  require(workspace.size || !stream.capture, STREAM_CAPTURE_UNSUPPORTED,
          "with no workspace, which cublasSetStream resets, cuBLAS would allocate in a capture");
  auto run = [gemm, workspace] {
    if (workspace.size)
      fill_with_garbage(reinterpret_cast<void *>(workspace.start),
                        std::min<size_t>(workspace.size, 4096));
    gemm.run();
    return SUCCESS;
  };
  submit(stream, {run, {a, b, c, workspace}});
}

}  // namespace standin

using namespace standin;

BlasResult cublasGetProperty(int property, int *value) {
  return guarded<BlasResult>(__func__, [&] {
    require(property == 0, BLAS_INVALID_VALUE, "only the major version is emulated");
    output(value, BLAS_INVALID_VALUE) = settings().blas_version;
  });
}

BlasResult cublasCreate_v2(Handle *handle) {
  return blas_call(__func__, [&] {
    Context &context = current_context();
    forbid_in_capture();
    output(handle) = blas_handles.add({&context, 0, {}});
  });
}

BlasResult cublasDestroy_v2(Handle handle) {
  return blas_call(__func__, [&] {
    synchronize_device(*blas_of(handle).context);
    blas_handles.live.erase(handle);
  });
}

BlasResult cublasSetStream_v2(Handle handle, Handle stream) {
  return blas_call(__func__, [&] {
    Blas &blas = blas_of(handle);
    stream_of(stream);
    blas.stream = stream;
    blas.workspace = {};
  });
}

BlasResult cublasSetWorkspace_v2(Handle handle, DevicePtr start, size_t size) {
  return blas_call(__func__, [&] {
    Blas &blas = blas_of(handle);
    Range workspace{blas.context->device, start, size};
    require(start % 256 == 0, INVALID_VALUE, "the workspace is not aligned to 256 bytes");
    require_live(workspace, "the workspace");
    blas.workspace = workspace;
  });
}

BlasResult cublasGemmStridedBatchedEx(Handle handle, int a_op, int b_op, int m, int n, int k,
                                      const float *alpha, DevicePtr a, int a_type, int lda,
                                      long long a_stride, DevicePtr b, int b_type, int ldb,
                                      long long b_stride, const float *beta, DevicePtr c,
                                      int c_type, int ldc, long long c_stride, int batches,
                                      int compute, int algorithm) {
  return blas_call(__func__, [&] {
    Blas &blas = blas_of(handle);
    Stream &stream = stream_of(blas.stream);
    if (settings().swap_leading) std::swap(lda, ldb);
    require(std::min({m, n, k, batches}) >= 0, INVALID_VALUE, "a negative size");
    require((algorithm >= -1 && algorithm <= 23) || (algorithm >= 99 && algorithm <= 115),
            INVALID_VALUE, "an unknown algorithm %d", algorithm);
    bool narrow = a_type == R_16F || a_type == R_16BF, fast = compute == COMPUTE_32F_FAST_TF32;
    require(a_type == b_type && c_type == R_32F && (narrow || a_type == R_32F) &&
                (compute == COMPUTE_32F || (fast && !narrow)),
            NOT_SUPPORTED, "types %d, %d and %d do not go with computation %d", a_type, b_type,
            c_type, compute);
    require(a_type != R_16BF || blas.context->architecture >= 80, NOT_SUPPORTED,
            "bfloat16 needs sm_80");
    for (const float *scalar : {alpha, beta}) is_pinned(scalar, sizeof *scalar);
    Gemm gemm{operand("A", a, a_type, a_op, m, k, lda, a_stride),
              operand("B", b, b_type, b_op, k, n, ldb, b_stride),
              operand("C", c, c_type, 0, m, n, ldc, c_stride),
              k, batches, *alpha, *beta, fast};
    if (m && n && batches) submit_gemm(blas, stream, gemm);
    count("gemms");
    if (narrow) count("tensor_gemms");
  });
}
