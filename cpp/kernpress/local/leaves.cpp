#include "kernpress/local/leaves.hpp"

#include <algorithm>

#include "kernpress/linalg/parallel.hpp"
#include "kernpress/local/leaf_system.hpp"

namespace kernpress {
namespace {

// Queries in one task: enough to repay copying a leaf, and few enough to share among threads.
constexpr Index kQueriesPerTask = 1024;

// Runs task(leaf, indices) for runs of the queries that reach each leaf.
void for_queried_leaves(const LocalMetric& metric, const KdTreeView& tree, const RowsRef& queries,
                        const std::function<void(Index, const IndexSpan&)>& task) {
  const IndexVector leaves = find_leaves(metric, tree, queries);
  Indices order = all_rows(leaves.size()), starts;
  std::sort(order.begin(), order.end(), [&](Index a, Index b) { return leaves[a] < leaves[b]; });
  for (Index i = 0; i < leaves.size(); ++i) {
    if (i == 0 || leaves[order[i]] != leaves[order[i - 1]] || i - starts.back() == kQueriesPerTask)
      starts.push_back(i);
  }
  starts.push_back(leaves.size());
  for_blocks(starts.size() - 1, 1, [&](Index run, Index) {
    const Index* const first = &order[starts[run]];
    task(leaves[*first], IndexVector::Map(first, starts[run + 1] - starts[run]));
  });
}

}  // namespace

RowMatrix<double> compute_features(const std::vector<Feature>& map, const RowsRef& points) {
  RowMatrix<double> features(points.rows(), map.size());
  for_blocks(points.rows(), kQueriesPerTask, [&](Index start, Index size) {
    for (Index i = start; i < start + size; ++i) {
      for (Index j = 0; j < features.cols(); ++j)
        features(i, j) = map[j].at(points(i, map[j].column)).value;
    }
  });
  return features;
}

LeafSolution solve_leaves(const RowsRef& features, const LocalMetric& metric,
                          const KdTreeView& tree, const RowsRef& targets,
                          const Eigen::Ref<const Vector>& noise) {
  const Index n = tree.rows.size();
  LeafSolution solution{RowMatrix<double>(n, targets.cols()), Vector(n), Vector(n)};
  for_blocks(tree.leaf_count(), 1, [&](Index leaf, Index) {
    const IndexSpan rows = tree.get_leaf_rows(leaf);
    const Index start = tree.leaf_starts[leaf], m = rows.size();
    const LeafSystem system(features, metric, rows, noise);
    solution.precisions.segment(start, m) =
        system.invert().compute_inverse_diagonal().cast<double>();
    solution.noise.segment(start, m) = system.noise().cast<double>();
    solution.coefficients.middleRows(start, m) =
        system.solve(gather_leaf_values(targets, rows)).cast<double>();
  });
  return solution;
}

IndexVector find_leaves(const LocalMetric& metric, const KdTreeView& tree, const RowsRef& queries) {
  IndexVector leaves(queries.rows());
  for_blocks(queries.rows(), kQueriesPerTask, [&](Index start, Index size) {
    for (Index i = start; i < start + size; ++i)
      leaves[i] = tree.find_leaf(metric, queries.row(i).data());
  });
  return leaves;
}

RowMatrix<double> predict_from_leaves(const RowsRef& features, const LocalMetric& metric,
                                      const KdTreeView& tree, const RowsRef& coefficients,
                                      const RowsRef& queries) {
  using Points = LocalPoints<double>;
  const Index k = coefficients.cols();
  RowMatrix<double> predictions(queries.rows(), k);
  for_queried_leaves(metric, tree, queries, [&](Index leaf, const IndexSpan& indices) {
    const Points points(features, metric, tree.get_leaf_rows(leaf));
    const Index m = tree.leaf_size(leaf);
    Matrix padded = Matrix::Zero(points.padded_size(), k);
    padded.topRows(m) = coefficients.middleRows(tree.leaf_starts[leaf], m);
    std::vector<Lanes<double>> sums;
    for (const Index query : indices) {
      const Vector x = points.scale_query(queries.row(query).data());
      sums.assign(k, 0);
      for (Index i = 0; i < m; i += Points::kBlockSize) {
        const Points::Block kernel = points.compute_kernel(x.data(), i);
        for (Index c = 0; c < k; ++c)
          sums[c] = add_products(sums[c], kernel, Points::Block::load(&padded(i, c)));
      }
      for (Index c = 0; c < k; ++c) predictions(query, c) = sums[c].sum();
    }
  });
  return predictions;
}

Vector compute_leaf_variances(const RowsRef& features, const LocalMetric& metric,
                              const KdTreeView& tree, const Eigen::Ref<const Vector>& noise,
                              const RowsRef& queries) {
  Vector variances(queries.rows());
  for_queried_leaves(metric, tree, queries, [&](Index leaf, const IndexSpan& indices) {
    const LeafSystem system(features, metric, tree.get_leaf_rows(leaf), noise);
    const LeafSystem::Points& points = system.points();
    Eigen::MatrixXf cross(points.padded_size(), indices.size());
    for (Index q = 0; q < indices.size(); ++q) {
      const Eigen::VectorXf x = points.scale_query(queries.row(indices[q]).data());
      for (Index i = 0; i < cross.rows(); i += points.kBlockSize)
        points.compute_kernel(x.data(), i).store(&cross(i, q));
    }
    const Eigen::MatrixXf whitened = system.whiten(cross.topRows(tree.leaf_size(leaf)));
    for (Index q = 0; q < indices.size(); ++q)
      variances[indices[q]] = std::max(0.0f, 1 - whitened.col(q).squaredNorm());
  });
  return variances;
}

}  // namespace kernpress
