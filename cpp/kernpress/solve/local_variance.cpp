#include "kernpress/solve/local_variance.hpp"

#include "kernpress/linalg/local_algebra.hpp"
#include "kernpress/linalg/parallel.hpp"
#include "kernpress/passes/local_rows.hpp"
#include "kernpress/passes/nearest.hpp"
#include "kernpress/passes/products.hpp"

namespace kernpress {

std::vector<Indices> nearest_rows(const Table& queries, const Landmarks& observed, Index count) {
  if (count < 1) throw std::invalid_argument("each query must have a neighbour");
  const Index n = observed.size();
  const Vector diagonal = LocalRows(queries).diagonal();
  const Eigen::ArrayXd known = LocalRows(Table{queries.source->over(observed)}).diagonal();
  std::vector<Landmarks> parts;
  std::vector<std::unique_ptr<Tiles<double>>> tiles;
  for (Index first = 0; first < n; first += kSearched) {
    parts.push_back(observed.subset(Table{}.source_rows(first, std::min(kSearched, n - first))));
  }
  for (const Landmarks& part : parts) tiles.push_back(queries.source->tiles(part, double{}));

  std::vector<Indices> indices(queries.size());
  for_blocks(queries.size(), Strip<double>::kCachedRows, [&](Index start, Index size) {
    const Indices rows = Table{}.source_rows(start, size);
    std::vector<Nearest<double>> nearest(size, Nearest<double>(count));
    for (std::size_t p = 0; p < parts.size(); ++p) {
      const Index first = p * kSearched, width = parts[p].size();
      for_distances<double>(
          queries, rows, diagonal, *tiles[p], known.segment(first, width),
          [&](Index i, const auto& distances) { nearest[i].offer(distances, width, first); });
    }
    for (Index i = 0; i < size; ++i) {
      indices[start + i] = nearest[i].get_indices();
      if (static_cast<Index>(indices[start + i].size()) < std::min(count, n)) throw_overflow();
    }
  });
  return indices;
}

Matrix local_variances(const Table& queries, const Landmarks& observed, const Vector& weights,
                       const Vector& alphas, const Vector& intercept_variances, Index neighbours) {
  if (weights.size() != observed.size() || !(weights.array() > 0).all() ||
      intercept_variances.size() != alphas.size()) {
    throw std::invalid_argument("each row needs a positive weight, and each alpha an intercept");
  }
  const std::vector<Indices> indices = nearest_rows(queries, observed, neighbours);
  const Vector diagonal = LocalRows(queries).diagonal();
  const LocalRows known(Table{queries.source->over(observed)});
  const LocalAlgebra algebra;
  Matrix variances(queries.size(), alphas.size());
  for_blocks(queries.size(), 1, [&](Index i, Index) {
    const Landmarks near = observed.subset(indices[i]);
    const Square gram = known.gram(near);
    Matrix sides = Matrix::Ones(near.size(), 2);
    kernel_matrix(queries.subset({i}), near, sides.data(), near.size());
    for (Index j = 0; j < alphas.size(); ++j) {
      const Vector noise = alphas[j] / weights(indices[i]).array();
      const Square factor = factor_semidefinite(algebra, gram, 0, nullptr, noise).factor;
      const Matrix half = algebra.solve_root(factor, sides, false);
      const double intercept_share = 1 - half.col(0).dot(half.col(1));
      variances(i, j) = std::max(0.0, diagonal[i] - half.col(0).squaredNorm()) +
                        intercept_share * intercept_share * intercept_variances[j];
    }
  });
  return variances;
}

}  // namespace kernpress
