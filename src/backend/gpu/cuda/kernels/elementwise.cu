// Constants and random numbers.
#include "threads.cuh"

extern "C" __global__ void constant(unsigned *to, unsigned bits) {
  await_earlier_kernels();
  if (grid_thread() == 0) *to = bits;
}

// From here on, the twins of `Random` and `Mask`. This is the draw after `skipped` others.
__device__ __forceinline__ u64 split_mix(u64 bits, u64 skipped = 0) {
  bits += (skipped + 1) * 0x9e3779b97f4a7c15ull;
  bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9ull;
  bits = (bits ^ bits >> 27) * 0x94d049bb133111ebull;
  return bits ^ bits >> 31;
}

__device__ __forceinline__ u64 keyed(const unsigned *key) {
  return split_mix(key[0] | (u64)key[1] << 32) ^ (key[2] | (u64)key[3] << 32);
}

__device__ __forceinline__ double uniform(u64 state, u64 skipped) {
  return (double)(split_mix(state, skipped) >> 40) / 16777216.0;
}

extern "C" __global__ void draw(const unsigned *key, float *to, unsigned count, unsigned normal) {
  await_earlier_kernels();
  u64 state = keyed(key);
  BY_THREAD(i, count) {
    if (normal) {
      double radius = sqrt(-2.0 * log(1.0 - uniform(state, 2ull * i)));
      to[i] = (float)(radius * cos(6.283185307179586 * uniform(state, 2ull * i + 1)));
    } else {
      to[i] = (float)uniform(state, i);
    }
  }
}

extern "C" __global__ void draw_integers(const unsigned *key, unsigned *to, unsigned count,
                                         unsigned low, unsigned span) {
  await_earlier_kernels();
  u64 state = keyed(key);
  BY_THREAD(i, count) {
    u64 bits = split_mix(state, i);
    to[i] = low + (unsigned)(((bits >> 32) * span + ((bits & 0xffffffffu) * span >> 32)) >> 32);
  }
}

__device__ __forceinline__ unsigned murmur(unsigned bits) {
  bits = (bits ^ bits >> 16) * 0x85ebca6bu;
  bits = (bits ^ bits >> 13) * 0xc2b2ae35u;
  return bits ^ bits >> 16;
}

extern "C" __global__ void dropout(const float *x, const unsigned *key, float *to, unsigned count,
                                   unsigned dropped, float factor) {
  await_earlier_kernels();
  u64 salts = split_mix(keyed(key));
  BY_THREAD(i, count) {
    unsigned bits = murmur(murmur(i ^ (unsigned)salts) ^ (unsigned)(salts >> 32));
    to[i] = x[i] * (bits >> 8 < dropped ? 0.0f : factor);
  }
}

extern "C" __global__ void advance_key(IN_PLACE View key, Guard guard) {
  await_earlier_kernels();
  if (grid_thread() != 0 || guard.tripped()) return;
  if (++key.at<unsigned>(2) == 0) ++key.at<unsigned>(3);
}
