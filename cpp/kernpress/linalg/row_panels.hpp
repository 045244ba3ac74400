// A square matrix in the layout that register_block::add_block reads and writes, for sizes at which
// packing the factors of every product would take as long as the products.
#pragma once

#include <algorithm>

#include "kernpress/linalg/buffer.hpp"
#include "kernpress/linalg/register_block.hpp"

namespace kernpress {

// Panels of kHeight rows, each stored column by column. The entries start uninitialised.
template <class T>
class RowPanels {
 public:
  static constexpr Index kHeight = register_block::kRows<T>;
  using Column = Lanes<T, register_block::kVectors>;

  explicit RowPanels(Index size)
      : size_(size),
        width_(round_up(size, register_block::kCols)),
        values_(allocate<T>(round_up(size, kHeight) * width_)) {}

  Index size() const { return size_; }
  // The number of columns, in whole register blocks.
  Index width() const { return width_; }
  // Entry (row, column), which the rest of its panel's column follows.
  T* at(Index row, Index column) const {
    return &values_[(row - row % kHeight) * width_ + column * kHeight + row % kHeight];
  }

 private:
  Index size_, width_;
  Buffer<T> values_;
};

}  // namespace kernpress
