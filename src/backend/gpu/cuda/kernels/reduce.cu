// Reductions. Long ones go in parts, which are joined in a fixed order.
#include "threads.cuh"

enum Reduction { SUM, MEAN, MAX, ARGMAX, SUM_SQUARES };

// Orders values as integers: NaN is the greatest, and of equal values the first.
__device__ __forceinline__ u64 ranked(const View &x, unsigned at, unsigned place) {
  unsigned bits = ((const unsigned *)x.data)[at], key = bits ^ 0x80000000u;
  if (x.dtype == F32) {
    unsigned magnitude = bits & 0x7fffffffu;
    key = magnitude > 0x7f800000u ? ~0u : magnitude == 0 ? 0x80000000u : bits >> 31 ? ~bits : key;
  }
  return (u64)key << 32 | ~place;
}

// What is known of some values. Each reduction uses one of the two.
struct Partial {
  double sum;
  u64 whole;
};

struct Reduce {
  // The axes that stay, and those that are combined, over the same data.
  View kept, combined;
  void *to;
  unsigned op, outputs, count, parts;

  __device__ __forceinline__ bool ranks() const { return op == MAX || op == ARGMAX; }

  __device__ __forceinline__ void join(Partial &all, Partial more) const {
    all.sum += more.sum;
    all.whole = ranks() ? Greatest()(all.whole, more.whole) : all.whole + more.whole;
  }

  __device__ __forceinline__ double term(double x) const { return op == SUM_SQUARES ? x * x : x; }

  __device__ __forceinline__ Partial of(unsigned start, unsigned place) const {
    unsigned at = start + combined.offset(place);
    if (ranks()) return {0.0, ranked(kept, at, place)};
    if (kept.dtype == I32) return {0.0, (u64)(long long)((const int *)kept.data)[at]};
    return {term(((const float *)kept.data)[at]), 0};
  }

  __device__ __forceinline__ void join_lanes(Partial &own) const {
    if (ranks()) own.whole = over_warp(own.whole, Greatest());
    else if (kept.dtype == I32) own.whole = over_warp(own.whole, Sum());
    else own.sum = over_warp(own.sum, Sum());
  }

  __device__ __forceinline__ void store(unsigned output, Partial all, const Guard &guard) const {
    unsigned place = ~(unsigned)all.whole;
    if (op == ARGMAX) ((unsigned *)to)[output] = place;
    else if (op == MAX)
      ((unsigned *)to)[output] = (&kept.at<unsigned>(output))[combined.offset(place)];
    else if (kept.dtype == I32) ((int *)to)[output] = guard.narrow(all.whole, output);
    else ((float *)to)[output] = op == MEAN ? all.sum / count : all.sum;
  }
};

// Each part of each output has a warp if its values are neighbours, and otherwise one thread, since
// then the outputs are.
extern "C" __global__ void reduce_parts(IN_PLACE Reduce r, unsigned lanes, Partial *partials,
                                        Guard guard) {
  await_earlier_kernels();
  if (guard.tripped()) return;
  unsigned own_lane = grid_thread() % lanes, items = r.outputs * r.parts;
  for (unsigned item = grid_thread() / lanes; item < items; item += grid_threads() / lanes) {
    unsigned output = item % r.outputs, part = item / r.outputs, start = r.kept.offset(output);
    Partial own = {0.0, 0};
    unsigned place = part * lanes + own_lane, apart = r.parts * lanes;
    // The commonest case, with several loads in flight.
    if (r.kept.dtype == F32 && !r.ranks() && r.combined.rank <= 1) {
      for (; place + 7 * apart < r.count; place += 8 * apart) {
        float x[8];
        UNROLLED(i, 8)
          x[i] = ((const float *)r.kept.data)[start + (place + i * apart) * r.combined.strides[0]];
        UNROLLED(i, 8) own.sum += r.term(x[i]);
      }
    }
    for (; place < r.count; place += apart) r.join(own, r.of(start, place));
    if (lanes > 1) r.join_lanes(own);
    if (own_lane != 0) continue;
    if (r.parts > 1) partials[output * r.parts + part] = own;
    else r.store(output, own, guard);
  }
}

extern "C" __global__ void join_parts(IN_PLACE Reduce r, const Partial *partials, Guard guard) {
  await_earlier_kernels();
  if (guard.tripped()) return;
  BY_WARP(output, r.outputs) {
    Partial own = {0.0, 0};
    for (unsigned part = lane(); part < r.parts; part += WARP)
      r.join(own, partials[output * r.parts + part]);
    r.join_lanes(own);
    if (lane() == 0) r.store(output, own, guard);
  }
}

// Each round finds the greatest value below that of the last.
extern "C" __global__ void top_k(IN_PLACE View x, unsigned *to, unsigned rows, unsigned n,
                                 unsigned k, unsigned ascending) {
  await_earlier_kernels();
  u64 flip = ascending ? ~0ull << 32 : 0;
  BY_BLOCK(row, rows) {
    u64 last = 0, own = 0;
    for (unsigned round = 0; round < k; round++) {
      // Only the thread whose best was taken has to look again.
      if (own == last) {
        own = 0;
        WITHIN_BLOCK(place, n) {
          u64 rank = ranked(x, row * n + place, place) ^ flip;
          if (round == 0 || rank < last) own = Greatest()(own, rank);
        }
      }
      last = over_block(own, Greatest());
      if (threadIdx.x == 0) to[row * k + round] = ~(unsigned)last;
    }
  }
}

// For many more than a few, keys that sort into the same order.
extern "C" __global__ void rank_values(IN_PLACE View x, u64 *keys, unsigned count, unsigned n,
                                       unsigned ascending) {
  await_earlier_kernels();
  BY_THREAD(i, count) keys[i] = ~ranked(x, i, i % n) ^ (ascending ? ~0ull << 32 : 0);
}

extern "C" __global__ void take_places(const u64 *keys, unsigned *to, unsigned count, unsigned n,
                                       unsigned k) {
  await_earlier_kernels();
  BY_THREAD(i, count) to[i] = keys[i / k * n + i % k];
}

// A thread takes a line of `n` values, which lie `inner` apart.
extern "C" __global__ void scan(const unsigned *x, unsigned *to, unsigned lines, unsigned n,
                                unsigned inner, unsigned product, unsigned reverse,
                                unsigned whole, Guard guard) {
  await_earlier_kernels();
  if (guard.tripped()) return;
  BY_THREAD(line, lines) {
    double total = product;
    for (unsigned step = 0; step < n; step++) {
      unsigned i = (line / inner * n + (reverse ? n - 1 - step : step)) * inner + line % inner;
      double value = whole ? (double)(int)x[i] : (double)__uint_as_float(x[i]);
      total = product ? total * value : total + value;
      if (whole) total = (int)(to[i] = guard.narrow((long long)total, i));
      else to[i] = __float_as_uint((float)total);
    }
  }
}
