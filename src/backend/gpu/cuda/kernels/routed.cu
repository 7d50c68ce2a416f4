// Products in which each row has the weights of the expert that its index names.
#include "blocks.cuh"
#include "threads.cuh"

constexpr unsigned COLUMNS = 4;

// `weights` is [experts, n, k], and `x` is dense. A block takes a few columns of one row.
extern "C" __global__ void routed_linear(IN_PLACE Rows weights, const int *experts, const float *x,
                                         float *to, unsigned rows, unsigned n, Guard guard) {
  await_earlier_kernels();
  if (guard.tripped()) return;
  const View &all = weights.starts;
  unsigned across = (n + COLUMNS - 1) / COLUMNS, k = weights.length;
  BY_BLOCK(item, rows * across) {
    unsigned row = item / across, first = item % across * COLUMNS, starts[COLUMNS];
    UNROLLED(i, COLUMNS) starts[i] = all.offset(experts[row] * n + min(first + i, n - 1));
    float sums[COLUMNS] = {};
    WITHIN_BLOCK(at, k) {
      float value = x[row * k + at];
      UNROLLED(i, COLUMNS)
        sums[i] += value * value_of(all.dtype, all.data, starts[i] + at * weights.step);
    }
    UNROLLED(i, COLUMNS) {
      float total = over_block(sums[i], Sum());
      if (threadIdx.x == 0 && first + i < n) to[row * n + first + i] = total;
    }
  }
}

// A thread takes one weight, and adds the rows of its expert in order.
extern "C" __global__ void routed_backward(const int *experts, const float *x,
                                           const float *gradient, float *to, unsigned count,
                                           unsigned rows, unsigned n, unsigned k) {
  await_earlier_kernels();
  BY_THREAD(i, count) {
    unsigned expert = i / k / n, column = i / k % n;
    float sum = 0.0f;
    for (unsigned row = 0; row < rows; row++)
      if ((unsigned)experts[row] == expert) sum += gradient[row * n + column] * x[row * k + i % k];
    to[i] = sum;
  }
}
