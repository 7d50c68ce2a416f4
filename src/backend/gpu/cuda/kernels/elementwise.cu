// Elementwise ops. Operands have been broadcast to the result.
#include "math.cuh"

extern "C" __global__ void constant(unsigned *to, unsigned bits) {
  await_earlier_kernels();
  if (grid_thread() == 0) *to = bits;
}

extern "C" __global__ void unary_floats(IN_PLACE View x, float *to, unsigned count, unsigned op) {
  await_earlier_kernels();
  BY_FOURS(i, count) unary(op, x.four(i, count - i)).store(to + i, count - i);
}

extern "C" __global__ void unary_integers(IN_PLACE View x, int *to, unsigned count, unsigned op,
                                          Guard guard) {
  await_earlier_kernels();
  if (guard.tripped()) return;
  BY_THREAD(i, count) {
    long long value = x.at<int>(i);
    to[i] = guard.narrow(op == NEG || value < 0 ? -value : value, i);
  }
}

template <class T> __device__ __forceinline__ bool holds(unsigned op, T a, T b) {
  switch (op) {
  case EQ: return a == b;
  case NE: return a != b;
  case LT: return a < b;
  case LE: return a <= b;
  case GT: return a > b;
  default: return a >= b;
  }
}

extern "C" __global__ void binary_floats(IN_PLACE View a, IN_PLACE View b, IN_PLACE View to,
                                         unsigned count, unsigned op) {
  await_earlier_kernels();
  BY_FOURS(i, count) {
    Four x = a.four(i, count - i), y = b.four(i, count - i);
    if (op < EQ) x = binary(op, x, y);
    else UNROLLED(j, 4) x[j] = __uint_as_float(holds(op, x[j], y[j]));
    to.store(i, x, count - i);
  }
}

extern "C" __global__ void binary_integers(IN_PLACE View a, IN_PLACE View b, IN_PLACE View to,
                                           unsigned count, unsigned op, Guard guard) {
  await_earlier_kernels();
  if (guard.tripped()) return;
  BY_THREAD(i, count) {
    long long x = a.at<int>(i), y = b.at<int>(i), z;
    switch (op) {
    case ADD: z = x + y; break;
    case SUB: z = x - y; break;
    case MUL: z = x * y; break;
    case MAXIMUM: z = x > y ? x : y; break;
    case MINIMUM: z = x < y ? x : y; break;
    default: z = holds(op, x, y);
    }
    to.at<int>(i) = guard.narrow(z, i);
  }
}

extern "C" __global__ void divmod(IN_PLACE View a, IN_PLACE View b, unsigned *to, unsigned count,
                                  unsigned remainder, Guard guard) {
  await_earlier_kernels();
  if (guard.tripped()) return;
  BY_THREAD(i, count) {
    bool whole = a.dtype == I32;
    double x = whole ? (double)a.at<int>(i) : (double)a.at<float>(i);
    double y = whole ? (double)b.at<int>(i) : (double)b.at<float>(i);
    double rest = fmod(x, y), quotient = y == 0.0 ? x / y : rint((x - rest) / y);
    if (rest * y < 0.0) quotient -= 1.0, rest += y;
    double z = remainder ? rest : quotient;
    if (!whole) to[i] = __float_as_uint((float)z);
    else if (y != 0.0 && z <= 2147483647.0) to[i] = (int)z;
    else guard.fail(i, 0);
  }
}

extern "C" __global__ void choose(IN_PLACE View condition, IN_PLACE View a, IN_PLACE View b,
                                  unsigned *to, unsigned count) {
  await_earlier_kernels();
  BY_THREAD(i, count) {
    to[i] = condition.load(condition.offset(i)) != 0.0f ? a.at<unsigned>(i) : b.at<unsigned>(i);
  }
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
