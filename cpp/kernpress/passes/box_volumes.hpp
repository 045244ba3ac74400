// A measure of closeness that one differing column hardly changes, to find near duplicates.
#pragma once

#include "kernpress/linalg/types.hpp"

namespace kernpress {

// Returns the log volume (probes×n) of the box that each probe spans with each row of `points`
// (n×d). A side is at most 1, and is lengthened by the share of rows with the probe's own value.
RowMatrix<float> compute_log_box_volumes(const Eigen::MatrixXf& points, const Indices& probes);

}  // namespace kernpress
