// Rotary embedding.
#pragma once
#include "threads.cuh"

// Two values of one row, and their indices among all. A row of odd length ends in a value twice.
struct Pair {
  unsigned at[2];
  float values[2];
};

// Rotates the first `dims` values of each row of `x`, which has `count` in all.
struct Rope {
  Rows x;
  View positions;
  const float *factors;
  unsigned count, dims, adjacent, pairs;
  double scale, ratio;

  // The angle is in float64, since a late position rotates a pair many thousands of times.
  __device__ __forceinline__ Pair pair(unsigned number) const {
    const double TURN = 6.283185307179586;
    unsigned per_row = (x.length + 1) / 2, row = number / per_row, pair = number % per_row;
    bool rotates = pair < dims / 2, halves = rotates && !adjacent;
    unsigned first = halves ? pair : 2 * pair;
    unsigned second = halves ? pair + dims / 2 : min(first + 1, x.length - 1);
    const float *values = x.row(row);
    Pair own = {{row * x.length + first, row * x.length + second}, {values[first], values[second]}};
    if (!rotates) return own;

    unsigned position = positions.at<unsigned>(row);
    // Each pair's frequency is `ratio` times that of the one before.
    double angle = factors ? scale / factors[pair] : scale, power = ratio;
    for (unsigned bits = pair; bits; bits /= 2, power *= power) angle *= bits % 2 ? power : 1.0;
    angle *= positions.dtype == I32 ? (double)(int)position : __uint_as_float(position);
    float sine, cosine, a = own.values[0], b = own.values[1];
    sincosf(angle - TURN * rint(angle * (1.0 / TURN)), &sine, &cosine);
    own.values[0] = fmaf(a, cosine, -b * sine), own.values[1] = fmaf(b, cosine, a * sine);
    return own;
  }

  __device__ __forceinline__ void store(unsigned number, float *to) const {
    Pair own = pair(number);
    UNROLLED(i, 2) to[own.at[i]] = own.values[i];
  }
};
