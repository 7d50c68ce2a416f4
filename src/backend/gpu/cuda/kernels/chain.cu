// Elementwise ops of one shape, alone or fused. A thread takes four values through a list of
// instructions. All threads branch alike, so no chain needs a kernel of its own.
#include "math.cuh"
#include "move.cuh"

constexpr unsigned THREADS = 256, INSTRUCTIONS = 16, TENSORS = 8;

// An operand's sources are numbered: the results, then the tensors, then this.
constexpr unsigned CONSTANT = INSTRUCTIONS + TENSORS;

enum Kind { UNARY_FLOATS, UNARY_INTEGERS, BINARY_FLOATS, BINARY_INTEGERS, WHERE, CAST, DIVMOD };

struct Operand {
  unsigned source, bits;
};

struct Instruction {
  // For a cast, `op` is the new type. For a divmod, it is whether the remainder is wanted.
  unsigned kind, op;
  // The first operand's type, and whether an instruction after the next one reads the result.
  unsigned dtype, is_kept;
  Operand a, b, c;
  // The size of a value, or 0 if the result is not stored, and the tensor that takes it.
  unsigned stored_bytes, to;
};

// Tensors have been broadcast to the results. Those of 16-bit values are dense.
struct Chain {
  View tensors[TENSORS];
  Instruction instructions[INSTRUCTIONS];
  unsigned reads, length;
};

// Values of every type travel as the bits of floats. These two are for the four from index `i`.
__device__ __forceinline__ Four load_bits(const View &x, unsigned i, unsigned count) {
  if (!is_narrow(x.dtype)) return x.four(i, count);
  const unsigned short *at = (const unsigned short *)x.data + i;
  Four y;
  if (count >= 4 && (u64)at % sizeof(uint2) == 0) {
    uint2 pairs = *(const uint2 *)at;
    UNROLLED(j, 4) y[j] = __uint_as_float((j < 2 ? pairs.x : pairs.y) >> j % 2 * 16 & 0xffff);
  } else {
    UNROLLED(j, 4) y[j] = __uint_as_float(j < count ? at[j] : 0);
  }
  return y;
}

__device__ __forceinline__ void store_bits(const View &to, unsigned i, Four x, unsigned count) {
  if (!is_narrow(to.dtype)) return to.store(i, x, count);
  unsigned short *at = (unsigned short *)to.data + i;
  unsigned bits[4];
  UNROLLED(j, 4) bits[j] = __float_as_uint(x[j]);
  if (count >= 4 && (u64)at % sizeof(uint2) == 0)
    *(uint2 *)at = make_uint2(bits[0] | bits[1] << 16, bits[2] | bits[3] << 16);
  else UNROLLED(j, 4) if (j < count) at[j] = bits[j];
}

template <class T> __device__ __forceinline__ bool holds(unsigned op, T a, T b) {
  switch (op) {
  case EQ: return a == b;
  case NE: return a != b;
  case LT: return a < b;
  case LE: return a <= b;
  case GT: return a > b;
  default: return a >= b;
  }
}

__device__ __forceinline__ long long binary_integers(unsigned op, long long a, long long b) {
  switch (op) {
  case ADD: return a + b;
  case SUB: return a - b;
  case MUL: return a * b;
  case MAXIMUM: return a > b ? a : b;
  case MINIMUM: return a < b ? a : b;
  default: return holds(op, a, b);
  }
}

// An instruction's result for one value, and whether its type holds that.
struct Checked {
  unsigned bits;
  bool fits;
};

__device__ __forceinline__ Checked of_integer(long long x) { return {(unsigned)x, x == (int)x}; }

__device__ __noinline__ Checked divmod(bool is_integer, bool remainder, unsigned a, unsigned b) {
  double x = is_integer ? (double)(int)a : (double)__uint_as_float(a);
  double y = is_integer ? (double)(int)b : (double)__uint_as_float(b);
  double rest = fmod(x, y), quotient = y == 0.0 ? x / y : rint((x - rest) / y);
  if (rest * y < 0.0) quotient -= 1.0, rest += y;
  double z = remainder ? rest : quotient;
  if (!is_integer) return {__float_as_uint((float)z), true};
  return y == 0.0 ? Checked{0, false} : of_integer((long long)z);
}

// Of all but arithmetic on floats.
template <bool HAS_DIVMOD>
__device__ __forceinline__ Checked evaluate(const Instruction &own, unsigned a, unsigned b,
                                            unsigned c) {
  if constexpr (HAS_DIVMOD)
    if (own.kind == DIVMOD) return divmod(own.dtype == I32, own.op, a, b);
  long long x = (int)a;
  switch (own.kind) {
  case UNARY_INTEGERS: return of_integer(own.op == NEG || x < 0 ? -x : x);
  case BINARY_INTEGERS: return of_integer(binary_integers(own.op, x, (int)b));
  case BINARY_FLOATS: return {holds(own.op, __uint_as_float(a), __uint_as_float(b)), true};
  case WHERE: return {(own.dtype == F32 ? a << 1 : a) != 0 ? b : c, true};
  default:
    float value = from_bits(own.dtype, a);
    return overflows(own.op, value) ? Checked{0, false} : Checked{to_bits(own.op, value), true};
  }
}

// It fails with the number of the instruction, counted from `first`, as its position.
template <bool HAS_DIVMOD>
__device__ __forceinline__ void run(const Chain &chain, unsigned count, unsigned first,
                                    bool may_fail, const Guard &guard) {
  await_earlier_kernels();
  if (may_fail && guard.tripped()) return;
  BY_FOURS(i, count) {
    // The last result is in registers. Earlier ones are indexed, which puts them in local memory.
    Four x = {}, kept[INSTRUCTIONS];
#pragma unroll 1
    for (unsigned n = 0; n < chain.length; n++) {
      const Instruction &own = chain.instructions[n];
      auto fetch = [&](const Operand &operand) -> Four {
        float bits = __uint_as_float(operand.bits);
        if (operand.source == CONSTANT) return {bits, bits, bits, bits};
        if (operand.source >= INSTRUCTIONS)
          return load_bits(chain.tensors[operand.source - INSTRUCTIONS], i, count - i);
        if (operand.source + 1 == n) return x;
        return kept[operand.source];
      };
      Four a = fetch(own.a);
      if (own.kind == UNARY_FLOATS) {
        x = unary(own.op, a);
      } else if (Four b = fetch(own.b); own.kind == BINARY_FLOATS && own.op < EQ) {
        x = binary(own.op, a, b);
      } else {
        Four c = fetch(own.c);
        bool fails = false;
        UNROLLED(j, 4) {
          Checked y = evaluate<HAS_DIVMOD>(own, __float_as_uint(a[j]), __float_as_uint(b[j]),
                                           __float_as_uint(c[j]));
          x[j] = __uint_as_float(y.bits);
          fails |= !y.fits && j < count - i;
        }
        if (fails) guard.fail(first + n, 0);
      }
      if (own.is_kept) kept[n] = x;
      if (own.stored_bytes != 0) store_bits(chain.tensors[own.to], i, x, count - i);
    }
  }
}

// Half of an SM's threads must fit its registers, to keep memory busy.
extern "C" __global__ void __launch_bounds__(THREADS, 4)
chain(IN_PLACE Chain chain, unsigned count, unsigned first, unsigned may_fail, Guard guard) {
  run<false>(chain, count, first, may_fail, guard);
}

extern "C" __global__ void chain_with_divmod(IN_PLACE Chain chain, unsigned count, unsigned first,
                                             unsigned may_fail, Guard guard) {
  run<true>(chain, count, first, may_fail, guard);
}
