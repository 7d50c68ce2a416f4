// Splits float32 rows into 16-bit parts that add up to them, so that tensor cores can multiply 22
// bits of each value (Ootomo and Yokota, 2022).
#include "halves.cuh"

// `to` is [parts, rows, width], of type `half`. A row is first divided by its entry in `scales`.
extern "C" __global__ void split_rows(IN_PLACE Rows x, unsigned short *to, float *scales,
                                      unsigned rows, unsigned width, unsigned parts,
                                      unsigned half) {
  await_earlier_kernels();
  unsigned n = x.length;
  BY_BLOCK(row, rows) {
    const float *values = x.row(row);
    float greatest = 0.0f;
    FOURS_IN_BLOCK(i, n) greatest = finite_bound(greatest, Four::from(values + i, n - i));
    RowScale scale(over_block(greatest, Greatest()), half);
    if (threadIdx.x == 0) scales[row] = scale.value();
    FOURS_IN_BLOCK(i, n) {
      Four run = scale.divided(Four::from(values + i, n - i));
      for (unsigned part = 0; part < parts; part++) {
        uint2 packed = narrowed(half, run);
        *(uint2 *)(to + (part * rows + row) * width + i) = packed;
        Four taken = widened(half, packed.x, packed.y);
        UNROLLED(j, 4) run[j] = (run[j] - taken[j]) * lesser_factor(half);
      }
    }
  }
}
