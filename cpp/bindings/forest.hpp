// Binds the random forest that guides a classifier's kernel.
#pragma once

#include "bindings/call.hpp"
#include "kernpress/learn/forest.hpp"

namespace kernpress::bindings {

inline void bind_forest(py::module_& module) {
  module.def("summarize_forest", [](const RankMatrix& ranks, const RowMatrix<double>& targets,
                                    const Vector& weights, Index tree_count, Index draw_count,
                                    Index columns_per_split, Index min_leaf_rows,
                                    std::uint64_t seed, int threads) {
    const ForestOptions options{tree_count, draw_count, columns_per_split, min_leaf_rows, seed};
    ForestSummary summary = released(
        threads, py::none(), [&] { return summarize_forest(ranks, targets, weights, options); });
    return std::pair(std::move(summary.split_gains), std::move(summary.out_of_bag_predictions));
  });
}

}  // namespace kernpress::bindings
