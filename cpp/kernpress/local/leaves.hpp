// Kernel ridge regression on each leaf of a kd-tree, in time and memory linear in the rows.
// Arrays with a row for each of the tree's `rows` are in that order.
#pragma once

#include "kernpress/kernels/feature.hpp"
#include "kernpress/local/kd_tree.hpp"

namespace kernpress {

// The value of each feature at each row of `points` (n×d).
RowMatrix<double> compute_features(const std::vector<Feature>& map, const RowsRef& points);

struct LeafSolution {
  RowMatrix<double> coefficients;  // A⁻¹y, with A = K + diag(noise) on each leaf
  Vector precisions;               // the diagonal of A⁻¹
  Vector noise;                    // as A holds it
};

// `targets` (n×k) and `noise` (n) have a row for each row of `features`.
LeafSolution solve_leaves(const RowsRef& features, const LocalMetric& metric,
                          const KdTreeView& tree, const RowsRef& targets,
                          const Eigen::Ref<const Vector>& noise);

// The leaf of each row of `queries`, which has the columns of `features`.
IndexVector find_leaves(const LocalMetric& metric, const KdTreeView& tree, const RowsRef& queries);

// Σ coefficientsᵢ·kernel(query, rowᵢ) over the rows of each query's leaf, in float64.
RowMatrix<double> predict_from_leaves(const RowsRef& features, const LocalMetric& metric,
                                      const KdTreeView& tree, const RowsRef& coefficients,
                                      const RowsRef& queries);

// The posterior variance at each query, for a prior variance of 1. It factors each queried leaf.
Vector compute_leaf_variances(const RowsRef& features, const LocalMetric& metric,
                              const KdTreeView& tree, const Eigen::Ref<const Vector>& noise,
                              const RowsRef& queries);

}  // namespace kernpress
