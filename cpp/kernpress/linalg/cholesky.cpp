#include "kernpress/linalg/cholesky.hpp"

#include <cmath>
#include <limits>

#include "kernpress/linalg/ldlt.hpp"
#include "kernpress/linalg/local_algebra.hpp"
#include "kernpress/linalg/parallel.hpp"
#include "kernpress/linalg/products.hpp"
#include "kernpress/linalg/shapes.hpp"

namespace kernpress {

CholeskyFactor::CholeskyFactor(ConstMatrixRef head, Indices order, ConstMatrixRef cross,
                               ConstMatrixRef corner)
    : head_(head), cross_(cross), corner_(corner), order_(std::move(order)) {
  const Index n = order_.size(), m = corner.rows();
  require_shape("head", head, n, n);
  require_shape("cross", cross, n, m);
  require_shape("corner", corner, m, m);
  require_indices("order", order_, n);
}

void CholeskyFactor::solve(MatrixRef b) const {
  require_shape("b", b, size(), b.cols());
  const Index n = head_.rows(), m = corner_.rows();
  for_blocks(b.cols(), kTile, [&](Index start, Index count) {
    MatrixRef top = b.block(0, start, n, count), bottom = b.block(n, start, m, count);
    for (Index j = 0; j < count; ++j) {
      const Vector column = top.col(j);
      for (Index i = 0; i < n; ++i) top(i, j) = column[order_[i]];
    }
    solve_root(head_, top);
    if (m == 0) return;
    add_product_at(-1, cross_, top, bottom);
    solve_root(corner_, bottom);
  });
}

void CholeskyFactor::solve_transposed(MatrixRef b) const {
  require_shape("b", b, size(), b.cols());
  const Index n = head_.rows(), m = corner_.rows();
  for_blocks(b.cols(), kTile, [&](Index start, Index count) {
    MatrixRef top = b.block(0, start, n, count), bottom = b.block(n, start, m, count);
    if (m > 0) {
      solve_root_transposed(corner_, bottom);
      add_product(-1, cross_, bottom, top);
    }
    solve_root_transposed(head_, top);
    for (Index j = 0; j < count; ++j) {
      const Vector column = top.col(j);
      for (Index i = 0; i < n; ++i) top(order_[i], j) = column[i];
    }
  });
}

double CholeskyFactor::compute_log_determinant() const {
  return sum_log_pivots(head_) + sum_log_pivots(corner_);
}

CholeskyFactor::Extension CholeskyFactor::compute_extension(ConstMatrixRef whitened,
                                                            ConstMatrixRef block) const {
  const Index n = head_.rows(), m = corner_.rows(), r = block.rows();
  require_shape("whitened", whitened, size(), r);
  require_shape("block", block, r, r);
  const auto schur_complement = std::make_shared<LocalSquare>(r);
  MatrixRef complement = schur_complement->view();
  complement = block;
  add_product_at(-1, whitened, whitened, complement);
  // For a duplicate of a noise-free row the complement is rounding error, which may be negative.
  const double rounding = std::numeric_limits<double>::epsilon() * (size() + r);
  Vector ridge(r);
  for (Index i = 0; i < r; ++i) ridge[i] = std::max(rounding * block(i, i) - complement(i, i), 0.0);
  const Square factor =
      factor_semidefinite(LocalAlgebra(), schur_complement, 0, nullptr, ridge).factor;

  Extension result{Matrix(n, m + r), Matrix::Zero(m + r, m + r)};
  result.cross.leftCols(m) = cross_;
  result.cross.rightCols(r) = whitened.topRows(n);
  for (Index j = 0; j < m; ++j) {
    const double root_pivot = std::sqrt(corner_(j, j));
    for (Index i = j; i < m; ++i) result.corner(i, j) = corner_(i, j);
    for (Index i = 0; i < r; ++i) result.corner(m + i, j) = whitened(n + j, i) / root_pivot;
  }
  result.corner.bottomRightCorner(r, r) = LocalAlgebra().lower(factor);
  return result;
}

double sum_log_pivots(ConstMatrixRef factor, double unit) {
  double sum = 0;
  for (Index i = 0; i < factor.rows(); ++i) sum += std::log(factor(i, i) / unit);
  return sum;
}

Matrix convert_to_ldlt(ConstMatrixRef root) {
  const Index size = root.rows();
  require_shape("root", root, size, size);
  Matrix factor(size, size);
  for (Index j = 0; j < size; ++j) {
    factor.col(j).tail(size - j) = root.col(j).tail(size - j) / root(j, j);
    factor(j, j) = root(j, j) * root(j, j);
  }
  return factor;
}

void solve_columns(ConstMatrixRef factor, MatrixRef b, bool transposed) {
  require_shape("factor", factor, b.rows(), b.rows());
  for_blocks(b.cols(), kTile, [&](Index start, Index count) {
    (transposed ? solve_root_transposed<> : solve_root<>)(factor, b.middleCols(start, count));
  });
}

Matrix multiply_lower(ConstMatrixRef a, ConstMatrixRef b) {
  const Index size = a.rows();
  require_shape("a", a, size, size);
  require_shape("b", b, size, size);
  Matrix product = Matrix::Zero(size, size);
  for_blocks(size, kTile, [&](Index col, Index cols) {
    for (Index row = col; row < size; row += kTile) {
      const Index rows = std::min(kTile, size - row), depth = row + rows - col;
      add_product(1, a.block(row, col, rows, depth), b.block(col, col, depth, cols),
                  product.block(row, col, rows, cols));
    }
  });
  return product;
}

}  // namespace kernpress
