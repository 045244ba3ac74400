// Partitions rows into leaves of near neighbours, under a local term's metric.
#pragma once

#include "kernpress/local/metric.hpp"

namespace kernpress {

// A node sends x left if its feature is at most the threshold. Node 0 is the root, and a negative
// child c is the leaf ~c. A tree without nodes is the single leaf 0.
struct KdTree {
  IndexVector split_features;  // (nodes): positions in the metric
  Vector thresholds;           // (nodes)
  RowMatrix<Index> children;   // (nodes×2)
  IndexVector leaf_starts;     // (leaves + 1): each leaf is a run of `rows`
  IndexVector rows;
};

// The same, in memory that the caller owns.
struct KdTreeView {
  IndexSpan split_features;
  Eigen::Ref<const Vector> thresholds;
  Eigen::Ref<const RowMatrix<Index>> children;
  IndexSpan leaf_starts, rows;

  Index leaf_count() const { return leaf_starts.size() - 1; }
  Index leaf_size(Index leaf) const { return leaf_starts[leaf + 1] - leaf_starts[leaf]; }
  IndexSpan get_leaf_rows(Index leaf) const {
    return rows.segment(leaf_starts[leaf], leaf_size(leaf));
  }
  Index find_leaf(const LocalMetric& metric, const double* row) const;
};

// Splits near the median of the feature in which the rows are furthest apart, in O(n log n). Equal
// values stay together, so only rows that are equal in every feature can exceed `max_leaf_size`.
// `rows` should be in random order, which each leaf keeps.
KdTree build_kd_tree(const RowsRef& features, const LocalMetric& metric, IndexVector rows,
                     Index max_leaf_size);

// Up to `count` leaves of that tree, drawn in proportion to their sizes, in O(n log count). Larger
// leaves are cut to `max_leaf_size`.
std::vector<IndexVector> sample_leaves(const RowsRef& features, const LocalMetric& metric,
                                       IndexVector rows, Index max_leaf_size, Index count,
                                       std::uint64_t seed);

}  // namespace kernpress
