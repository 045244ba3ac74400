// A random regression forest (Breiman, 2001) on the ranks of each column. It returns only what
// guides the learning of a classifier's kernel, and keeps no trees.
#pragma once

#include "kernpress/linalg/types.hpp"

namespace kernpress {

using RankMatrix = Eigen::MatrixX<std::uint16_t>;

struct ForestOptions {
  Index tree_count;
  Index draw_count;  // rows in each bootstrap sample, drawn in proportion to their weights
  Index columns_per_split;
  Index min_leaf_rows;  // distinct ones
  std::uint64_t seed;
};

struct ForestSummary {
  // For each column and rank, the decrease in squared error from splits above that rank.
  std::vector<Vector> split_gains;
  // (n×k): each row's mean prediction by the trees that did not draw it, or zero without any.
  RowMatrix<double> out_of_bag_predictions;
};

// `ranks` is n×d, and `targets` n×k. A node of m rows takes
// O(columns_per_split·(m·k + largest rank / 64)) time.
ForestSummary summarize_forest(const RankMatrix& ranks, const RowMatrix<double>& targets,
                               const Vector& weights, const ForestOptions& options);

}  // namespace kernpress
