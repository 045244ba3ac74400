// Cholesky with pivoting. Each round pivots among a few candidates alone, and then brings their
// whole columns up to date in one product.
#include "kernpress/linalg/pivoting.hpp"

#include <algorithm>
#include <cmath>

#include "kernpress/linalg/products.hpp"

namespace kernpress {
namespace {

constexpr Index kCandidates = 96;
// A pivot this far under the largest left anywhere would magnify the rounding of that one.
constexpr double kMinPivotRatio = 0.01;

Indices largest(const Vector& values, Index count) {
  Indices order = all_rows(values.size());
  std::partial_sort(order.begin(), order.begin() + count, order.end(), [&](Index a, Index b) {
    return values[a] != values[b] ? values[a] > values[b] : a < b;
  });
  order.resize(count);
  return order;
}

// Takes pivots above `min_pivot` from a small matrix, largest first. Their factor is left in
// root_out(pivots, the first as many columns).
Indices pivot(Matrix block, double min_pivot, Matrix& root_out) {
  Indices pivots;
  root_out.resizeLike(block);
  for (Index at; block.diagonal().maxCoeff(&at) > min_pivot;) {
    auto column = root_out.col(pivots.size());
    column = block.col(at) / std::sqrt(block(at, at));
    for (Index j = 0; j < block.cols(); ++j) block.col(j) -= column[j] * column;
    block(at, at) = 0;
    pivots.push_back(at);
  }
  return pivots;
}

}  // namespace

Indices pivot_columns(ConstMatrixRef gram, double tolerance, Index max_rank) {
  const Index s = gram.rows();
  const Vector scale = (gram.diagonal().array() > 0).select(gram.diagonal().array().rsqrt(), 0.0);
  Vector left = (scale.array() > 0).cast<double>();
  Matrix factor(s, max_rank), root;
  Indices chosen;
  for (Index rank = 0; left.maxCoeff() > tolerance; rank = chosen.size()) {
    const Indices candidates = largest(left, std::min(s, kCandidates));
    const Matrix known = factor.leftCols(rank)(candidates, every);
    Matrix block = scale(candidates).asDiagonal() * gram(candidates, candidates) *
                   scale(candidates).asDiagonal();
    add_product_bt(-1, known, known, block);
    block.diagonal() = left(candidates);
    const Indices pivots =
        pivot(block, std::max(tolerance, kMinPivotRatio * left.maxCoeff()), root);
    const Index count = pivots.size();
    if (rank + count > max_rank) return {};

    auto columns = factor.middleCols(rank, count);
    for (Index j = 0; j < count; ++j) {
      chosen.push_back(candidates[pivots[j]]);
      columns.col(j) = scale[chosen.back()] * scale.cwiseProduct(gram.col(chosen.back()));
    }
    add_product_bt(-1, factor.leftCols(rank), Matrix(known(pivots, every)), columns);
    for (Index j = 0; j < count; ++j) {
      for (Index i = 0; i < j; ++i) columns.col(j) -= root(pivots[j], i) * columns.col(i);
      columns.col(j) /= root(pivots[j], j);
      left -= columns.col(j).cwiseAbs2();
      left[chosen[rank + j]] = 0;
    }
  }
  return chosen;
}

}  // namespace kernpress
