// An optimizer's updates, as `Op::Sgd` and `Op::AdamW` define them.
#include "threads.cuh"

extern "C" __global__ void sgd(float *weight, float *velocity, const float *gradient,
                               const float *numbers, unsigned count, unsigned nesterov,
                               Guard guard) {
  await_earlier_kernels();
  if (guard.tripped()) return;
  float scale = numbers[0], decay = numbers[1], rate = numbers[2], momentum = numbers[3];
  BY_THREAD(i, count) {
    float step = gradient[i] * scale + (decay == 0.0f ? 0.0f : decay * weight[i]);
    if (velocity) {
      float moved = velocity[i] = momentum * velocity[i] + step;
      step = nesterov ? step + momentum * moved : moved;
    }
    weight[i] -= rate * step;
  }
}

extern "C" __global__ void adamw(float *weight, float *mean, float *square, const float *gradient,
                                 const float *numbers, unsigned count, Guard guard) {
  await_earlier_kernels();
  if (guard.tripped()) return;
  float scale = numbers[0], kept = numbers[1], rate = numbers[2];
  float a = numbers[3], b = numbers[4], c = numbers[5], correction = numbers[6], eps = numbers[7];
  BY_FOURS(i, count) {
    unsigned left = count - i;
    Four w = Four::from(weight + i, left), g = Four::from(gradient + i, left);
    Four m = Four::from(mean + i, left), s = Four::from(square + i, left);
    UNROLLED(j, 4) {
      g[j] *= scale;
      m[j] += a * (g[j] - m[j]), s[j] = b * s[j] + c * g[j] * g[j];
      w[j] = kept * w[j] - rate * m[j] / (sqrtf(s[j]) * correction + eps);
    }
    w.store(weight + i, left), m.store(mean + i, left), s.store(square + i, left);
  }
}
