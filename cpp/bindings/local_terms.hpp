// Binds the kd-trees and leaf solves of local terms. Large arrays are borrowed, not copied.
#pragma once

#include "bindings/call.hpp"
#include "kernpress/local/leaf_statistics.hpp"
#include "kernpress/local/leaves.hpp"

namespace kernpress::bindings {

// The fields of kernpress.backends.leaves.LocalMetric and KdTree.
using MetricFields = std::tuple<IndexVector, Vector, Index>;
using VectorSpan = Eigen::Ref<const Vector>;
using TreeFields =
    std::tuple<IndexSpan, VectorSpan, Eigen::Ref<const RowMatrix<Index>>, IndexSpan, IndexSpan>;

inline LocalMetric to_metric(const MetricFields& fields) {
  const auto& [features, gamma, category_count] = fields;
  return {features, gamma, category_count};
}

inline KdTreeView to_tree(const TreeFields& fields) {
  const auto& [split_features, thresholds, children, leaf_starts, rows] = fields;
  return {split_features, thresholds, children, leaf_starts, rows};
}

inline void bind_local_terms(py::module_& module) {
  module.def("compute_features", [](py::tuple layout, RowsRef points, int threads) {
    const auto kernel = to_sum_kernel(layout);
    return released(threads, py::none(),
                    [&] { return compute_features(kernel->features, points); });
  });
  module.def("build_kd_tree", [](RowsRef features, MetricFields metric, IndexVector rows,
                                 Index max_leaf_size) {
    KdTree tree = released(1, py::none(), [&] {
      return build_kd_tree(features, to_metric(metric), std::move(rows), max_leaf_size);
    });
    return std::tuple(std::move(tree.split_features), std::move(tree.thresholds),
                      std::move(tree.children), std::move(tree.leaf_starts), std::move(tree.rows));
  });
  module.def("sample_leaves", [](RowsRef features, MetricFields metric, IndexVector rows,
                                 Index max_leaf_size, Index count, std::uint64_t seed) {
    return released(1, py::none(), [&] {
      return sample_leaves(features, to_metric(metric), std::move(rows), max_leaf_size, count,
                           seed);
    });
  });
  module.def("compute_score_statistic", [](RowsRef features, MetricFields metric,
                                           std::vector<IndexVector> batches, RowsRef scores,
                                           VectorSpan variances, int threads) {
    return released(threads, py::none(), [&] {
      return compute_score_statistic(features, to_metric(metric), batches, scores, variances);
    });
  });
  module.def("compute_likelihood_gradient",
             [](RowsRef features, MetricFields metric, std::vector<IndexVector> batches,
                RowsRef residuals, VectorSpan noise, double variance, int threads) {
               return released(threads, py::none(), [&] {
                 return compute_likelihood_gradient(features, to_metric(metric), batches, residuals,
                                                    noise, variance);
               });
             });
  module.def("solve_leaves", [](RowsRef features, MetricFields metric, TreeFields tree,
                                RowsRef targets, VectorSpan noise, int threads) {
    LeafSolution solution = released(threads, py::none(), [&] {
      return solve_leaves(features, to_metric(metric), to_tree(tree), targets, noise);
    });
    return std::tuple(std::move(solution.coefficients), std::move(solution.precisions),
                      std::move(solution.noise));
  });
  module.def("find_leaves", [](MetricFields metric, TreeFields tree, RowsRef queries, int threads) {
    return released(threads, py::none(),
                    [&] { return find_leaves(to_metric(metric), to_tree(tree), queries); });
  });
  module.def("predict_from_leaves", [](RowsRef features, MetricFields metric, TreeFields tree,
                                       RowsRef coefficients, RowsRef queries, int threads) {
    return released(threads, py::none(), [&] {
      return predict_from_leaves(features, to_metric(metric), to_tree(tree), coefficients, queries);
    });
  });
  module.def("compute_leaf_variances", [](RowsRef features, MetricFields metric, TreeFields tree,
                                          VectorSpan noise, RowsRef queries, int threads) {
    return released(threads, py::none(), [&] {
      return compute_leaf_variances(features, to_metric(metric), to_tree(tree), noise, queries);
    });
  });
}

}  // namespace kernpress::bindings
