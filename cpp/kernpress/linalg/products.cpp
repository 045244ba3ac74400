#include "kernpress/linalg/products.hpp"

#include "kernpress/linalg/buffer.hpp"
#include "kernpress/linalg/parallel.hpp"
#include "kernpress/linalg/register_block.hpp"

namespace kernpress {
namespace {

// Up to so many columns of c, a product with each one takes less time than packing a, which is
// slower if a is transposed.
constexpr Index kMaxVectorProducts = 3, kMaxTransposedVectorProducts = 8;
// A part of a that stays in L2 from one of those products to the next.
constexpr Index kCachedBytes = 256 << 10;

// Copies `count` rows of a, from `first_row` on, into a panel of Height rows and `depth` columns.
template <Index Height, class T>
void pack_panel(Strides<const T> a, Index first_row, Index count, Index depth, T* panel_out) {
  if (count < Height) std::fill_n(panel_out, Height * depth, T{0});
  if (a.down == 1 && count == Height) {
    for (Index j = 0; j < depth; ++j) std::copy_n(&a(first_row, j), Height, panel_out + j * Height);
    return;
  }
  for (Index i = 0; i < count; ++i) {
    for (Index j = 0; j < depth; ++j) panel_out[j * Height + i] = a(first_row + i, j);
  }
}

// c (m×k) += scale · a (m×depth) · b (k×depth)ᵀ
template <class T>
void add_packed_product(T scale, Strides<const T> a, Strides<const T> b, Index depth, RefOf<T> c) {
  using register_block::kCols;
  constexpr Index kHeight = register_block::kRows<T>;
  // A task's packed rows stay in L2 while strips of b pass through L1.
  for_blocks(c.rows(), kTile * sizeof(double) / sizeof(T), [&](Index start, Index size) {
    const auto panels = allocate<T>(round_up(size, kHeight) * std::min(depth, kTile));
    T strip[kCols * kTile];
    for (Index first = 0; first < depth; first += kTile) {
      const Index count = std::min(kTile, depth - first);
      for (Index i = 0; i < size; i += kHeight) {
        pack_panel<kHeight>(a.from_column(first), start + i, std::min(kHeight, size - i), count,
                            &panels[i * count]);
      }
      for (Index j = 0; j < c.cols(); j += kCols) {
        pack_panel<kCols>(b.from_column(first), j, std::min(kCols, c.cols() - j), count, strip);
        for (Index i = 0; i < size; i += kHeight)
          register_block::add_clipped_block(scale, &panels[i * count], strip, count, start + i, j,
                                            c);
      }
    }
  });
}

template <class T>
Strides<const T> get_strides(const ConstRefOf<T>& a, bool is_transposed) {
  return {a.data(), is_transposed ? a.outerStride() : 1, is_transposed ? 1 : a.outerStride()};
}

}  // namespace

template <class T>
void add_product(double scale, ConstRefOf<T> a, ConstRefOf<T> b, RefOf<T> c) {
  if (c.cols() > kMaxVectorProducts)
    return add_packed_product<T>(scale, get_strides<T>(a, false), get_strides<T>(b, true), a.cols(),
                                 c);
  for_blocks(c.rows(), 3 * kTile, [&](Index start, Index size) {
    const Index step = kCachedBytes / sizeof(T) / size;
    for (Index first = 0; first < a.cols(); first += step) {
      const Index count = std::min(step, a.cols() - first);
      for (Index j = 0; j < c.cols(); ++j) {
        c.col(j).segment(start, size).noalias() += static_cast<T>(scale) *
                                                   a.block(start, first, size, count) *
                                                   b.col(j).segment(first, count);
      }
    }
  });
}

template <class T>
void add_product_at(double scale, ConstRefOf<T> a_transposed, ConstRefOf<T> b, RefOf<T> c) {
  if (c.cols() > kMaxTransposedVectorProducts) {
    return add_packed_product<T>(scale, get_strides<T>(a_transposed, true), get_strides<T>(b, true),
                                 b.rows(), c);
  }
  const Index step = round_up(1 + kCachedBytes / sizeof(T) / (1 + b.rows()), 8);
  for_blocks(c.rows(), kTile, [&](Index start, Index size) {
    for (Index first = start; first < start + size; first += step) {
      const Index count = std::min(step, start + size - first);
      for (Index j = 0; j < c.cols(); ++j) {
        c.col(j).segment(first, count).noalias() +=
            static_cast<T>(scale) * a_transposed.middleCols(first, count).transpose() * b.col(j);
      }
    }
  });
}

void add_product_bt(double scale, ConstMatrixRef a, ConstMatrixRef b_transposed, MatrixRef c) {
  add_packed_product<double>(scale, get_strides<double>(a, false),
                             get_strides<double>(b_transposed, false), a.cols(), c);
}

template void add_product<float>(double, ConstRefOf<float>, ConstRefOf<float>, RefOf<float>);
template void add_product<double>(double, ConstMatrixRef, ConstMatrixRef, MatrixRef);
template void add_product_at<float>(double, ConstRefOf<float>, ConstRefOf<float>, RefOf<float>);
template void add_product_at<double>(double, ConstMatrixRef, ConstMatrixRef, MatrixRef);

}  // namespace kernpress
