#include "kernpress/linalg/lower_product.hpp"

#include <cstring>

#include "kernpress/linalg/parallel.hpp"
#include "kernpress/linalg/products.hpp"
#include "kernpress/linalg/register_block.hpp"

namespace kernpress {

struct LowerTask {
  Index row, end_row, col, end_col;
};

namespace {

using namespace register_block;

// A task's rows stay in L2 while its columns pass through L1.
constexpr Index kLowerTaskRows = kTile / 2, kLowerTaskCols = 2 * kTile;

// The corner comes first.
std::vector<LowerTask> tasks_for(Index rows, Index cols) {
  std::vector<LowerTask> tasks{{0, std::min(kTile, rows), 0, std::min(kTile, cols)}};
  for (Index col = 0; col < cols; col += kLowerTaskCols) {
    for (Index row = std::max(col, kTile); row < rows; row += kLowerTaskRows) {
      tasks.push_back(
          {row, std::min(row + kLowerTaskRows, rows), col, std::min(col + kLowerTaskCols, cols)});
    }
  }
  return tasks;
}

}  // namespace

// Panels of so many rows, each column by column. The last is padded with zeros.
template <class T>
template <Index Rows>
const T* LowerProduct<T>::Panels::pack(ConstRefOf<T> a) {
  const Index depth = a.cols(), size = round_up(a.rows(), Rows) * depth;
  if (!values || capacity < size) values = allocate<T>(capacity = size);
  for_blocks(a.rows(), kLowerTaskRows, [&](Index start, Index rows) {
    const Index whole = start + rows - rows % Rows, left = rows % Rows;
    if (left) std::fill_n(&values[whole * depth], Rows * depth, T{0});
    for (Index j = 0; j < depth; ++j) {
      const T* from = a.data() + j * a.outerStride();
      T* to = &values[j * Rows];
      for (Index row = start; row < whole; row += Rows)
        std::memcpy(to + row * depth, from + row, Rows * sizeof(T));
      KERNPRESS_UNROLL
      for (Index i = 0; i < Rows; ++i) {
        if (i < left) to[whole * depth + i] = from[whole + i];
      }
    }
  });
  return values.get();
}

template <class T>
void LowerProduct<T>::add(T scale, ConstRefOf<T> a, ConstRefOf<T> b, RefOf<T> c,
                          const std::function<void()>& after_corner) {
  const Index depth = a.cols();
  const T* left = left_.template pack<kRows<T>>(a);
  const T* right = right_.template pack<kCols>(b);

  const std::vector<LowerTask> tasks = tasks_for(c.rows(), c.cols());
  for_blocks(static_cast<Index>(tasks.size()), 1, [&](Index index, Index) {
    const LowerTask task = tasks[index];
    for (Index col = task.col; col < task.end_col; col += kCols) {
      for (Index row = std::max(task.row, col - col % kRows<T>); row < task.end_row;
           row += kRows<T>) {
        add_clipped_block(scale, left + row * depth, right + col * depth, depth, row, col, c);
      }
    }
    if (index == 0 && after_corner) after_corner();
  });
}

template class LowerProduct<float>;
template class LowerProduct<double>;

}  // namespace kernpress
