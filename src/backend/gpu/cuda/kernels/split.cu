// Splits rows of type DTYPE into 16-bit parts that add up to them, so that tensor cores can
// multiply 22 bits of each value (Ootomo and Yokota, 2022).
#include "chunks.cuh"
#include "threads.cuh"

typedef Chunk<DTYPE> Values;

// Calls `take` with each of this thread's runs, and its place. The last may end in zeros.
template <class Take>
__device__ __forceinline__ void each_run(const byte *row, unsigned k, Take take) {
  if (has_chunks<DTYPE>((u64)row, k)) {
    WITHIN_BLOCK(chunk, k / (4 * Values::RUNS)) {
      Values values;
      values.load(row, chunk);
      UNROLLED(run, Values::RUNS) take(values.run(chunk, run), Values::place(chunk, run));
    }
    return;
  }
  WITHIN_BLOCK(run, (k + 3) / 4) {
    Four x;
    UNROLLED(i, 4) x[i] = 4 * run + i < k ? value_of(DTYPE, row, 4 * run + i) : 0.0f;
    take(x, 4 * run);
  }
}

// `to` is [parts, rows, width], of type `half`. A row is first divided by its entry in `scales`:
// the power of two that puts its greatest finite value near the top of float16's range.
extern "C" __global__ void split_rows(IN_PLACE Rows x, unsigned short *to, float *scales,
                                      unsigned rows, unsigned width, unsigned parts,
                                      unsigned half) {
  await_earlier_kernels();
  BY_BLOCK(row, rows) {
    u64 blocks = x.starts.offset(row) / block_values(DTYPE);
    const byte *values = (const byte *)x.starts.data + blocks * block_bytes(DTYPE);
    float greatest = 0.0f;
    each_run(values, x.length, [&](Four run, unsigned) {
      UNROLLED(i, 4) greatest = isinf(run[i]) ? greatest : fmaxf(greatest, fabsf(run[i]));
    });
    unsigned exponent = max(__float_as_uint(over_block(greatest, Greatest())) >> 23, 15u) - 14;
    // bfloat16 has float32's range, and must only be kept from rounding up to infinity.
    if (half == BF16) exponent = exponent == 240 ? 128 : 127;
    if (threadIdx.x == 0) scales[row] = __uint_as_float(exponent << 23);
    float inverse = __uint_as_float((254 - exponent) << 23);

    each_run(values, x.length, [&](Four run, unsigned place) {
      UNROLLED(i, 4) run[i] *= inverse;
      for (unsigned part = 0; part < parts; part++) {
        uint2 packed = narrowed(half, run);
        *(uint2 *)(to + (part * rows + row) * width + place) = packed;
        Four taken = widened(half, packed.x, packed.y);
        UNROLLED(i, 4) run[i] = (run[i] - taken[i]) * lesser_factor(half);
      }
    });
  }
}
