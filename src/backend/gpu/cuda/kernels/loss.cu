// Cross-entropy. A block takes a row, whose target is a class or else a weight for each class.
#include "shares.cuh"

extern "C" __global__ void cross_entropy(const float *logits, const int *classes,
                                         const float *weights, float *to, unsigned rows,
                                         unsigned n, int ignored, Guard guard) {
  await_earlier_kernels();
  if (guard.tripped()) return;
  BY_BLOCK(row, rows) {
    const float *x = logits + row * n;
    float loss = 0.0f;
    if (!classes || classes[row] != ignored) {
      Shares shares(n, [=](unsigned i) { return x[i]; });
      if (classes) {
        loss = 0.0f - shares.logarithm_of(x[classes[row]]);
      } else {
        WITHIN_BLOCK(i, n) {
          // A class without weight counts for nothing, even if its logit is minus infinity.
          float weight = weights[row * n + i];
          if (weight != 0.0f) loss -= weight * shares.logarithm_of(x[i]);
        }
        loss = over_block(loss, Sum());
      }
    }
    if (threadIdx.x == 0) to[row] = loss;
  }
}

extern "C" __global__ void cross_entropy_backward(const float *logits, const int *classes,
                                                  const float *weights, const float *gradient,
                                                  float *to, unsigned rows, unsigned n,
                                                  int ignored) {
  await_earlier_kernels();
  BY_BLOCK(row, rows) {
    const float *x = logits + row * n;
    if (classes && classes[row] == ignored) {
      WITHIN_BLOCK(i, n) to[row * n + i] = 0.0f;
      continue;
    }
    Shares shares(n, [=](unsigned i) { return x[i]; });
    float total = 1.0f;
    if (!classes) {
      total = 0.0f;
      WITHIN_BLOCK(i, n) total += weights[row * n + i];
      total = over_block(total, Sum());
    }
    WITHIN_BLOCK(i, n) {
      float weight = classes ? (unsigned)classes[row] == i : weights[row * n + i];
      to[row * n + i] = gradient[row] * (total * shares.of(x[i]) - weight);
    }
  }
}
