// Left-looking within a panel of columns, and right-looking from one panel to the next.
#include "kernpress/linalg/pivoted_cholesky.hpp"

#include <algorithm>
#include <cmath>

#include "kernpress/linalg/local_algebra.hpp"
#include "kernpress/linalg/lower_product.hpp"
#include "kernpress/linalg/shapes.hpp"

namespace kernpress {
namespace {

// Wide enough for a fast symmetric update, and narrow enough for the panel to stay in L2.
constexpr Index kPivotPanel = 64;

// Swaps rows and columns j ≤ p of a symmetric matrix, in its strict lower triangle from column
// `first` on.
void swap_symmetric(MatrixRef a, Index first, Index j, Index p) {
  for (Index i = first; i < j; ++i) std::swap(a(j, i), a(p, i));
  for (Index i = j + 1; i < p; ++i) std::swap(a(i, j), a(p, i));
  for (Index i = p + 1; i < a.rows(); ++i) std::swap(a(i, j), a(i, p));
}

}  // namespace

PivotedCholesky factor_with_pivoting(ConstMatrixRef given, const Vector& scales, double tolerance) {
  const Index n = scales.size();
  require_shape("given", given, n, n);
  Vector units(n), remaining(n);  // the second is the diagonal of the Schur complement
  for (Index i = 0; i < n; ++i) {
    const double scale = std::max(std::abs(scales[i]), given(i, i));
    units[i] = scale == 0 ? 1 : std::sqrt(scale);
  }
  const LocalSquare storage(n);  // padded, since the swaps run along rows
  MatrixRef a = storage.view();
  for (Index j = 0; j < n; ++j) {
    for (Index i = j; i < n; ++i) a(i, j) = given(i, j) / units[i] / units[j];
    remaining[j] = a(j, j);
  }

  Indices order = all_rows(n);
  Matrix root(n, n);
  LowerProduct update;
  Index rank = 0;
  for (Index panel_start = 0; rank < n; ++rank) {
    const Index j = rank, below = n - j - 1;
    const Index p = std::max_element(&remaining[j], remaining.data() + n) - remaining.data();
    if (!(remaining[p] > tolerance)) break;
    if (j - panel_start == kPivotPanel) {
      const auto panel = a.block(j, panel_start, n - j, kPivotPanel);
      update.add(-1, panel, panel, a.bottomRightCorner(n - j, n - j));
      panel_start = j;
    }
    swap_symmetric(a, panel_start, j, p);
    std::swap(remaining[j], remaining[p]);
    std::swap(order[j], order[p]);

    const Vector row = a.row(j).segment(panel_start, j - panel_start);
    auto column = a.col(j).tail(below);
    column.noalias() -= a.block(j + 1, panel_start, below, row.size()) * row;
    a(j, j) = std::sqrt(remaining[j]);
    column /= a(j, j);
    remaining.tail(below) -= column.cwiseAbs2();
    for (Index i = 0; i < j; ++i) root(order[i], j) = 0;
    for (Index i = j; i < n; ++i) root(order[i], j) = units[order[i]] * a(i, j);
  }
  root.conservativeResize(n, rank);
  order.resize(rank);
  return {std::move(root), std::move(order)};
}

}  // namespace kernpress
