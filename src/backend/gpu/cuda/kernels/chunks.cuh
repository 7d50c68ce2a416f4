// A row of weights by chunks: what one thread loads at once, as runs of four neighbouring values.
#pragma once
#include "blocks.cuh"

// Weights that are read once leave the caches first, so that the KV cache and the code stay there.
template <class T> __device__ __forceinline__ T fetch(const T *at) {
#ifdef READS_ONCE
  return __ldcs(at);
#else
  return *at;
#endif
}

// `N` words from an even address, in loads that are aligned.
template <unsigned N> struct Words {
  unsigned at[N];

  __device__ __forceinline__ void load(const byte *from) {
    unsigned odd = (u64)from & 2, raw[N + 1];
    const unsigned *words = (const unsigned *)(from - odd);
    UNROLLED(i, N) raw[i] = fetch(words + i);
    raw[N] = odd ? *(const unsigned short *)(words + N) : 0;
    UNROLLED(i, N) at[i] = __funnelshift_r(raw[i], raw[i + 1], 8 * odd);
  }
};

// Sixteen neighbouring weights, each `step * quant + least`. The quants are signed bytes.
struct Piece {
  unsigned quants[4];
  float step, least;

  __device__ __forceinline__ Four run(unsigned run) const {
    // Putting a byte among a float's bits is several times quicker than converting it.
    const float BIAS = 32768.0f;
    Four values;
    UNROLLED(i, 4) {
      unsigned bits = __byte_perm(quants[run] ^ 0x80808080, __float_as_uint(BIAS), 0x7404 + 16 * i);
      values[i] = fmaf(__uint_as_float(bits) - (BIAS + 128.0f), step, least);
    }
    return values;
  }
};

// The base of a chunk that is COUNT pieces, which `Own` finds.
template <class Own, unsigned COUNT, bool HAS_LEAST> struct Pieces {
  static constexpr unsigned PIECES = COUNT, RUNS = 4 * COUNT;
  static constexpr bool OFFSET = HAS_LEAST;

  __device__ static unsigned place(unsigned chunk, unsigned run) {
    return Own::start(chunk, run / 4) + run % 4 * 4;
  }

  __device__ Four run(unsigned chunk, unsigned run) const {
    return static_cast<const Own *>(this)->piece(chunk, run / 4).run(run % 4);
  }
};

constexpr unsigned NIBBLES = 0x0f0f0f0f;

// Each has RUNS runs. `place` says where in the row one starts. Rows start at a multiple of ALIGN.
// This one serves the rarer types, a value at a time.
template <unsigned TYPE> struct Chunk {
  static constexpr unsigned RUNS = 4, PIECES = 0, ALIGN = 2;
  Four values[RUNS];

  __device__ static unsigned place(unsigned chunk, unsigned run) { return 16 * chunk + 4 * run; }
  __device__ Four run(unsigned, unsigned run) const { return values[run]; }

  __device__ void load(const byte *row, unsigned chunk) {
    UNROLLED(i, 16) values[i / 4][i % 4] = value_of(TYPE, row, 16 * chunk + i);
  }
};

template <> struct Chunk<F32> {
  static constexpr unsigned RUNS = 1, PIECES = 0, ALIGN = 16;
  float4 values;

  __device__ static unsigned place(unsigned chunk, unsigned) { return 4 * chunk; }
  __device__ void load(const byte *row, unsigned at) { values = fetch((const float4 *)row + at); }
  __device__ Four run(unsigned, unsigned) const { return Four::of(values); }
};

template <unsigned TYPE> struct Halves {
  static constexpr unsigned RUNS = 2, PIECES = 0, ALIGN = 16;
  uint4 bits;

  __device__ static unsigned place(unsigned chunk, unsigned run) { return 8 * chunk + 4 * run; }
  __device__ void load(const byte *row, unsigned at) { bits = fetch((const uint4 *)row + at); }

  __device__ Four run(unsigned, unsigned run) const {
    return run ? widened(TYPE, bits.z, bits.w) : widened(TYPE, bits.x, bits.y);
  }
};

template <> struct Chunk<F16> : Halves<F16> {};
template <> struct Chunk<BF16> : Halves<BF16> {};

// A chunk is a block. Its 34 bytes start at any even address, so they always lie in three aligned
// loads of 16, and are then shifted into place.
template <> struct Chunk<Q8_0> : Pieces<Chunk<Q8_0>, 2, false> {
  static constexpr unsigned ALIGN = 2;
  uint4 loaded[3];
  unsigned offset;

  __device__ static unsigned start(unsigned chunk, unsigned half) { return 32 * chunk + 16 * half; }

  __device__ void load(const byte *row, unsigned chunk) {
    const byte *block = row + chunk * 34;
    offset = (u64)block % sizeof(uint4);
    UNROLLED(i, 3) loaded[i] = fetch((const uint4 *)(block - offset) + i);
  }

  __device__ Piece piece(unsigned, unsigned half) const {
    unsigned words[12];
    UNROLLED(i, 3) {
      words[4 * i] = loaded[i].x, words[4 * i + 1] = loaded[i].y;
      words[4 * i + 2] = loaded[i].z, words[4 * i + 3] = loaded[i].w;
    }
    UNROLLED(i, 10) words[i] = offset & 8 ? words[i + 2] : words[i];
    UNROLLED(i, 9) words[i] = offset & 4 ? words[i + 1] : words[i];
    Piece own = {{}, half_to_float(words[0] >> 8 * (offset & 2)), 0.0f};
    UNROLLED(i, 4) {
      unsigned at = 4 * half + i;
      own.quants[i] = __byte_perm(words[at], words[at + 1], offset & 2 ? 0x7654 : 0x5432);
    }
    return own;
  }
};

// Blocks of 32 values with four bits or five, and a minimum or none.
template <bool FIFTH_BIT, bool MINIMUM>
struct Nibbles : Pieces<Nibbles<FIFTH_BIT, MINIMUM>, 2, true> {
  static constexpr unsigned ALIGN = 2, HEAD = 2 + 2 * MINIMUM + 4 * FIFTH_BIT;
  Words<4> bytes;
  Words<1> fifths;
  float step, least;

  __device__ static unsigned start(unsigned chunk, unsigned half) { return 32 * chunk + 16 * half; }

  __device__ void load(const byte *row, unsigned chunk) {
    const byte *block = row + chunk * (HEAD + 16);
    bytes.load(block + HEAD), step = half_at(block);
    least = MINIMUM ? half_at(block + 2) : step * (FIFTH_BIT ? -16.0f : -8.0f);
    if (FIFTH_BIT) fifths.load(block + HEAD - 4);
  }

  __device__ Piece piece(unsigned, unsigned half) const {
    Piece own = {{}, step, least};
    UNROLLED(i, 4) {
      own.quants[i] = bytes.at[i] >> 4 * half & NIBBLES;
      // The product spreads four bits over four bytes.
      if (FIFTH_BIT)
        own.quants[i] |= (fifths.at[0] >> (16 * half + 4 * i) & 15) * 0x02040810 & 0x10101010;
    }
    return own;
  }
};

template <> struct Chunk<Q4_0> : Nibbles<false, false> {};
template <> struct Chunk<Q4_1> : Nibbles<false, true> {};
template <> struct Chunk<Q5_0> : Nibbles<true, false> {};
template <> struct Chunk<Q5_1> : Nibbles<true, true> {};

// Blocks of 256 values. A chunk has a piece of each of two strips that share their bytes.
template <bool FIFTH_BIT> struct Strips : Pieces<Strips<FIFTH_BIT>, 2, true> {
  static constexpr unsigned ALIGN = 16;
  uint4 head, bytes, fifths;

  __device__ static unsigned start(unsigned chunk, unsigned upper) {
    return chunk / 2 * 64 + chunk % 2 * 16 + upper * 32;
  }

  __device__ void load(const byte *row, unsigned chunk) {
    const uint4 *block = (const uint4 *)(row + chunk / 8 * (FIFTH_BIT ? 176 : 144));
    head = fetch(block), bytes = fetch(block + (FIFTH_BIT ? 3 : 1) + chunk % 8);
    if (FIFTH_BIT) fifths = fetch(block + 1 + chunk % 2);
  }

  __device__ Piece piece(unsigned chunk, unsigned upper) const {
    unsigned pair = chunk / 2 % 4;
    // The pair's six-bit scales, then its minimums. Those of late pairs lie in two parts.
    unsigned pattern = 0x5410 + pair % 2 * 0x2222, late = 0 - pair / 2;
    unsigned high =
        __byte_perm(head.y, head.z, pattern) >> (late & 2) & (0x3f3f3f3f ^ (late & NIBBLES));
    unsigned both = high | (__byte_perm(head.w, head.w >> 4, pattern) & late & NIBBLES);
    Piece own = {{bytes.x, bytes.y, bytes.z, bytes.w},
                 half_to_float(head.x) * (byte)(both >> 8 * upper),
                 -half_to_float(head.x >> 16) * (byte)(both >> (16 + 8 * upper))};
    UNROLLED(i, 4) own.quants[i] = own.quants[i] >> 4 * upper & NIBBLES;
    if constexpr (FIFTH_BIT) {
      unsigned bits[4] = {fifths.x, fifths.y, fifths.z, fifths.w};
      UNROLLED(i, 4) own.quants[i] |= bits[i] >> (2 * pair + upper) << 4 & 0x10101010;
    }
    return own;
  }
};

template <> struct Chunk<Q4_K> : Strips<false> {};
template <> struct Chunk<Q5_K> : Strips<true> {};

template <> struct Chunk<Q6_K> : Pieces<Chunk<Q6_K>, 2, true> {
  static constexpr unsigned ALIGN = 2;
  Words<4> lows, highs;
  float step;
  signed char scales[2];

  __device__ static unsigned start(unsigned chunk, unsigned upper) {
    return chunk / 4 * 128 + chunk % 4 * 16 + upper * 64;
  }

  __device__ void load(const byte *row, unsigned chunk) {
    const byte *block = row + chunk / 8 * 210;
    lows.load(block + chunk % 8 * 16);
    highs.load(block + 128 + chunk / 4 % 2 * 32 + chunk % 2 * 16);
    UNROLLED(i, 2) scales[i] = block[192 + start(chunk, i) % 256 / 16];
    step = half_at(block + 208);
  }

  __device__ Piece piece(unsigned chunk, unsigned upper) const {
    Piece own = {{}, step * scales[upper], step * scales[upper] * -32.0f};
    UNROLLED(i, 4) {
      unsigned high = highs.at[i] >> (chunk / 2 % 2 * 2 + upper * 4) << 4 & 0x30303030;
      own.quants[i] = (lows.at[i] >> 4 * upper & NIBBLES) | high;
    }
    return own;
  }
};

// Whether chunks can read a row of `k` values from this address.
template <unsigned TYPE> __device__ __forceinline__ bool has_chunks(u64 address, unsigned k) {
  return address % Chunk<TYPE>::ALIGN == 0 && k % (4 * Chunk<TYPE>::RUNS) == 0;
}
