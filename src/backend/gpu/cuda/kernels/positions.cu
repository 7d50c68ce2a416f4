// The ops that tell attention of positions.
#include "rope.cuh"

extern "C" __global__ void causal_mask(const float *x, float *to, unsigned count, unsigned queries,
                                       unsigned keys, int past) {
  await_earlier_kernels();
  BY_THREAD(i, count) {
    to[i] = i % keys <= (long long)(i / keys % queries) + past ? x[i] : minus_infinity();
  }
}

extern "C" __global__ void rope(IN_PLACE Rope rope, float *to) {
  await_earlier_kernels();
  BY_THREAD(number, rope.pairs) rope.store(number, to);
}
