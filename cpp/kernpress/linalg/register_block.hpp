// The innermost loop of matrix products, factorisations and triangular solves.
#pragma once

#include <algorithm>

#include "kernpress/linalg/lanes.hpp"

namespace kernpress {

// A matrix with any strides, so that one routine reads it transposed or from its far corner too.
template <class T>
struct Strides {
  T* first;
  Index down, across;

  T& operator()(Index i, Index j) const { return first[i * down + j * across]; }
  Strides from_column(Index j) const { return {first + j * across, down, across}; }
};

namespace register_block {

constexpr int kVectors = 3;
constexpr Index kCols = Lanes<double>::width;
template <class T>
constexpr Index kRows = kVectors * Lanes<T>::width;

// c (kRows×kCols) += scale · a (kRows×depth) · b (kCols×depth)ᵀ. All are column-major, and a and b
// are packed.
template <class T>
__attribute__((flatten, noinline)) void add_block(T scale, const T* a, const T* b, Index depth,
                                                  T* c, Index stride) {
  using V = Lanes<T>;
  V sums[kCols][kVectors];
  KERNPRESS_UNROLL
  for (int j = 0; j < kCols; ++j) {
    KERNPRESS_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      sums[j][v] = 0;
      __builtin_prefetch(c + j * stride + v * V::width, 1, 2);
    }
  }
  for (const T* end = a + depth * kRows<T>; a != end; a += kRows<T>, b += kCols) {
    KERNPRESS_UNROLL
    for (int j = 0; j < kCols; ++j) {
      KERNPRESS_UNROLL
      for (int v = 0; v < kVectors; ++v) sums[j][v] = sums[j][v] + V::load(a + v * V::width) * b[j];
    }
  }
  KERNPRESS_UNROLL
  for (int j = 0; j < kCols; ++j) {
    KERNPRESS_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      T* at = c + j * stride + v * V::width;
      (V::load(at) + scale * sums[j][v]).store(at);
    }
  }
}

// The same for the block of c at (row, column), which the edges of c may cut off.
template <class T>
void add_clipped_block(T scale, const T* a, const T* b, Index depth, Index row, Index column,
                       RefOf<T>& c) {
  const Index rows = std::min(kRows<T>, c.rows() - row), cols = std::min(kCols, c.cols() - column);
  if (rows * cols == kRows<T> * kCols)
    return add_block(scale, a, b, depth, &c(row, column), c.outerStride());
  T whole[kCols][kRows<T>] = {};
  add_block(scale, a, b, depth, whole[0], kRows<T>);
  for (Index j = 0; j < cols; ++j) {
    for (Index i = 0; i < rows; ++i) c(row + i, column + j) += whole[j][i];
  }
}

}  // namespace register_block
}  // namespace kernpress
