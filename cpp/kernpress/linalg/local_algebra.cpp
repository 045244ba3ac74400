#include "kernpress/linalg/local_algebra.hpp"

#include <stdexcept>

#include "kernpress/linalg/inverse.hpp"
#include "kernpress/linalg/ldlt.hpp"
#include "kernpress/linalg/parallel.hpp"
#include "kernpress/linalg/pivoting.hpp"
#include "kernpress/linalg/products.hpp"

namespace kernpress {
namespace {

// An odd number of cache lines, so that a row's entries do not all share one cache set.
Index column_stride(Index size) {
  constexpr Index line = kCacheLine / sizeof(double);
  return (ceil_div(size, line) | 1) * line;
}

}  // namespace

LocalSquare::LocalSquare(Index size, Index more_rows, Index more_cols)
    : size_(size),
      rows_(size + more_rows),
      cols_(size + more_cols),
      stride_(column_stride(rows_)),
      data_(allocate<double>(cols_ * stride_)) {}

Vector pack_lower(const Square& square) {
  const auto view = LocalSquare::of(square);
  const Index size = view.rows();
  Vector packed(size * (size + 1) / 2);
  for (Index j = 0, at = 0; j < size; at += size - j++)
    packed.segment(at, size - j) = view.col(j).tail(size - j);
  return packed;
}

Square unpack_lower(const Eigen::Ref<const Vector>& packed, Index size) {
  if (size < 1 || packed.size() != size * (size + 1) / 2) {
    throw std::invalid_argument("a triangle must have a row for each landmark");
  }
  const auto square = std::make_shared<LocalSquare>(size);
  auto view = square->view();
  for (Index j = 0, at = 0; j < size; at += size - j++)
    view.col(j).tail(size - j) = packed.segment(at, size - j);
  return square;
}

Square factor_from_root(const Eigen::Ref<const Vector>& packed, Index size) {
  const Square factor = unpack_lower(packed, size);
  auto view = LocalSquare::of(factor);
  for (Index j = 0; j < size; ++j) {
    const double root = view(j, j);
    view.col(j).tail(size - j) /= root;
    view(j, j) = root * root;
  }
  return factor;
}

Vector LocalAlgebra::diagonal(const Square& a) const { return LocalSquare::of(a).diagonal(); }

Matrix LocalAlgebra::lower(const Square& a) const {
  return LocalSquare::of(a).triangularView<Eigen::Lower>();
}

Matrix LocalAlgebra::multiply(const Square& gram, const Matrix& v) const {
  Matrix product = Matrix::Zero(v.rows(), v.cols());
  add_product_at(1, LocalSquare::of(gram), v, product);
  return product;
}

Square LocalAlgebra::factor(const Square& a, double weight, const Square& b,
                            const Vector& ridge) const {
  const Index size = ridge.size();
  const auto result = std::make_shared<LocalSquare>(size);
  auto sum = result->view();
  for_blocks(size, kTile, [&](Index start, Index cols) {
    const Index rows = size - start;
    auto block = sum.block(start, start, rows, cols);
    const auto first = LocalSquare::of(a);
    if (b) {
      block = first.block(start, start, rows, cols) +
              weight * LocalSquare::of(b).block(start, start, rows, cols);
    } else {
      block = first.block(start, start, rows, cols);
    }
    block.diagonal() += ridge.segment(start, cols);
  });
  return factor_ldlt(sum) ? result : nullptr;
}

Matrix LocalAlgebra::solve_root(const Square& factor, const Matrix& v, bool transposed) const {
  Matrix solution = v;
  (transposed ? solve_root_transposed<> : kernpress::solve_root<>)(LocalSquare::of(factor),
                                                                   solution);
  return solution;
}

Indices LocalAlgebra::independent_columns(const Square& gram, double tolerance,
                                          Index max_rank) const {
  return pivot_columns(LocalSquare::of(gram), tolerance, max_rank);
}

Vector LocalAlgebra::inverse_diagonal(const Square& factor, Index count) const {
  return InverseRoot<double>(LocalSquare::of(factor).bottomRightCorner(count, count))
      .compute_inverse_diagonal();
}

}  // namespace kernpress
