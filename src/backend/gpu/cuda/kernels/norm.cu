// Ops that normalise rows. A block takes a row.
#include "moments.cuh"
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

extern "C" __global__ void normalise(IN_PLACE Rows x, Norm norm, float *to, unsigned rows) {
  await_earlier_kernels();
  unsigned n = x.length;
  BY_BLOCK(row, rows) {
    norm.each(x.row(row), n, [=](unsigned i, Four y) {
      if (i < n) y.store(to + row * n + i, n - i);
    });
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
