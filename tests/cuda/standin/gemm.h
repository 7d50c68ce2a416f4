// The arithmetic of a batch of column-major products, whose arguments cublas.cpp has checked.
#pragma once
#include <algorithm>

#include "driver.h"
#include "prelude/half.h"

namespace standin {

/// As it is stored, before any transposition.
struct Matrix {
  DevicePtr start;
  int type;
  int64_t rows, columns, leading, stride;
  bool transposed;

  size_t element_bytes() const { return type == R_32F ? 4 : 2; }

  float at(int64_t index, bool tf32) const {
    if (type == R_16F) return half_to_float(reinterpret_cast<const uint16_t *>(start)[index]);
    if (type == R_16BF)
      return bits_as<float>(uint32_t(reinterpret_cast<const uint16_t *>(start)[index]) << 16);
    float value = reinterpret_cast<const float *>(start)[index];
    if (!tf32 || value != value) return value;
    return bits_as<float>((bits_as<uint32_t>(value) + 0x1000) & ~0x1fffu);
  }
};

using Four = float __attribute__((vector_size(16), aligned(4), may_alias));

/// As tensor cores add each few products to their sums.
inline Four add_toward_zero(Four a, Four b) {
  using Bits = int32_t __attribute__((vector_size(16)));
  Four sum = a + b, of_b = sum - a, lost = (a - (sum - of_b)) + (b - of_b);
  // A comparison gives -1, which takes a float's bits one step toward zero.
  return Four(Bits(sum) + (((lost < 0) & (sum > 0)) | ((lost > 0) & (sum < 0))));
}

struct Gemm {
  Matrix a, b, c;
  int64_t depth, batches;
  float alpha, beta;
  bool tf32;

  static constexpr int64_t TILE_ROWS = 8, TILE_COLUMNS = 4;

  /// Lays an operand out as panels of `width` of its lines, padded with zeros.
  void pack(const Matrix &matrix, int64_t batch, bool lines_are_rows, int64_t width,
            std::vector<float> &panels) const {
    int64_t lines = lines_are_rows ? matrix.rows : matrix.columns;
    int64_t across = lines_are_rows ? 1 : matrix.leading;
    int64_t along = lines_are_rows ? matrix.leading : 1;
    panels.assign((lines + width - 1) / width * width * depth, 0);
    for (int64_t line = 0; line < lines; line++) {
      float *to = panels.data() + line / width * width * depth + line % width;
      for (int64_t i = 0; i < depth; i++)
        to[i * width] = matrix.at(batch * matrix.stride + line * across + i * along, tf32);
    }
  }

  void tile(const float *left, const float *right, float *to, int64_t rows, int64_t columns) const {
    Four sums[TILE_COLUMNS][2] = {}, totals[TILE_COLUMNS][2] = {};
    bool on_tensor_cores = a.type != R_32F;
    for (int64_t i = 0; i < depth; i++, left += TILE_ROWS, right += TILE_COLUMNS) {
#pragma GCC unroll 4
      for (int column = 0; column < TILE_COLUMNS; column++) {
        sums[column][0] += *reinterpret_cast<const Four *>(left) * right[column];
        sums[column][1] += *reinterpret_cast<const Four *>(left + 4) * right[column];
      }
      if (i + 1 < depth && !(on_tensor_cores && i % 8 == 7)) continue;
      for (int column = 0; column < TILE_COLUMNS; column++)
        for (int half = 0; half < 2; half++) {
          totals[column][half] = add_toward_zero(totals[column][half], sums[column][half]);
          sums[column][half] = Four{};
        }
    }
    for (int64_t column = 0; column < std::min(columns, TILE_COLUMNS); column++)
      for (int64_t row = 0; row < std::min(rows, TILE_ROWS); row++) {
        float &result = to[column * c.leading + row];
        float product = alpha * totals[column][row / 4][row % 4];
        result = beta == 0 ? product : product + beta * result;
      }
  }

  void run() const {
    std::vector<float> left, right;
    for (int64_t batch = 0; batch < batches; batch++) {
      if (batch == 0 || a.stride) pack(a, batch, !a.transposed, TILE_ROWS, left);
      if (batch == 0 || b.stride) pack(b, batch, b.transposed, TILE_COLUMNS, right);
      float *result = reinterpret_cast<float *>(c.start) + batch * c.stride;
      for (int64_t column = 0; column < c.columns; column += TILE_COLUMNS)
        for (int64_t row = 0; row < c.rows; row += TILE_ROWS)
          tile(left.data() + row * depth, right.data() + column * depth,
               result + column * c.leading + row, c.rows - row, c.columns - column);
    }
  }
};

}  // namespace standin
