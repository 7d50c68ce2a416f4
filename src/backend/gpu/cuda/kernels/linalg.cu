// What comes before and after a product, and the product for operands that cuBLAS cannot take.
#include "epilogue.cuh"
#include "halves.cuh"
#include "rounding.cuh"
#include "tiles.cuh"

extern "C" __global__ void round_strips(const float *x, unsigned *quants, float2 *factors,
                                        unsigned count) {
  await_earlier_kernels();
  BY_FOURS(i, (count + 4 * WARP - 1) / (4 * WARP) * (4 * WARP))
    round_four(Four::from(x + i, i < count ? 4 : 0), i, count, quants, factors);
}

extern "C" __global__ void finish_product(const float *product,
                                          IN_PLACE Epilogue epilogue, unsigned count) {
  await_earlier_kernels();
  BY_FOURS(i, count) epilogue.finish(i, Four::from(product + i, count - i), count - i);
}

// For the `width` columns from `first`, of `n`: adds the products of the parts that split.cu has
// made of `a`, each [m, width] and the greatest first. Columns have scales if `b` was expanded.
extern "C" __global__ void finish_split(IN_PLACE Rows a, IN_PLACE Rows b, const float *terms,
                                        const float *row_scales, const float *column_scales,
                                        IN_PLACE Epilogue epilogue, unsigned count, unsigned half,
                                        unsigned m, unsigned n, unsigned first, unsigned width) {
  await_earlier_kernels();
  unsigned runs = (width + 3) / 4;
  BY_THREAD(run, m * runs) {
    unsigned row = run / runs, column = run % runs * 4, left = width - column;
    const float *own = terms + row * width + column;
    Four x = Four::from(own, left), rest = {}, scales = {1.0f, 1.0f, 1.0f, 1.0f};
    if (column_scales) scales = Four::from(column_scales + column, left);
    for (unsigned term = 1; term < count; term++)
      rest = binary(ADD, rest, Four::from(own + term * m * width, left));
    float scale = row_scales[row];
    UNROLLED(j, 4) {
      // Beside an infinity, the lesser terms are NaN.
      if (!isinf(x[j])) x[j] += rest[j] * (1.0f / lesser_factor(half));
      x[j] = x[j] * scales[j] * scale;
    }
    if (scale >= WIDE_ROW * (count > 1 ? lesser_factor(F16) : 1.0f)) {
      const float *values = a.row(row);
      UNROLLED(j, 4) {
        unsigned start = b.starts.offset(column + min(j, left - 1));
        x[j] = 0.0f;
#pragma unroll 1
        for (unsigned at = 0; at < b.length; at++)
          x[j] += values[at] * value_of(b.starts.dtype, b.starts.data, start + at * b.step);
      }
    }
    epilogue.finish(row * n + first + column, x, left);
  }
}

// `a` is [batch, m, k] and `b` is [batch, n, k]. A block makes one tile of the result.
extern "C" __global__ void __launch_bounds__(SIDE * SIDE)
multiply_tiles(IN_PLACE Rows a, IN_PLACE Rows b, IN_PLACE Epilogue epilogue, unsigned batch,
               unsigned m, unsigned n, unsigned a_is_dense, unsigned b_is_dense) {
  await_earlier_kernels();
  unsigned down = (m + TILE - 1) / TILE, across = (n + TILE - 1) / TILE;
  BY_BLOCK(tile, batch * down * across) {
    unsigned item = tile / (down * across);
    unsigned top = tile % down * TILE, left = tile / down % across * TILE;
    multiply_tile({a, a_is_dense, item * m + top, m - top, nullptr},
                  {b, b_is_dense, item * n + left, n - left, nullptr},
                  [&](unsigned row, unsigned column, float sum) {
                    epilogue.finish(row * n + left + column, Floats<1>{sum});
                  });
  }
}
