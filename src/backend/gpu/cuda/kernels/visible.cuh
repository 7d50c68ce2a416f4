// What every kernel of attention shares: who sees whom, and the online softmax.
#pragma once
#include "threads.cuh"

constexpr unsigned PAGE = 64;

// The keys from `start` up to `reach`. They are of the packed sequence that begins at `origin`.
struct Keys {
  unsigned start, reach, origin;
};

// The keys that one query may see.
struct Visible {
  Keys keys;
  unsigned step;
  const float *mask;

  // What is added to a score. Minus infinity hides the key, whatever it holds.
  __device__ __forceinline__ float added(unsigned key) const {
    if (key < keys.start || key >= keys.reach) return minus_infinity();
    return mask ? mask[(key - keys.origin) * step] : 0.0f;
  }
};

// Queries are counted through the heads and the batch, to which `k`, `v` and the rest are
// broadcast. So those of the heads that share their keys (GQA) are neighbours, and share tiles.
struct Scores {
  Rows q, k, v, mask;
  View lengths;
  Rows pages;
  unsigned items, heads, groups, queries, keys, causal, window, packed, sequences, mask_rows;
  float scale, unused;

  __device__ __forceinline__ unsigned per_group() const { return heads / groups * queries; }

  // The keys that the query of `row` may see.
  __device__ __forceinline__ Keys near(unsigned row) const {
    // `after` is just past the key at which the query stands.
    unsigned query = row % queries, after = query + 1, origin = 0, end = 0;
    if (packed) {
      for (unsigned i = 0; i < sequences && end <= query; i++)
        origin = end, end = min(end + (unsigned)lengths.at<int>(i), keys);
      if (end <= query) return {end, end, end};
    } else {
      end = lengths.data ? max(lengths.at<int>(row / (heads * queries)), 0) : keys;
      if (pages.given()) end = min(end, pages.length * PAGE);
      if (causal) after = end + after > queries ? end + after - queries : 0;
    }
    unsigned start = max(after > window ? after - window : 0, origin);
    return {start, causal ? after : min(end, query + window), origin};
  }

  // Keys that cover those which `count` queries from `row` may see.
  __device__ __forceinline__ Keys near(unsigned row, unsigned count) const {
    unsigned first = row - row % queries;
    bool one_head = row + count <= first + queries;
    unsigned reach = near(one_head ? row + count - 1 : first + queries - 1).reach;
    return {one_head ? near(row).start : 0, reach, 0};
  }

  __device__ __forceinline__ Visible visible(unsigned row, bool exists) const {
    Keys own = exists ? near(row) : Keys{0, 0, 0};
    if (!mask.given() || own.start >= own.reach) return {own, 0, nullptr};
    return {own, mask.step, mask.row(row / queries * mask_rows + row % queries - own.origin)};
  }

  // The table of a group's pages, or null.
  __device__ __forceinline__ const int *pages_of(unsigned group) const {
    return pages.given() ? (const int *)pages.row(group / groups) : nullptr;
  }

  // Where a key lies among its group's.
  __device__ __forceinline__ unsigned place(const int *table, unsigned key) const {
    return table ? table[key / PAGE * pages.step] * PAGE + key % PAGE : key;
  }

  __device__ __forceinline__ float score(float dot, float added) const {
    return added == minus_infinity() ? added : dot * scale + added;
  }
};

// The keys or the values of one group, if they are floats in dense rows.
struct Keyed {
  const char *first;
  u64 stride;

  __device__ __forceinline__ Keyed(const Scores &s, const Rows &x, unsigned group, unsigned step) {
    u64 size = x.starts.dtype == F32 ? 4 : 2;
    first = (const char *)x.starts.data + x.starts.offset(group * s.keys) * size;
    stride = step * size;
  }

  __device__ __forceinline__ const char *at(unsigned place) const { return first + place * stride; }
  __device__ __forceinline__ bool is_aligned() const { return ((u64)first | stride) % 16 == 0; }
};

// Unlike `Greatest`, it passes over NaN, which reaches a result through its weight.
struct Greater {
  __device__ __forceinline__ float operator()(float a, float b) const { return fmaxf(a, b); }
};

// The online softmax, which takes its scores a few at a time.
struct Running {
  float top, total;

  __device__ __forceinline__ void start() { top = minus_infinity(), total = 0.0f; }
  __device__ __forceinline__ float shift() const { return top == minus_infinity() ? 0.0f : top; }
  __device__ __forceinline__ float weight(float score) const { return expf(score - shift()); }
  __device__ __forceinline__ float divisor() const { return total == 0.0f ? 1.0f : total; }

  // Makes room for a score of `greatest`, and gives what earlier sums are to be multiplied by.
  __device__ __forceinline__ float raise(float greatest) {
    float before = top;
    top = fmaxf(top, greatest);
    float fading = weight(before);
    total *= fading;
    return fading;
  }
};

// Joins what `parts` shares of one query's keys have come to: their states, and their sums for one
// column. The lists have these strides. The sum that it gives is not yet divided.
__device__ __forceinline__ float joined(const Running *states, unsigned state_stride,
                                        const float *sums, unsigned sum_stride, unsigned parts,
                                        Running &all) {
  all.start();
#pragma unroll 4
  for (unsigned part = 0; part < parts; part++)
    all.top = fmaxf(all.top, states[part * state_stride].top);
  float sum = 0.0f;
#pragma unroll 4
  for (unsigned part = 0; part < parts; part++) {
    Running own = states[part * state_stride];
    float weight = all.weight(own.top);
    all.total = fmaf(weight, own.total, all.total);
    sum = fmaf(weight, sums[part * sum_stride], sum);
  }
  return sum;
}
