// The product of a few float32 rows with weights, which is bound by reading the weights.
// DTYPE is their type, and ROWS the most rows that there are. Weights that come in pieces are
// multiplied as integers, by rows that `round_strips` has rounded to eight bits.
#include "chunks.cuh"
#include "epilogue.cuh"

constexpr unsigned COLUMNS = 4, SUMS = ROWS * COLUMNS, MAX_WARPS = 8;

typedef Chunk<DTYPE> Weights;

// In a round a warp takes a chunk for each lane, which is this many values, and this many bytes.
constexpr unsigned SPAN = WARP * 4 * Weights::RUNS;
constexpr unsigned SPAN_BYTES = SPAN / block_values(DTYPE) * block_bytes(DTYPE);
static_assert(SPAN % block_values(DTYPE) == 0, "a round takes whole blocks");

// How many rounds are loaded before the first is used.
constexpr unsigned DEPTH = (ROWS == 1 && Weights::PIECES < 2) || DTYPE == F32 ? 2 : 1;

// The rows, as floats and perhaps rounded. Sixteen quants have a scale, and that times their sum.
struct Activations {
  const float *floats;
  const uint4 *quants;
  const float2 *factors;

  __device__ __forceinline__ Activations plus(unsigned values) const {
    return {floats + values, quants + values / 16, factors + values / 16};
  }
};

// Where one of the `m` rows starts. Repeating the last costs less than a branch between the loads.
__device__ __forceinline__ unsigned row_start(unsigned row, unsigned m, unsigned k) {
  return row ? min(row, m - 1) * k : 0;
}

// Adds the products of a chunk of each column.
template <class W>
__device__ __forceinline__ void add_round(Activations a, const W (&weights)[COLUMNS], unsigned m,
                                          unsigned k, float (&sums)[SUMS]) {
  if constexpr (W::PIECES == 0) {
    UNROLLED(run, W::RUNS) {
      Four w[COLUMNS];
      UNROLLED(column, COLUMNS) w[column] = weights[column].run(lane(), run);
      UNROLLED(row, ROWS) {
        const float *own = a.floats + row_start(row, m, k) + W::place(lane(), 0);
        Four x = Four::of(*(const float4 *)(own + W::place(0, run)));
        UNROLLED(column, COLUMNS) {
          float &sum = sums[row * COLUMNS + column];
          UNROLLED(i, 4) sum = fmaf(x[i], w[column][i], sum);
        }
      }
    }
  } else {
    UNROLLED(piece, W::PIECES) {
      Piece w[COLUMNS];
      UNROLLED(column, COLUMNS) w[column] = weights[column].piece(lane(), piece);
      UNROLLED(row, ROWS) {
        Activations own = a.plus(row_start(row, m, k) + W::start(lane(), 0));
        uint4 loaded = own.quants[W::start(0, piece) / 16];
        float2 factors = own.factors[W::start(0, piece) / 16];
        unsigned x[4] = {loaded.x, loaded.y, loaded.z, loaded.w};
        UNROLLED(column, COLUMNS) {
          int dot = 0;
          UNROLLED(i, 4) dot = dot_bytes(w[column].quants[i], x[i], dot);
          float &sum = sums[row * COLUMNS + column];
          sum = fmaf(w[column].step * factors.x, (float)dot, sum);
          if (W::OFFSET) sum = fmaf(w[column].least, factors.y, sum);
        }
      }
    }
  }
}

// Takes ROUNDS rounds on all the block's columns, which share the loads of `a`, and moves past
// them.
template <unsigned ROUNDS>
__device__ __forceinline__ void add_rounds(Activations &a, const byte *(&b)[COLUMNS], unsigned m,
                                          unsigned k, float (&sums)[SUMS]) {
  Weights weights[ROUNDS][COLUMNS];
  UNROLLED(round, ROUNDS) UNROLLED(column, COLUMNS)
    weights[round][column].load(b[column] + round * SPAN_BYTES, lane());
  UNROLLED(round, ROUNDS) add_round(a.plus(round * SPAN), weights[round], m, k, sums);
  a = a.plus(ROUNDS * SPAN);
  UNROLLED(column, COLUMNS) b[column] += ROUNDS * SPAN_BYTES;
}

// Each warp takes `rounds` rounds, after those of the warps before it.
__device__ __forceinline__ void add_chunks(Activations a, const byte *(&b)[COLUMNS], unsigned m,
                                           unsigned k, unsigned rounds, float (&sums)[SUMS]) {
  unsigned first = threadIdx.x / WARP * rounds, end = min((first + rounds) * SPAN, k);
  unsigned at = first * SPAN + lane() * 4 * Weights::RUNS;
  a = a.plus(first * SPAN);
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
gemv(Activations a, const byte *b, u64 item_stride, u64 row_stride, IN_PLACE Epilogue epilogue,
     unsigned batch, unsigned m, unsigned n, unsigned k, unsigned rounds, unsigned ahead) {
  __shared__ float of_warp[MAX_WARPS][SUMS];
  for (unsigned item = blockIdx.y; item < batch; item += gridDim.y) {
    unsigned first = blockIdx.x * COLUMNS;
    Activations rows = a.plus(item * m * k);
    auto column_at = [=](unsigned i) {
      return b + item * item_stride + min(first + i, n - 1) * row_stride;
    };
    if (threadIdx.x < COLUMNS) prefetch(column_at(threadIdx.x), ahead);
    const byte *columns[COLUMNS];
    UNROLLED(i, COLUMNS) columns[i] = column_at(i);
    bool chunked = (Weights::PIECES > 0 || (u64)rows.floats % sizeof(float4) == 0) &&
                   has_chunks<DTYPE>((u64)columns[0] | row_stride, k);
    await_earlier_kernels();

    float sums[SUMS] = {};
    if (chunked) add_chunks(rows, columns, m, k, rounds, sums);
    else add_singly(rows.floats, columns, m, k, sums);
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
