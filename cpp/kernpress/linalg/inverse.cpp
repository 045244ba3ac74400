#include "kernpress/linalg/inverse.hpp"

#include <cstring>

#include "kernpress/linalg/parallel.hpp"

namespace kernpress {

using register_block::add_block;
using register_block::kCols;

// Each row of L⁻ᵀ is one forward substitution, so a panel of rows takes one right-hand side in each
// lane.
template <class T>
InverseRoot<T>::InverseRoot(ConstRefOf<T> factor) : upper_(factor.rows()) {
  using Column = typename RowPanels<T>::Column;
  constexpr Index kHeight = RowPanels<T>::kHeight;
  const Index size = upper_.size(), width = upper_.width();
  // Strips of kCols rows of L, each up to the end of its diagonal block.
  const auto strips = allocate<T>(width * (width + kCols) / 2);
  const auto get_strip = [&](Index first) { return &strips[first * (first + kCols) / 2]; };
  if (size < width) std::fill_n(get_strip(width - kCols), width * kCols, T{0});
  for (Index j = 0; j < size; ++j) {
    const T* const column = factor.col(j).data();
    Index first = j - j % kCols;
    for (; first + kCols <= size; first += kCols)
      std::memcpy(get_strip(first) + j * kCols, column + first, kCols * sizeof(T));
    if (first < size) std::copy(column + first, column + size, get_strip(first) + j * kCols);
  }

  for_blocks(size, kHeight, [&](Index start, Index count) {
    T* const panel = upper_.at(start, 0);
    std::fill(panel + start * kHeight, panel + width * kHeight, T{0});
    for (Index i = 0; i < count; ++i) panel[(start + i) * kHeight + i] = 1;
    for (Index first = start; first < size; first += kCols) {
      const T* const strip = get_strip(first);
      add_block<T>(-1, panel + start * kHeight, strip + start * kCols, first - start,
                   panel + first * kHeight, kHeight);
      for (Index j = first + 1; j < first + kCols; ++j) {
        Column x = Column::load(panel + j * kHeight);
        for (Index k = first; k < j; ++k)
          x = x - strip[k * kCols + j - first] * Column::load(panel + k * kHeight);
        x.store(panel + j * kHeight);
      }
    }
    for (Index j = start; j < size; ++j)
      (Column::load(panel + j * kHeight) * (1 / std::sqrt(factor(j, j))))
          .store(panel + j * kHeight);
  });
}

template <class T>
Eigen::MatrixX<T> InverseRoot<T>::to_matrix() const {
  const Index size = upper_.size(), height = upper_.kHeight;
  Eigen::MatrixX<T> upper = Eigen::MatrixX<T>::Zero(size, size);
  for (Index j = 0; j < size; ++j) {
    for (Index start = 0; start <= j; start += height)
      std::copy_n(upper_.at(start, j), std::min(height, j + 1 - start), &upper(start, j));
  }
  return upper;
}

template <class T>
Eigen::VectorX<T> InverseRoot<T>::compute_inverse_diagonal() const {
  using Column = typename RowPanels<T>::Column;
  constexpr Index kHeight = RowPanels<T>::kHeight;
  Eigen::VectorX<T> diagonal(upper_.size());
  for (Index start = 0; start < diagonal.size(); start += kHeight) {
    Column sum = 0;
    for (Index j = start; j < diagonal.size(); ++j) {
      const Column x = Column::load(upper_.at(start, j));
      sum = sum + x * x;
    }
    std::memcpy(&diagonal[start], &sum, std::min(kHeight, diagonal.size() - start) * sizeof(T));
  }
  return diagonal;
}

template <class T>
void InverseRoot<T>::add_inverse(T scale, RefOf<T> sum) const {
  constexpr Index kHeight = RowPanels<T>::kHeight;
  const Index size = upper_.size();
  for_blocks(size, kHeight, [&](Index left, Index count) {
    const auto strip = allocate<T>(size * kCols);
    for (Index first = left; first < left + count; first += kCols) {
      for (Index k = left; k < size; ++k)
        std::memcpy(&strip[k * kCols], upper_.at(first, k), kCols * sizeof(T));
      for (Index start = left; start < size; start += kHeight) {
        register_block::add_clipped_block<T>(scale, upper_.at(start, start), &strip[start * kCols],
                                             size - start, start, first, sum);
      }
    }
  });
}

template class InverseRoot<float>;
template class InverseRoot<double>;

}  // namespace kernpress
