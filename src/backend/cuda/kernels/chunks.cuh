// A row of weights by chunks: what one thread loads at once, as runs of four neighbouring values.
#pragma once
#include "blocks.cuh"

// `N` words from an even address, in loads that are aligned.
template <unsigned N> struct Words {
  unsigned at[N];

  __device__ __forceinline__ void load(const byte *from) {
    unsigned odd = (u64)from & 2, raw[N + 1];
    const unsigned *words = (const unsigned *)(from - odd);
    UNROLLED(i, N) raw[i] = words[i];
    raw[N] = odd ? *(const unsigned short *)(words + N) : 0;
    UNROLLED(i, N) at[i] = __funnelshift_r(raw[i], raw[i + 1], 8 * odd);
  }
};

// `step * q + least` for each byte q. Putting a byte among a float's bits is several times quicker
// than converting it, and the bias that this adds comes off in the same multiply-add.
template <bool ALL_EIGHT_BITS = false>
__device__ __forceinline__ Four scaled(unsigned bytes, float step, float least) {
  const float bias = ALL_EIGHT_BITS ? 32768.0f : 128.0f;
  float start = fmaf(step, -bias, least);
  Four values;
  UNROLLED(i, 4) {
    unsigned pattern = ALL_EIGHT_BITS ? 0x7404 + (i << 4) : 0x7044 + (i << 8);
    values[i] =
        fmaf(__uint_as_float(__byte_perm(bytes, __float_as_uint(bias), pattern)), step, start);
  }
  return values;
}

constexpr unsigned NIBBLES = 0x0f0f0f0f;

// Each has RUNS runs. `place` says where in the row one starts. Rows start at a multiple of ALIGN.
// This one serves the rarer types, a value at a time.
template <unsigned TYPE> struct Chunk {
  static constexpr unsigned RUNS = 4, ALIGN = 2;
  Four values[RUNS];

  __device__ static unsigned place(unsigned chunk, unsigned run) { return 16 * chunk + 4 * run; }
  __device__ Four run(unsigned, unsigned run) const { return values[run]; }

  __device__ void load(const byte *row, unsigned chunk) {
    UNROLLED(i, 16) values[i / 4][i % 4] = value_of(TYPE, row, 16 * chunk + i);
  }
};

template <> struct Chunk<F32> {
  static constexpr unsigned RUNS = 1, ALIGN = 16;
  float4 values;

  __device__ static unsigned place(unsigned chunk, unsigned) { return 4 * chunk; }
  __device__ void load(const byte *row, unsigned chunk) { values = ((const float4 *)row)[chunk]; }
  __device__ Four run(unsigned, unsigned) const { return Four::of(values); }
};

template <unsigned TYPE> struct Halves {
  static constexpr unsigned RUNS = 2, ALIGN = 16;
  uint4 bits;

  __device__ static unsigned place(unsigned chunk, unsigned run) { return 8 * chunk + 4 * run; }
  __device__ void load(const byte *row, unsigned chunk) { bits = ((const uint4 *)row)[chunk]; }

  __device__ Four run(unsigned, unsigned run) const {
    return run ? widened(TYPE, bits.z, bits.w) : widened(TYPE, bits.x, bits.y);
  }
};

template <> struct Chunk<F16> : Halves<F16> {};
template <> struct Chunk<BF16> : Halves<BF16> {};

template <> struct Chunk<Q8_0> {
  static constexpr unsigned RUNS = 2, ALIGN = 2;
  Words<2> bytes;
  float step;

  __device__ static unsigned place(unsigned chunk, unsigned run) { return 8 * chunk + 4 * run; }

  __device__ void load(const byte *row, unsigned chunk) {
    const byte *block = row + chunk / 4 * 34;
    bytes.load(block + 2 + chunk % 4 * 8), step = half_at(block);
  }

  __device__ Four run(unsigned, unsigned run) const {
    return scaled<true>(bytes.at[run] ^ 0x80808080, step, -128.0f * step);
  }
};

// Blocks of 32 values with four bits or five, and a minimum or none.
template <bool FIFTH_BIT, bool MINIMUM> struct Nibbles {
  static constexpr unsigned RUNS = 4, ALIGN = 2, HEAD = 2 + 2 * MINIMUM + 4 * FIFTH_BIT;
  Words<2> bytes;
  Words<1> fifths;
  float step, least;

  __device__ static unsigned place(unsigned chunk, unsigned run) {
    return chunk / 2 * 32 + chunk % 2 * 8 + run / 2 * 16 + run % 2 * 4;
  }

  __device__ void load(const byte *row, unsigned chunk) {
    const byte *block = row + chunk / 2 * (HEAD + 16);
    bytes.load(block + HEAD + chunk % 2 * 8), step = half_at(block);
    least = MINIMUM ? half_at(block + 2) : step * (FIFTH_BIT ? -16.0f : -8.0f);
    if (FIFTH_BIT) fifths.load(block + HEAD - 4);
  }

  __device__ Four run(unsigned chunk, unsigned run) const {
    unsigned q = bytes.at[run % 2] >> run / 2 * 4 & NIBBLES;
    // The product spreads four bits over four bytes.
    if (FIFTH_BIT) q |= (fifths.at[0] >> place(chunk, run) % 32 & 15) * 0x02040810 & 0x10101010;
    return scaled(q, step, least);
  }
};

template <> struct Chunk<Q4_0> : Nibbles<false, false> {};
template <> struct Chunk<Q4_1> : Nibbles<false, true> {};
template <> struct Chunk<Q5_0> : Nibbles<true, false> {};
template <> struct Chunk<Q5_1> : Nibbles<true, true> {};

// Blocks of 256 values. A chunk has eight from each of two strips that share their bytes.
template <bool FIFTH_BIT> struct Strips {
  static constexpr unsigned RUNS = 4, ALIGN = 16;
  uint4 head;
  uint2 bytes, fifths;

  __device__ static unsigned place(unsigned chunk, unsigned run) {
    return chunk / 4 * 64 + chunk % 4 * 8 + run / 2 * 32 + run % 2 * 4;
  }

  __device__ void load(const byte *row, unsigned chunk) {
    const uint2 *block = (const uint2 *)(row + chunk / 16 * (FIFTH_BIT ? 176 : 144));
    head = *(const uint4 *)block, bytes = block[(FIFTH_BIT ? 6 : 2) + chunk % 16];
    if (FIFTH_BIT) fifths = block[2 + chunk % 4];
  }

  __device__ Four run(unsigned chunk, unsigned run) const {
    unsigned pair = chunk / 4 % 4, upper = run / 2;
    // The pair's six-bit scales, then its minimums. Those of late pairs lie in two pieces.
    unsigned pattern = 0x5410 + pair % 2 * 0x2222, late = 0 - pair / 2;
    unsigned high =
        __byte_perm(head.y, head.z, pattern) >> (late & 2) & (0x3f3f3f3f ^ (late & NIBBLES));
    Four both =
        scaled(high | (__byte_perm(head.w, head.w >> 4, pattern) & late & NIBBLES), 1.0f, 0.0f);
    unsigned q = (run % 2 ? bytes.y : bytes.x) >> 4 * upper & NIBBLES;
    if (FIFTH_BIT) q |= (run % 2 ? fifths.y : fifths.x) >> (2 * pair + upper) << 4 & 0x10101010;
    return scaled(q, half_to_float(head.x) * both[upper],
                  -half_to_float(head.x >> 16) * both[2 + upper]);
  }
};

template <> struct Chunk<Q4_K> : Strips<false> {};
template <> struct Chunk<Q5_K> : Strips<true> {};

template <> struct Chunk<Q6_K> {
  static constexpr unsigned RUNS = 4, ALIGN = 2;
  Words<2> lows, highs;
  float step;
  signed char scales[2];

  __device__ static unsigned place(unsigned chunk, unsigned run) {
    return chunk / 8 * 128 + chunk % 8 * 8 + run / 2 * 64 + run % 2 * 4;
  }

  __device__ void load(const byte *row, unsigned chunk) {
    const byte *block = row + chunk / 16 * 210;
    lows.load(block + chunk % 16 * 8), highs.load(block + 128 + chunk / 8 % 2 * 32 + chunk % 4 * 8);
    UNROLLED(i, 2) scales[i] = block[192 + place(chunk, 2 * i) % 256 / 16];
    step = half_at(block + 208);
  }

  __device__ Four run(unsigned chunk, unsigned run) const {
    unsigned low = lows.at[run % 2] >> run / 2 * 4 & NIBBLES;
    unsigned high = highs.at[run % 2] >> (chunk / 4 % 2 * 2 + run / 2 * 4) << 4 & 0x30303030;
    float own = step * scales[run / 2];
    return scaled(low | high, own, -32.0f * own);
  }
};

// Whether chunks can read a row of `k` values from this address.
template <unsigned TYPE> __device__ __forceinline__ bool has_chunks(u64 address, unsigned k) {
  return address % Chunk<TYPE>::ALIGN == 0 && k % (4 * Chunk<TYPE>::RUNS) == 0;
}
