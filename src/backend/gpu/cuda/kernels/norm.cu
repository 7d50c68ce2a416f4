// Ops that normalise rows. A block takes a row.
#include "shares.cuh"

extern "C" __global__ void softmax(IN_PLACE Rows x, IN_PLACE Rows mask, float *to, unsigned rows,
                                   float scale, unsigned logarithm) {
  await_earlier_kernels();
  unsigned n = x.length;
  BY_BLOCK(row, rows) {
    const float *values = x.row(row), *added = mask.given() ? mask.row(row) : nullptr;
    unsigned step = mask.step;
    auto score = [=](unsigned i) {
      float more = added ? added[i * step] : 0.0f;
      return more == minus_infinity() ? more : __fmul_rn(values[i], scale) + more;
    };
    Shares shares(n, score);
    WITHIN_BLOCK(i, n) {
      to[row * n + i] = logarithm ? shares.logarithm_of(score(i)) : shares.of(score(i));
    }
  }
}

// Sums are in float64, so that a large mean or a huge value costs no accuracy.
struct Moments {
  // The mean is in two parts, the second being what a float32 leaves out.
  float mean, rest, scale;

  __device__ __forceinline__ Moments(const float *x, unsigned n, bool centred, float eps) {
    double sum = 0.0, squares = 0.0;
    if (centred) {
      WITHIN_BLOCK(i, n) sum += x[i];
      sum = over_block(sum, Sum()) / n;
    }
    WITHIN_BLOCK(i, n) squares += (x[i] - sum) * (x[i] - sum);
    mean = sum;
    rest = sum - mean;
    scale = 1.0 / sqrt(over_block(squares, Sum()) / n + eps);
  }

  __device__ __forceinline__ float normal(float x) const { return (x - mean - rest) * scale; }
};

extern "C" __global__ void normalise(IN_PLACE Rows x, const float *weight, const float *bias,
                                     float *to, unsigned rows, unsigned centred, float eps) {
  await_earlier_kernels();
  unsigned n = x.length;
  BY_BLOCK(row, rows) {
    const float *values = x.row(row);
    Moments moments(values, n, centred, eps);
    WITHIN_BLOCK(i, n) {
      float normal = moments.normal(values[i]);
      to[row * n + i] = normal * (weight ? weight[i] : 1.0f) + (bias ? bias[i] : 0.0f);
    }
  }
}

extern "C" __global__ void normalise_backward(IN_PLACE Rows x, IN_PLACE Rows gradient,
                                              const float *weight, float *to, unsigned rows,
                                              unsigned centred, float eps) {
  await_earlier_kernels();
  unsigned n = x.length;
  BY_BLOCK(row, rows) {
    const float *values = x.row(row), *grads = gradient.row(row);
    auto grad = [=](unsigned i) { return __fmul_rn(grads[i], weight ? weight[i] : 1.0f); };
    Moments moments(values, n, centred, eps);
    float shift = 0.0f, stretch = 0.0f;
    WITHIN_BLOCK(i, n) {
      shift += grad(i);
      stretch += grad(i) * moments.normal(values[i]);
    }
    shift = centred ? over_block(shift, Sum()) / n : 0.0f;
    stretch = over_block(stretch, Sum()) / n;
    WITHIN_BLOCK(i, n) {
      to[row * n + i] = (grad(i) - shift - moments.normal(values[i]) * stretch) * moments.scale;
    }
  }
}
