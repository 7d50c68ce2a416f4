// Expands quantized rows of type DTYPE to float16, for tensor cores. A warp takes a row.
#include "chunks.cuh"
#include "halves.cuh"

typedef Chunk<DTYPE> Values;

// In a round a warp takes a chunk for each lane, which is this many runs of four values.
constexpr unsigned MAX_WARPS = 8, RUNS = WARP * Values::RUNS;

// Calls `take` with each of the thread's runs in the round from `first`, and its number in the round.
template <class Take>
__device__ __forceinline__ void each_run(const byte *row, unsigned first, unsigned k, Take take) {
  if (first + 4 * Values::RUNS * lane() >= k) return;
  row += first / block_values(DTYPE) * block_bytes(DTYPE);
  if (has_chunks<DTYPE>((u64)row, k)) {
    Values values;
    values.load(row, lane());
    UNROLLED(run, Values::RUNS) take(values.run(lane(), run), Values::place(lane(), run) / 4);
    return;
  }
#pragma unroll 1
  for (unsigned run = Values::RUNS * lane(); run < Values::RUNS * (lane() + 1); run++) {
    Four x;
    UNROLLED(i, 4) x[i] = value_of(DTYPE, row, 4 * run + i);
    take(x, run);
  }
}

// `to` is dense. A row is first divided by its entry in `scales`.
extern "C" __global__ void __launch_bounds__(MAX_WARPS * WARP)
expand_rows(IN_PLACE Rows x, uint2 *to, float *scales, unsigned rows) {
  // A lane's runs go through here, so that the warp stores neighbours. The gaps spread them over the
  // banks.
  __shared__ uint2 rounds[MAX_WARPS][RUNS + RUNS / 8];
  uint2 *round = rounds[threadIdx.x / WARP];
  await_earlier_kernels();
  unsigned k = x.length;
  BY_WARP(row, rows) {
    u64 blocks = x.starts.offset(row) / block_values(DTYPE);
    const byte *values = (const byte *)x.starts.data + blocks * block_bytes(DTYPE);
    if (lane() == 0) prefetch(values, k / block_values(DTYPE) * block_bytes(DTYPE));
    float greatest = 0.0f;
    for (unsigned first = 0; first < k; first += 4 * RUNS)
      each_run(values, first, k, [&](Four x, unsigned) { greatest = finite_bound(greatest, x); });
    RowScale scale(over_warp(greatest, Greatest()), F16);
    if (lane() == 0) scales[row] = scale.value();

    for (unsigned first = 0; first < k; first += 4 * RUNS) {
      each_run(values, first, k, [&](Four run, unsigned number) {
        round[number + number / 8] = narrowed(F16, scale.divided(run));
      });
      __syncwarp();
      UNROLLED(i, Values::RUNS) {
        unsigned number = i * WARP + lane(), at = first + 4 * number;
        if (at < k) to[(row * k + at) / 4] = round[number + number / 8];
      }
      __syncwarp();
    }
  }
}
