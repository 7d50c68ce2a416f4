// An optimizer's updates, as `Op::Sgd`, `Op::AdamW`, `Op::Adam` and `Op::RmsProp` define them.
#include "threads.cuh"

// With no decay, an infinite weight makes no NaN.
__device__ __forceinline__ float penalty(float decay, float weight) {
  return decay == 0.0f ? 0.0f : decay * weight;
}

extern "C" __global__ void sgd(float *weight, float *velocity, const float *gradient,
                               const float *numbers, unsigned count, unsigned nesterov,
                               Guard guard) {
  await_earlier_kernels();
  if (guard.tripped()) return;
  float scale = numbers[0], decay = numbers[1], rate = numbers[2], momentum = numbers[3];
  BY_THREAD(i, count) {
    float step = gradient[i] * scale + penalty(decay, weight[i]);
    if (velocity) {
      float moved = velocity[i] = momentum * velocity[i] + step;
      step = nesterov ? step + momentum * moved : moved;
    }
    weight[i] -= rate * step;
  }
}

extern "C" __global__ void adam(float *weight, float *mean, float *square, const float *gradient,
                                const float *numbers, unsigned count, unsigned decoupled,
                                Guard guard) {
  await_earlier_kernels();
  if (guard.tripped()) return;
  float scale = numbers[0], rate = numbers[2];
  float kept = decoupled ? numbers[1] : 1.0f, decay = decoupled ? 0.0f : numbers[1];
  float a = numbers[3], b = numbers[4], c = numbers[5], correction = numbers[6], eps = numbers[7];
  BY_FOURS(i, count) {
    unsigned left = count - i;
    Four w = Four::from(weight + i, left), g = Four::from(gradient + i, left);
    Four m = Four::from(mean + i, left), s = Four::from(square + i, left);
    UNROLLED(j, 4) {
      g[j] = g[j] * scale + penalty(decay, w[j]);
      m[j] += a * (g[j] - m[j]), s[j] = b * s[j] + c * g[j] * g[j];
      w[j] = kept * w[j] - rate * m[j] / (sqrtf(s[j]) * correction + eps);
    }
    w.store(weight + i, left), m.store(mean + i, left), s.store(square + i, left);
  }
}

extern "C" __global__ void rmsprop(float *weight, float *square, float *velocity, float *mean,
                                   const float *gradient, const float *numbers, unsigned count,
                                   Guard guard) {
  await_earlier_kernels();
  if (guard.tripped()) return;
  float scale = numbers[0], decay = numbers[1], rate = numbers[2];
  float a = numbers[3], b = numbers[4], momentum = numbers[5], eps = numbers[6];
  BY_THREAD(i, count) {
    float g = gradient[i] * scale + penalty(decay, weight[i]);
    float variance = square[i] = a * square[i] + b * g * g;
    if (mean) {
      float centre = mean[i] += b * (g - mean[i]);
      variance -= centre * centre;
      if (variance < 0.0f) variance = 0.0f;
    }
    float step = g / (sqrtf(variance) + eps);
    if (velocity) step = velocity[i] = momentum * velocity[i] + step;
    weight[i] -= rate * step;
  }
}
