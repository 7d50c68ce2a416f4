// The product of a few float32 rows with weights, which is bound by reading the weights.
// DTYPE is their type, and ROWS the most rows that there are.
#include "chunks.cuh"
#include "epilogue.cuh"

constexpr unsigned COLUMNS = 4, SUMS = ROWS * COLUMNS, MAX_WARPS = 8;

typedef Chunk<DTYPE> Weights;

// In a round a warp takes a chunk for each lane, which is this many values, and this many bytes.
constexpr unsigned SPAN = WARP * 4 * Weights::RUNS;
constexpr unsigned SPAN_BYTES = SPAN / block_values(DTYPE) * block_bytes(DTYPE);
static_assert(SPAN % block_values(DTYPE) == 0, "a round takes whole blocks");

// How many rounds are loaded before the first is used.
constexpr unsigned DEPTH = ROWS == 1 || DTYPE == F32 ? 2 : 1;

// Takes ROUNDS rounds on all the block's columns, which share the loads of `a`, and moves past
// them.
template <unsigned ROUNDS>
__device__ __forceinline__ void add_rounds(const float *&a, const byte *(&b)[COLUMNS], unsigned m,
                                          unsigned k, float (&sums)[SUMS]) {
  Weights weights[ROUNDS][COLUMNS];
  UNROLLED(round, ROUNDS) UNROLLED(column, COLUMNS)
    weights[round][column].load(b[column] + round * SPAN_BYTES, lane());
  UNROLLED(round, ROUNDS) UNROLLED(run, Weights::RUNS) {
    Four w[COLUMNS];
    UNROLLED(column, COLUMNS) w[column] = weights[round][column].run(lane(), run);
    UNROLLED(row, ROWS) {
      // Repeating the last row costs less than a branch between the loads.
      const float *own = a + (row ? min(row, m - 1) * k : 0) + Weights::place(lane(), 0);
      Four x = Four::of(*(const float4 *)(own + round * SPAN + Weights::place(0, run)));
      UNROLLED(column, COLUMNS) {
        float &sum = sums[row * COLUMNS + column];
        UNROLLED(i, 4) sum = fmaf(x[i], w[column][i], sum);
      }
    }
  }
  a += ROUNDS * SPAN;
  UNROLLED(column, COLUMNS) b[column] += ROUNDS * SPAN_BYTES;
}

// Each warp takes `rounds` rounds, after those of the warps before it.
__device__ __forceinline__ void add_chunks(const float *a, const byte *(&b)[COLUMNS], unsigned m,
                                           unsigned k, unsigned rounds, float (&sums)[SUMS]) {
  unsigned first = threadIdx.x / WARP * rounds, end = min((first + rounds) * SPAN, k);
  unsigned at = first * SPAN + lane() * 4 * Weights::RUNS;
  a += first * SPAN;
  UNROLLED(column, COLUMNS) b[column] += (u64)first * SPAN_BYTES;
#pragma unroll 1
  for (; at + (DEPTH - 1) * SPAN < end; at += DEPTH * SPAN) add_rounds<DEPTH>(a, b, m, k, sums);
#pragma unroll 1
  for (; DEPTH > 1 && at < end; at += SPAN) add_rounds<1>(a, b, m, k, sums);
}

// For rows that are ragged, or not aligned.
__device__ __forceinline__ void add_singly(const float *a, const byte *const (&b)[COLUMNS],
                                           unsigned m, unsigned k, float (&sums)[SUMS]) {
#pragma unroll 1
  WITHIN_BLOCK(at, k) {
    UNROLLED(column, COLUMNS) {
      float weight = value_of(DTYPE, b[column], at);
      UNROLLED(row, ROWS) sums[row * COLUMNS + column] += a[min(row, m - 1) * k + at] * weight;
    }
  }
}

// Gives each lane the warp's total of the sum with its number, modulo SUMS. At each step a lane
// hands half of its sums to its partner.
__device__ __forceinline__ float scatter_totals(float (&sums)[SUMS]) {
#pragma unroll
  for (unsigned apart = SUMS / 2; apart > 0; apart /= 2) {
    bool upper = lane() & apart;
    UNROLLED(i, SUMS / 2) {
      if (i >= apart) continue;
      float kept = upper ? sums[i + apart] : sums[i], given = upper ? sums[i] : sums[i + apart];
      sums[i] = kept + __shfl_xor_sync(ALL_LANES, given, apart);
    }
  }
#pragma unroll
  for (unsigned apart = SUMS; apart < WARP; apart *= 2)
    sums[0] += __shfl_xor_sync(ALL_LANES, sums[0], apart);
  return sums[0];
}

// `a` is dense [batch, m, k]. `b` is [batch, n, k], with dense rows and these strides in bytes. The
// first `ahead` bytes of each row are fetched while the kernel before is still at work.
extern "C" __global__ void __launch_bounds__(MAX_WARPS * WARP)
gemv(const float *a, const byte *b, u64 item_stride, u64 row_stride, IN_PLACE Epilogue epilogue,
     unsigned batch, unsigned m, unsigned n, unsigned k, unsigned rounds, unsigned ahead) {
  __shared__ float of_warp[MAX_WARPS][SUMS];
  for (unsigned item = blockIdx.y; item < batch; item += gridDim.y) {
    unsigned first = blockIdx.x * COLUMNS;
    const float *rows = a + item * m * k;
    auto column_at = [=](unsigned i) {
      return b + item * item_stride + min(first + i, n - 1) * row_stride;
    };
    if (threadIdx.x < COLUMNS) prefetch(column_at(threadIdx.x), ahead);
    const byte *columns[COLUMNS];
    UNROLLED(i, COLUMNS) columns[i] = column_at(i);
    bool chunked =
        (u64)rows % sizeof(float4) == 0 && has_chunks<DTYPE>((u64)columns[0] | row_stride, k);
    await_earlier_kernels();

    float sums[SUMS] = {};
    if (chunked) add_chunks(rows, columns, m, k, rounds, sums);
    else add_singly(rows, columns, m, k, sums);
    Floats<1> total = {scatter_totals(sums)};
    if (lane() < SUMS) of_warp[threadIdx.x / WARP][lane()] = total[0];
    __syncthreads();
    unsigned row = threadIdx.x / COLUMNS, column = first + threadIdx.x % COLUMNS;
    bool finishes = row < m && column < n;
#pragma unroll 1
    for (unsigned warp = 1; finishes && warp < blockDim.x / WARP; warp++)
      total[0] += of_warp[warp][threadIdx.x];
    __syncthreads();
    if (finishes) epilogue.finish((item * m + row) * n + column, total);
  }
}
