// Flash attention over float16 keys and values, on tensor cores. Heads have up to STRETCHES times 64
// values. Queries and weights are split into two float16 parts each, which keep 22 bits.
//
// A warp takes 16 queries, and meets the keys 32 at a time. A sum's terms may come in any order, so
// each thread takes neighbouring ones, and loads its fragments straight from memory.
#include "halves.cuh"
#include "visible.cuh"

constexpr unsigned WARPS = 4, OWNED = 16, MET = 32;
// Weights are multiplied by this, which keeps small ones in float16's range.
constexpr float LIFT = 16384.0f;

// Four threads share two queries, eight apart.
__device__ __forceinline__ unsigned quad() { return lane() / 4; }
__device__ __forceinline__ unsigned in_quad() { return lane() % 4; }

// The keys whose scores a thread has, among those that are met.
__device__ __forceinline__ unsigned own_key(unsigned i) {
  return i / 2 * 8 + 2 * in_quad() + i % 2;
}

// A thread's share of 16 by 16 float32 values, as a left operand.
struct Left {
  unsigned parts[2][4];

  // Each has two neighbours of the first query, and two of the second.
  __device__ __forceinline__ void set(Four early, Four late) {
    UNROLLED(half, 2) {
      Four x = half ? late : early;
      UNROLLED(part, 2) {
        uint2 packed = narrowed(F16, x);
        parts[part][2 * half] = packed.x, parts[part][2 * half + 1] = packed.y;
        Four taken = widened(F16, packed.x, packed.y);
        UNROLLED(i, 4) x[i] -= taken[i];
      }
    }
  }

  __device__ __forceinline__ void add_product(unsigned early, unsigned late, Four &sums) const {
    UNROLLED(part, 2) multiply_fragments(parts[1 - part], early, late, sums.values);
  }
};

// What a warp's queries attend to.
struct Context {
  const Scores &s;
  Keyed k, v;
  const int *pages;

  // Eight values of a key, or zeros if there are none.
  __device__ __forceinline__ uint4 load(const Keyed &x, unsigned place, unsigned column,
                                        bool exists) const {
    return exists && column < s.q.length ? ((const uint4 *)x.at(place))[column / 8] : uint4{};
  }
};

// One query in float32, for what parts get wrong: huge values, infinities, and NaN in a hidden key.
__device__ __forceinline__ void attend_slowly(const Scores &s, const Context &context, unsigned row,
                                           float *to) {
  constexpr unsigned OWN = 2 * STRETCHES;
  Visible visible = s.visible(row, true);
  Running running;
  float sums[OWN] = {};
  running.start();
  for (unsigned key = visible.keys.start; key < visible.keys.reach; key++) {
    float added = visible.added(key), dot = 0.0f;
    if (added == minus_infinity()) continue;
    unsigned place = s.place(context.pages, key);
    auto value = [=](const Keyed &x, unsigned at) {
      return at < s.q.length ? half_to_float(((const unsigned short *)x.at(place))[at]) : 0.0f;
    };
    for (unsigned at = lane(); at < s.q.length; at += WARP)
      dot += s.q.row(row)[at] * value(context.k, at);
    float score = s.score(over_warp(dot, Sum()), added);
    float fading = running.raise(score), weight = running.weight(score);
    running.total += weight;
    UNROLLED(i, OWN) sums[i] = sums[i] * fading + weight * value(context.v, i * WARP + lane());
  }
  UNROLLED(i, OWN)
    if (i * WARP + lane() < s.q.length) to[i * WARP + lane()] = sums[i] / running.divisor();
}

// A thread's share of a warp's queries.
struct Queries {
  Visible visible[2];
  Running running[2];
  float scales[2];
  Left fragments[4 * STRETCHES];
  // Of a stretch, the thread has the 16 columns from 16 times its place in the quad: two for each of
  // these, eight apart.
  Four sums[STRETCHES][8];

  __device__ __forceinline__ Queries(const Scores &s, unsigned first, unsigned count) : sums{} {
    Four values[2][4 * STRETCHES];
    UNROLLED(own, 2) {
      unsigned row = quad() + 8 * own;
      const float *query = s.q.row(first + min(row, count - 1));
      visible[own] = s.visible(first + row, row < count), running[own].start();
      float greatest = 0.0f;
      UNROLLED(step, 4 * STRETCHES) {
        unsigned column = step / 2 * 32 + 8 * in_quad() + step % 2 * 4;
        values[own][step] = Four::from(query + column, column < s.q.length ? 4 : 0);
        greatest = finite_bound(greatest, values[own][step]);
      }
      RowScale scale(over_warp<4>(greatest, Greatest()), F16);
      UNROLLED(step, 4 * STRETCHES) values[own][step] = scale.divided(values[own][step]);
      scales[own] = scale.value();
    }
    UNROLLED(step, 4 * STRETCHES) {
      Four a = values[0][step], b = values[1][step];
      fragments[step].set({a[0], a[1], b[0], b[1]}, {a[2], a[3], b[2], b[3]});
    }
  }

  // Takes the keys from `first`, but none from `reach`.
  __device__ __forceinline__ void meet(const Context &context, unsigned first, unsigned reach) {
    const Scores &s = context.s;
    unsigned place = s.place(context.pages, first);
    Four scores[MET / 8] = {};
    UNROLLED(run, 2 * STRETCHES) UNROLLED(eight, MET / 8) {
      unsigned key = 8 * eight + quad(), column = 32 * run + 8 * in_quad();
      uint4 bits = context.load(context.k, place + key, column, first + key < reach);
      fragments[2 * run].add_product(bits.x, bits.y, scores[eight]);
      fragments[2 * run + 1].add_product(bits.z, bits.w, scores[eight]);
    }

    float fading[2];
    UNROLLED(own, 2) {
      const Visible &sees = visible[own];
      bool sees_all = !sees.mask && sees.keys.start <= first && first + MET <= sees.keys.reach;
      auto score = [&](unsigned i) -> float & { return scores[i / 2][2 * own + i % 2]; };
      UNROLLED(i, MET / 4) score(i) *= scales[own];
      if (sees_all) UNROLLED(i, MET / 4) score(i) *= s.scale;
      else UNROLLED(i, MET / 4) score(i) = s.score(score(i), sees.added(first + own_key(i)));
      float greatest = minus_infinity();
      UNROLLED(i, MET / 4) greatest = fmaxf(greatest, score(i));
      fading[own] = running[own].raise(over_warp<4>(greatest, Greater()));
      UNROLLED(i, MET / 4) running[own].total += score(i) = running[own].weight(score(i)) * LIFT;
    }
    Left weights[MET / 16];
    UNROLLED(step, MET / 16) weights[step].set(scores[2 * step], scores[2 * step + 1]);

    UNROLLED(stretch, STRETCHES) {
      unsigned words[MET / 4][4];
      UNROLLED(i, MET / 4) {
        unsigned key = own_key(i), column = 64 * stretch + 8 * quad();
        uint4 bits = context.load(context.v, place + key, column, first + key < reach);
        words[i][0] = bits.x, words[i][1] = bits.y, words[i][2] = bits.z, words[i][3] = bits.w;
      }
      UNROLLED(column, 8) {
        auto pair = [&](unsigned i) {
          unsigned halves = column % 2 ? 0x7632 : 0x5410;
          return __byte_perm(words[i][column / 2], words[i + 1][column / 2], halves);
        };
        // Tensor cores round toward zero, so they add only a few terms.
        Four more = {}, &all = sums[stretch][column];
        UNROLLED(step, MET / 16)
          weights[step].add_product(pair(4 * step), pair(4 * step + 2), more);
        UNROLLED(i, 4) all[i] = fmaf(all[i], fading[i / 2], more[i]);
      }
    }
  }

  // Says whether all that the thread has written can be trusted.
  __device__ __forceinline__ bool store(float *to, unsigned count, unsigned size) {
    float poison = 0.0f;
    UNROLLED(own, 2) {
      running[own].total = over_warp<4>(running[own].total, Sum());
      float factor = 1.0f / running[own].divisor();
      unsigned row = quad() + 8 * own;
      UNROLLED(stretch, STRETCHES) UNROLLED(run, 4) {
        unsigned column = 64 * stretch + 16 * in_quad() + 4 * run;
        Four x;
        UNROLLED(i, 4) x[i] = sums[stretch][run % 2 * 4 + i][2 * own + run / 2] * factor;
        if (row >= count || column >= size) continue;
        x.store(to + row * size + column, 4);
        UNROLLED(i, 4) poison = fmaf(x[i], 0.0f, poison);
      }
    }
    return poison == 0.0f && fmaxf(scales[0], scales[1]) < WIDE_ROW;
  }
};

// The strides are those from key to key. The warps of a block have the same keys in the L1 cache.
extern "C" __global__ void __launch_bounds__(WARPS * WARP, STRETCHES == 1 ? 3 : 2)
attend_halves(IN_PLACE Scores s, float *to, unsigned k_stride, unsigned v_stride, Guard guard) {
  await_earlier_kernels();
  unsigned groups = s.items * s.groups, group = blockIdx.x % groups, size = s.q.length;
  // Late queries see the most keys, so they start first.
  unsigned top = ((gridDim.x - 1 - blockIdx.x) / groups * WARPS + threadIdx.x / WARP) * OWNED;
  if (guard.tripped() || top >= s.per_group()) return;
  unsigned first = group * s.per_group() + top, count = min(s.per_group() - top, OWNED);
  Context context = {s, {s, s.k, group, k_stride}, {s, s.v, group, v_stride}, s.pages_of(group)};

  bool is_right = context.k.is_aligned() && context.v.is_aligned();
  if (is_right) {
    Queries own(s, first, count);
    Keys all = s.near(first, count);
    for (unsigned key = all.start / MET * MET; key < all.reach; key += MET)
      own.meet(context, key, all.reach);
    is_right = own.store(to + first * size, count, size);
  }
  if (!__ballot_sync(ALL_LANES, !is_right)) return;
  __syncwarp();
  for (unsigned row = first; row < first + count; row++)
    attend_slowly(s, context, row, to + row * size);
}
