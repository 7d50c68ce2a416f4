// The elementwise functions, in the order of their Rust twins.
#pragma once
#include "threads.cuh"

enum Unary {
  NEG, ABS, EXP, LOG, LOG2, LOG10, LOG1P, EXPM1, SIN, COS, ATAN, ERF, FLOOR, CEIL, ROUND, SIGN,
  SQRT, RSQRT, TANH, SIGMOID, RELU, SOFTPLUS, SILU, GELU, GELU_ERF,
  SILU_GRAD, GELU_GRAD, GELU_ERF_GRAD
};

enum Binary { ADD, SUB, MUL, DIV, POW, MAXIMUM, MINIMUM, EQ, NE, LT, LE, GT, GE };

__device__ __forceinline__ float sigmoid(float x) { return 1.0f / (1.0f + expf(-x)); }

// Beyond this a slope is 0 or 1, and its formula would overflow. NaN stays.
__device__ __forceinline__ float tamed(float x) {
  return x > 100.0f ? 100.0f : x < -100.0f ? -100.0f : x;
}

__device__ __forceinline__ float unary(unsigned op, float x) {
  const float ROOT_HALF = 0.70710678f, GELU_SCALE = 1.59576912f, GELU_CUBE = 0.044715f;
  switch (op) {
  case NEG: return -x;
  case ABS: return fabsf(x);
  case EXP: return expf(x);
  case LOG: return logf(x);
  case LOG2: return log2f(x);
  case LOG10: return log10f(x);
  case LOG1P: return log1pf(x);
  case EXPM1: return expm1f(x);
  case SIN: return sinf(x);
  case COS: return cosf(x);
  case ATAN: return atanf(x);
  case ERF: return erff(x);
  case FLOOR: return floorf(x);
  case CEIL: return ceilf(x);
  case ROUND: return rintf(x);
  case SIGN: return (x > 0.0f) - (x < 0.0f);
  case SQRT: return sqrtf(x);
  case RSQRT: return 1.0f / sqrtf(x);
  case TANH: return tanhf(x);
  case SIGMOID: return sigmoid(x);
  case RELU: return Greatest()(x, 0.0f);
  case SOFTPLUS: return Greatest()(x, 0.0f) + log1pf(expf(-fabsf(x)));
  case SILU: return x / (1.0f + expf(-x));
  case GELU: return x / (1.0f + expf(-GELU_SCALE * (x + GELU_CUBE * x * x * x)));
  case GELU_ERF: return 0.5f * x * erfcf(-x * ROOT_HALF);
  }
  x = tamed(x);
  if (op == SILU_GRAD) return sigmoid(x) * (1.0f + x * sigmoid(-x));
  if (op == GELU_ERF_GRAD)
    return 0.5f * erfcf(-x * ROOT_HALF) + 0.39894228f * x * expf(-0.5f * x * x);
  float inner = GELU_SCALE * (x + GELU_CUBE * x * x * x);
  float slope = GELU_SCALE * (1.0f + 3.0f * GELU_CUBE * x * x);
  return sigmoid(inner) * (1.0f + x * slope * sigmoid(-inner));
}

__device__ __forceinline__ float binary(unsigned op, float a, float b) {
  switch (op) {
  case ADD: return a + b;
  case SUB: return a - b;
  // Never joined to a later sum, so that fusion changes no bit.
  case MUL: return __fmul_rn(a, b);
  case DIV: return a / b;
  case POW: return powf(a, b);
  case MAXIMUM: return Greatest()(a, b);
  default: return -Greatest()(-a, -b);
  }
}

// The commonest ops branch once for all N values, and the rest share one copy of the code.
#define FOR_ALL(OP, value) \
  case OP: \
    UNROLLED(i, N) x[i] = value; \
    return x;

__device__ __noinline__ inline float any_unary(unsigned op, float x) { return unary(op, x); }

template <unsigned N> __device__ __forceinline__ Floats<N> unary(unsigned op, Floats<N> x) {
  switch (op) {
    FOR_ALL(RELU, unary(RELU, x[i]))
    FOR_ALL(SILU, unary(SILU, x[i]))
    FOR_ALL(GELU, unary(GELU, x[i]))
    FOR_ALL(GELU_GRAD, unary(GELU_GRAD, x[i]))
  }
  UNROLLED(i, N) x[i] = any_unary(op, x[i]);
  return x;
}

template <unsigned N>
__device__ __forceinline__ Floats<N> binary(unsigned op, Floats<N> x, Floats<N> y) {
  switch (op) {
    FOR_ALL(ADD, binary(ADD, x[i], y[i]))
    FOR_ALL(MUL, binary(MUL, x[i], y[i]))
  }
  UNROLLED(i, N) x[i] = binary(op, x[i], y[i]);
  return x;
}
