// Rounds activations to eight bits as the CPU does, with a scale for each strip of 32.
#pragma once
#include "threads.cuh"

// Rounds the four values from position `i`, of `count`. A whole warp calls it, on neighbouring
// fours. Each half of a strip gets two factors: the scale, and that times the sum of its quants.
__device__ __forceinline__ void round_four(Four x, unsigned i, unsigned count, unsigned *quants,
                                           float2 *factors) {
  // As integers, magnitudes keep their order, and NaN is the greatest. The least one keeps the
  // inverse of the scale finite.
  unsigned bits = __float_as_uint(1e-35f), packed = 0;
  UNROLLED(j, 4) bits = max(bits, __float_as_uint(x[j]) & 0x7fffffffu);
  float greatest = __uint_as_float(over_warp<8>(bits, Greatest())), inverse = 127.0f / greatest;
  bool finite = isfinite(greatest);
  UNROLLED(j, 4) packed |= (finite ? (int)rintf(x[j] * inverse) & 255u : 0) << 8 * j;
  float scale = finite ? greatest * (1.0f / 127.0f) : __uint_as_float(0x7fc00000);
  int sum = over_warp<4>(dot_bytes(packed, 0x01010101, 0), Sum());
  if (i >= count) return;
  quants[i / 4] = packed;
  if (i % 16 == 0) factors[i / 16] = make_float2(scale, scale * sum);
}
