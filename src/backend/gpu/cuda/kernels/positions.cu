// The ops that tell attention of positions.
#include "threads.cuh"

extern "C" __global__ void causal_mask(const float *x, float *to, unsigned count, unsigned queries,
                                       unsigned keys, int past) {
  await_earlier_kernels();
  BY_THREAD(i, count) {
    to[i] = i % keys <= (long long)(i / keys % queries) + past ? x[i] : minus_infinity();
  }
}

// The angle is in float64, since a late position rotates a pair many thousands of times.
extern "C" __global__ void rope(IN_PLACE Rows x, IN_PLACE View positions, const float *factors,
                                float *to, unsigned count, unsigned dims, unsigned adjacent,
                                double scale, double ratio) {
  await_earlier_kernels();
  const double TURN = 6.283185307179586;
  BY_THREAD(i, count) {
    unsigned row = i / x.length, column = i % x.length, apart = adjacent ? 1 : dims / 2;
    const float *values = x.row(row);
    if (column >= dims) {
      to[i] = values[column];
      continue;
    }
    unsigned pair = adjacent ? column / 2 : column % apart;
    bool first = adjacent ? column % 2 == 0 : column < apart;
    double angle =
        positions.dtype == I32 ? (double)positions.at<int>(row) : positions.at<float>(row);
    angle *= scale / (factors ? factors[pair] : 1.0f);
    // Each pair's frequency is `ratio` times that of the one before.
    double power = ratio;
    for (unsigned bits = pair; bits; bits /= 2, power *= power) angle *= bits % 2 ? power : 1.0;
    float rest = angle - TURN * rint(angle / TURN);
    float partner = first ? -values[column + apart] : values[column - apart];
    to[i] = values[column] * cosf(rest) + partner * sinf(rest);
  }
}
