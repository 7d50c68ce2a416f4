// The products of a few float32 rows with up to three matrices, which are bound by reading those.
// DTYPE is their type, and a block takes up to ROWS rows. Weights that come in pieces are multiplied
// as integers, by rows that are rounded to eight bits.
//
// A launch takes longer than preparing one row does. So with one row, every block normalises and
// rounds it for itself, in shared memory.
#define READS_ONCE
#include "chunks.cuh"
#include "epilogue.cuh"
#include "moments.cuh"
#include "rounding.cuh"

constexpr unsigned COLUMNS = 4, SUMS = ROWS * COLUMNS, MATRICES = 3, THREADS = 512;
// The floats that a block has for its tasks' sums, and the bytes for its row.
constexpr unsigned PARTIALS = 2048, ROW_BYTES = ROWS == 1 ? 36 << 10 : 16;

typedef Chunk<DTYPE> Weights;

// In a round a warp takes a chunk for each lane, which is this many values, and this many bytes.
constexpr unsigned SPAN = WARP * 4 * Weights::RUNS;
constexpr unsigned SPAN_BYTES = SPAN / block_values(DTYPE) * block_bytes(DTYPE);
static_assert(SPAN % block_values(DTYPE) == 0, "a round takes whole blocks");

// How many rounds are loaded before the first is used.
constexpr unsigned DEPTH = (ROWS == 1 && Weights::PIECES < 2) || DTYPE == F32 ? 2 : 1;

// The rows, as floats or else rounded. Sixteen quants have a scale, and that times their sum.
struct Activations {
  const float *floats;
  const uint4 *quants;
  const float2 *factors;

  __device__ __forceinline__ Activations plus(unsigned values) const {
    return {floats + values, quants + values / 16, factors + values / 16};
  }

  __device__ __forceinline__ float value(unsigned at) const {
    if (Weights::PIECES == 0) return floats[at];
    return ((const signed char *)quants)[at] * factors[at / 16].x;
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

// Takes `rounds` rounds from the `first`.
__device__ __forceinline__ void add_chunks(Activations a, const byte *(&b)[COLUMNS], unsigned m,
                                           unsigned k, unsigned first, unsigned rounds,
                                           float (&sums)[SUMS]) {
  unsigned end = min((first + rounds) * SPAN, k);
  unsigned at = first * SPAN + lane() * 4 * Weights::RUNS;
  a = a.plus(first * SPAN);
  UNROLLED(column, COLUMNS) b[column] += (u64)first * SPAN_BYTES;
#pragma unroll 1
  for (; at + (DEPTH - 1) * SPAN < end; at += DEPTH * SPAN) add_rounds<DEPTH>(a, b, m, k, sums);
#pragma unroll 1
  for (; DEPTH > 1 && at < end; at += SPAN) add_rounds<1>(a, b, m, k, sums);
}

// The same for rows that are ragged, or not aligned.
__device__ __forceinline__ void add_singly(Activations a, const byte *const (&b)[COLUMNS],
                                           unsigned m, unsigned k, unsigned first, unsigned rounds,
                                           float (&sums)[SUMS]) {
#pragma unroll 1
  for (unsigned at = first * SPAN + lane(); at < min((first + rounds) * SPAN, k); at += WARP) {
    UNROLLED(column, COLUMNS) {
      float weight = value_of(DTYPE, b[column], at);
      UNROLLED(row, ROWS)
        sums[row * COLUMNS + column] += a.value(row_start(row, m, k) + at) * weight;
    }
  }
}

// Gives each lane the warp's total of the sum with its number, modulo SUMS. At each step a lane
// hands half of its sums to its partner. The order of the terms is the same for any ROWS.
template <unsigned COUNT = SUMS>
__device__ __forceinline__ float scatter_totals(float (&sums)[SUMS]) {
  if constexpr (COUNT > 1) {
    bool odd = lane() & SUMS / COUNT;
    UNROLLED(i, COUNT / 2) {
      float kept = odd ? sums[2 * i + 1] : sums[2 * i], given = odd ? sums[2 * i] : sums[2 * i + 1];
      sums[i] = kept + __shfl_xor_sync(ALL_LANES, given, SUMS / COUNT);
    }
    return scatter_totals<COUNT / 2>(sums);
  }
#pragma unroll
  for (unsigned apart = SUMS; apart < WARP; apart *= 2)
    sums[0] += __shfl_xor_sync(ALL_LANES, sums[0], apart);
  return sums[0];
}

// `b` is [batch, n, k], with dense rows and these strides in bytes. A block takes `units` times
// COLUMNS of those rows. A warp's task is `rounds` rounds of one unit, which has 2^`halvings` tasks.
struct Matrix {
  const byte *b;
  u64 item_stride, row_stride;
  unsigned n, units, halvings, rounds;
  // Where its tasks start among the block's, and how many of its rows the block prefetches.
  unsigned first_task, prefetched;
  Epilogue epilogue;

  __device__ __forceinline__ unsigned column(unsigned unit) const {
    return (blockIdx.x * units + unit) * COLUMNS;
  }

  __device__ __forceinline__ const byte *row(unsigned item, unsigned column) const {
    return b + item * item_stride + min(column, n - 1) * row_stride;
  }
};

struct Matrices {
  Matrix all[MATRICES];
  unsigned count, tasks;
};

// Puts one row into shared memory as the weights want it. If the norm has somewhere to go, that is
// applied first.
__device__ __forceinline__ Activations staged(const float *x, unsigned k, const Norm &norm,
                                              float *normalised) {
  __shared__ uint4 row[ROW_BYTES / sizeof(uint4)];
  float2 *factors = (float2 *)(row + k / 16);
  auto put = [&](unsigned i, Four values) {
    if constexpr (Weights::PIECES > 0) round_four(values, i, k, (unsigned *)row, factors);
    else if (i < k) values.store((float *)row + i, k - i);
  };
  if (normalised) {
    norm.each(x, k, [&](unsigned i, Four values) {
      if (blockIdx.x == 0 && i < k) values.store(normalised + i, k - i);
      put(i, values);
    });
  } else if (Weights::PIECES == 0) {
    return {x, nullptr, nullptr};
  } else {
    constexpr unsigned AT_ONCE = 4;
#pragma unroll 1
    for (unsigned i = 4 * threadIdx.x, apart = 4 * blockDim.x; i - 4 * lane() < k;) {
      Four values[AT_ONCE];
      UNROLLED(j, AT_ONCE) values[j] = Four::from(x + i + j * apart, i + j * apart < k ? 4 : 0);
      UNROLLED(j, AT_ONCE) if (i - 4 * lane() < k) put(i, values[j]), i += apart;
    }
  }
  __syncthreads();
  return {(const float *)row, row, factors};
}

// `a` is dense [batch, m, k]. Blocks along y take ROWS rows of an item each.
extern "C" __global__ void __launch_bounds__(THREADS, ROWS == 1 ? 2 : 1)
gemv(Activations a, IN_PLACE Norm norm, float *normalised, IN_PLACE Matrices matrices,
     unsigned groups, unsigned m, unsigned k) {
  __shared__ float partials[PARTIALS];
  unsigned item = groups == 1 ? blockIdx.y : blockIdx.y / groups;
  unsigned top = (blockIdx.y - item * groups) * ROWS, rows = min(m - top, ROWS);
#pragma unroll 1
  for (unsigned i = 0; i < matrices.count; i++) {
    const Matrix &own = matrices.all[i];
    WITHIN_BLOCK(at, own.prefetched)
      prefetch(own.row(item, own.column(0) + at), k / block_values(DTYPE) * block_bytes(DTYPE));
  }
  await_earlier_kernels();
  a = a.plus((item * m + top) * k);
  if constexpr (ROWS == 1) a = staged(a.floats, k, norm, normalised);

#pragma unroll 1
  for (unsigned task = threadIdx.x / WARP; task < matrices.tasks; task += blockDim.x / WARP) {
    const Matrix &own =
        matrices.all[(task >= matrices.all[1].first_task) + (task >= matrices.all[2].first_task)];
    unsigned number = task - own.first_task, column = own.column(number >> own.halvings);
    unsigned first = (number & ((1 << own.halvings) - 1)) * own.rounds;
    if (column >= own.n) continue;
    const byte *columns[COLUMNS];
    UNROLLED(i, COLUMNS) columns[i] = own.row(item, column + i);
    bool chunked = (Weights::PIECES > 0 || (u64)a.floats % sizeof(float4) == 0) &&
                   has_chunks<DTYPE>((u64)columns[0] | own.row_stride, k);
    float sums[SUMS] = {};
    if (chunked) add_chunks(a, columns, rows, k, first, own.rounds, sums);
    else add_singly(a, columns, rows, k, first, own.rounds, sums);
    float total = scatter_totals(sums);
    if (lane() < SUMS) partials[task * SUMS + lane()] = total;
  }
  __syncthreads();

  // A thread has the same place in each matrix, so an epilogue can use the result of the one before.
#pragma unroll 1
  WITHIN_BLOCK(at, matrices.tasks * SUMS) {
    unsigned unit = at / SUMS, row = at % SUMS / COLUMNS;
    Floats<1> earlier = {};
#pragma unroll 1
    for (unsigned i = 0; i < matrices.count; i++) {
      const Matrix &own = matrices.all[i];
      unsigned column = own.column(unit) + at % COLUMNS;
      if (unit >= own.units || row >= rows || column >= own.n) continue;
      const float *parts = partials + (own.first_task + (unit << own.halvings)) * SUMS + at % SUMS;
      Floats<1> total = {parts[0]};
#pragma unroll 1
      for (unsigned part = 1; part < 1u << own.halvings; part++) total[0] += parts[part * SUMS];
      earlier = own.epilogue.finish((item * m + top + row) * own.n + column, total, 1, earlier);
    }
  }
}
