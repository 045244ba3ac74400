// Matrix products, threaded over tiles. They use the register block of the factorisations, since
// Eigen's own AVX-512 kernels take minutes to compile.
#pragma once

#include "kernpress/linalg/types.hpp"

namespace kernpress {

// The side of a tile: a multiple of every register block, and small enough for L2.
constexpr Index kTile = 192;

// c (m×k) += scale · a (m×r) · b (r×k), and the same with one factor given transposed.
template <class T = double>
void add_product(double scale, ConstRefOf<T> a, ConstRefOf<T> b, RefOf<T> c);
template <class T = double>
void add_product_at(double scale, ConstRefOf<T> a_transposed, ConstRefOf<T> b, RefOf<T> c);
void add_product_bt(double scale, ConstMatrixRef a, ConstMatrixRef b_transposed, MatrixRef c);

}  // namespace kernpress
