// Copies and conversions.
#include "move.cuh"

extern "C" __global__ void copy_values(IN_PLACE View from, IN_PLACE View to, unsigned count,
                                       Guard guard) {
  await_earlier_kernels();
  if (guard.tripped()) return;
  BY_THREAD(i, count) move_value(from, i, to, i, guard);
}

// The same where both have one 4-byte type.
extern "C" __global__ void copy_words(IN_PLACE View from, IN_PLACE View to, unsigned count,
                                      Guard guard) {
  await_earlier_kernels();
  if (guard.tripped()) return;
  BY_FOURS(i, count) to.store(i, from.four(i, count - i), count - i);
}

// The same from float32 to a dense 16-bit type.
extern "C" __global__ void narrow_floats(IN_PLACE View from, IN_PLACE View to, unsigned count,
                                         Guard guard) {
  await_earlier_kernels();
  if (guard.tripped()) return;
  BY_FOURS(i, count) {
    Four x = from.four(i, count - i);
    unsigned short *at = (unsigned short *)to.data + i;
    bool is_usual = count - i >= 4 && (u64)at % sizeof(uint2) == 0;
    UNROLLED(j, 4) is_usual &= fabsf(x[j]) < 65504.0f;
    if (is_usual) *(uint2 *)at = narrowed(to.dtype, x);
#pragma unroll 1
    for (unsigned j = i; !is_usual && j < min(i + 4, count); j++) move_value(from, j, to, j, guard);
  }
}

// A warp makes a block of Q8_0 or Q4_0.
extern "C" __global__ void quantize(const float *x, byte *to, unsigned dtype, unsigned blocks,
                                    Guard guard) {
  await_earlier_kernels();
  if (guard.tripped()) return;
  BY_WARP(number, blocks) {
    float value = x[number * WARP + lane()];
    // As integers, magnitudes keep their order, and NaN is the greatest.
    unsigned magnitude = __float_as_uint(fabsf(value));
    unsigned holders = __ballot_sync(ALL_LANES, magnitude == over_warp(magnitude, Greatest()));
    float extreme = __shfl_sync(ALL_LANES, value, __ffs(holders) - 1);
    float scale = dtype == Q8_0 ? fabsf(extreme) / 127.0f : extreme / -8.0f;
    unsigned short stored = float_to_half(scale);
    if ((stored & 0x7c00) == 0x7c00) {
      guard.fail(number, __float_as_uint(extreme));
      continue;
    }

    byte *block = to + (u64)number * (dtype == Q8_0 ? 34 : 18);
    if (lane() == 0) *(unsigned short *)block = stored;
    float inverse = scale == 0.0f ? 0.0f : 1.0f / scale, level = __fmul_rn(value, inverse);
    bool vanishes = isinf(inverse);
    if (dtype == Q8_0) {
      block[2 + lane()] = vanishes ? 0 : (int)roundf(level);
    } else {
      int low = vanishes ? 0 : min((int)(level + 8.5f), 15);
      int high = __shfl_xor_sync(ALL_LANES, low, 16);
      if (lane() < 16) block[2 + lane()] = low | high << 4;
    }
  }
}
