#include "kernpress/linalg/ldlt.hpp"

#include <cmath>

#include "kernpress/linalg/lower_product.hpp"
#include "kernpress/linalg/parallel.hpp"
#include "kernpress/linalg/products.hpp"
#include "kernpress/linalg/row_panels.hpp"
#include "kernpress/linalg/triangular.hpp"

namespace kernpress {
namespace {

// Up to this size, a matrix stays in L2, and is factored by one thread in a few milliseconds.
constexpr Index kMaxPanelledSize = 3 * kTile;

// Left-looking, a register block's columns at a time. Lanes above the diagonal affect no result.
template <class T>
bool factor_in_panels(RefOf<T> a) {
  using register_block::kCols;
  using Column = typename RowPanels<T>::Column;
  constexpr Index kHeight = RowPanels<T>::kHeight;
  const Index size = a.rows();
  const RowPanels<T> l(size);
  const auto for_segments = [&](Index j, const auto& use) {
    for (Index row = j; row < size; row += kHeight - row % kHeight)
      use(&a(row, j), l.at(row, j), std::min(kHeight - row % kHeight, size - row));
  };
  for (Index j = 0; j < l.width(); ++j) {
    Column(0).store(l.at(j - j % kHeight, j));
    Column(0).store(l.at(size - 1 - (size - 1) % kHeight, j));
    for_segments(j,
                 [](T* unpacked, T* packed, Index count) { std::copy_n(unpacked, count, packed); });
  }

  T pivots[kMaxPanelledSize], scaled[kMaxPanelledSize * kCols];
  for (Index first = 0; first < size; first += kCols) {
    const Index top = first - first % kHeight, count = std::min(kCols, size - first);
    const T* const block_rows = l.at(first, 0);
    for (Index k = 0; k < first; ++k) {
      KERNPRESS_UNROLL
      for (Index i = 0; i < kCols; ++i)
        scaled[k * kCols + i] = block_rows[k * kHeight + i] * pivots[k];
    }
    T corner[kCols][kCols], reciprocals[kCols];  // the diagonal block of LD, by columns
    for (Index row = top; row < size; row += kHeight) {
      T* const block = l.at(row, first);
      register_block::add_block<T>(-1, l.at(row, 0), scaled, first, block, kHeight);
      for (Index j = 0; j < count; ++j) {
        Column x = Column::load(block + j * kHeight);
        for (Index k = 0; k < j; ++k) x = x - corner[k][j] * Column::load(block + k * kHeight);
        if (row == top) {
          x.store(block + j * kHeight);
          std::copy_n(block + j * kHeight + first - top, kCols, corner[j]);
          const T pivot = pivots[first + j] = corner[j][j];
          if (!(pivot > 0 && std::isfinite(pivot))) return false;
          reciprocals[j] = 1 / pivot;
        }
        (x * reciprocals[j]).store(block + j * kHeight);
      }
    }
  }
  for (Index j = 0; j < size; ++j) {
    for_segments(j,
                 [](T* unpacked, T* packed, Index count) { std::copy_n(packed, count, unpacked); });
    a(j, j) = pivots[j];
  }
  return true;
}

// Right-looking. Each diagonal block is factored as soon as its own update is done, while other
// threads still update the rest, so no thread waits on the serial part.
template <class T>
bool factor_blocked(RefOf<T> a) {
  const Index size = a.rows(), block = kTile;
  bool positive = true;
  const auto factor_diagonal = [&](Index at) {
    const Index width = std::min(block, size - at);
    positive = factor_in_panels<T>(a.block(at, at, width, width));
  };
  factor_diagonal(0);

  const auto scratch = allocate<T>((size - block) * block);
  Eigen::Map<Eigen::MatrixX<T>> panel_times_d(scratch.get(), size - block, block);
  LowerProduct<T> update;
  for (Index at = 0; positive && at + block < size; at += block) {
    const Index rest = size - at - block;
    const auto corner = a.block(at, at, block, block);
    auto panel = a.block(at + block, at, rest, block);
    const Eigen::VectorX<T> inverse_pivots = corner.diagonal().cwiseInverse();
    for_blocks(rest, kTile, [&](Index start, Index rows) {
      auto scaled = panel_times_d.middleRows(start, rows);
      scaled = panel.middleRows(start, rows);
      solve_unit_lower_transposed_on_right<T>(corner, scaled);
      panel.middleRows(start, rows) = scaled * inverse_pivots.asDiagonal();
    });
    update.add(-1, panel, panel_times_d.topRows(rest), a.bottomRightCorner(rest, rest),
               [&] { factor_diagonal(at + block); });
  }
  return positive;
}

template <class T>
void divide_by_root_pivots(ConstRefOf<T> factor, RefOf<T> b) {
  const Eigen::ArrayX<T> scale = factor.diagonal().array().rsqrt();
  b.array().colwise() *= scale;
}

}  // namespace

template <class T>
bool factor_ldlt(RefOf<T> a) {
  return a.rows() <= kMaxPanelledSize ? factor_in_panels<T>(a) : factor_blocked<T>(a);
}

template <class T>
void solve_root(ConstRefOf<T> factor, RefOf<T> b) {
  solve_unit_lower<T>(factor, b);
  divide_by_root_pivots<T>(factor, b);
}

template <class T>
void solve_root_transposed(ConstRefOf<T> factor, RefOf<T> b) {
  divide_by_root_pivots<T>(factor, b);
  solve_unit_lower_transposed<T>(factor, b);
}

template bool factor_ldlt<float>(RefOf<float>);
template bool factor_ldlt<double>(MatrixRef);
template void solve_root<float>(ConstRefOf<float>, RefOf<float>);
template void solve_root<double>(ConstMatrixRef, MatrixRef);
template void solve_root_transposed<float>(ConstRefOf<float>, RefOf<float>);
template void solve_root_transposed<double>(ConstMatrixRef, MatrixRef);

}  // namespace kernpress
