#include "kernpress/local/leaf_system.hpp"

#include <stdexcept>

#include "kernpress/linalg/ldlt.hpp"

namespace kernpress {

LeafSystem::LeafSystem(const RowsRef& features, const LocalMetric& metric, const IndexSpan& rows,
                       const Eigen::Ref<const Vector>& noise)
    : points_(features, metric, rows), noise_(rows.size()) {
  const Index m = rows.size();
  // A row without weight has infinite noise, which a finite number stands in for.
  const double epsilon = std::numeric_limits<float>::epsilon();
  for (Index i = 0; i < m; ++i)
    noise_[i] = static_cast<float>(std::clamp(noise[rows[i]], 4 * m * epsilon, 1 / epsilon));
  kernel_matrix_.setZero(points_.padded_size(), m);
  for (Index j = 0; j < m; ++j) {
    const Eigen::VectorXf x = points_.get_point(j);
    for (Index i = j - j % Points::kBlockSize; i < m; i += Points::kBlockSize)
      points_.compute_kernel(x.data(), i).store(&kernel_matrix_(i, j));
  }
  factor_ = kernel_matrix_.topRows(m);
  factor_.diagonal() += noise_;
  if (!factor_ldlt<float>(factor_))
    throw std::invalid_argument("a local term needs finite features and noise");
}

Eigen::MatrixXf LeafSystem::whiten(Eigen::MatrixXf b) const {
  solve_root<float>(factor_, b);
  return b;
}

Eigen::MatrixXf LeafSystem::solve(Eigen::MatrixXf b) const {
  b = whiten(std::move(b));
  solve_root_transposed<float>(factor_, b);
  return b;
}

Eigen::MatrixXf gather_leaf_values(const RowsRef& values, const IndexSpan& rows) {
  Eigen::MatrixXf gathered(rows.size(), values.cols());
  for (Index i = 0; i < rows.size(); ++i) {
    for (Index j = 0; j < values.cols(); ++j) gathered(i, j) = values(rows[i], j);
  }
  return gathered;
}

}  // namespace kernpress
