// The elementwise ops that follow a product.
#pragma once
#include "math.cuh"

constexpr int MAX_STAGES = 4;

enum StageKind { ABSENT, OF_ONE, OTHER_RIGHT, OTHER_LEFT };

struct Stage {
  const float *other;
  float *to;
  unsigned kind, op;
  // How many values `other` has before it repeats.
  u64 period;
};

// A value that nothing else reads has nowhere to go, and stays in its register.
struct Epilogue {
  float *product;
  Stage stages[MAX_STAGES];

  // For the values from index `i`, of which the first `count` exist. A stage that has no `other`
  // takes the `earlier` values. It gives those of the last stage.
  template <unsigned N>
  __device__ __forceinline__ Floats<N> finish(unsigned i, Floats<N> x, unsigned count = N,
                                              Floats<N> earlier = {}) const {
    if (product) x.store(product + i, count);
#pragma unroll 1
    for (int s = 0; s < MAX_STAGES && stages[s].kind != ABSENT; s++) {
      const Stage &stage = stages[s];
      if (stage.kind == OF_ONE) {
        x = unary(stage.op, x);
      } else {
        unsigned period = stage.period, at = i < period ? i : i % period;
        Floats<N> y;
        if (!stage.other) y = earlier;
        else if (at + N <= period) y = y.from(stage.other + at, N);
        else UNROLLED(j, N) y[j] = stage.other[(at + j) % period];
        x = binary(stage.op, stage.kind == OTHER_LEFT ? y : x, stage.kind == OTHER_LEFT ? x : y);
      }
      if (stage.to) x.store(stage.to + i, count);
    }
    return x;
  }
};
