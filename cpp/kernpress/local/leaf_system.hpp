// A = K + diag(noise) on the rows of one leaf, factored in float32.
#pragma once

#include "kernpress/linalg/inverse.hpp"
#include "kernpress/local/metric.hpp"

namespace kernpress {

class LeafSystem {
 public:
  using Points = LocalPoints<float>;

  // `noise` has an entry for each row of `features`. For m rows this takes m³/3 flops.
  LeafSystem(const RowsRef& features, const LocalMetric& metric, const IndexSpan& rows,
             const Eigen::Ref<const Vector>& noise);

  const Points& points() const { return points_; }
  // K's lower triangle, with each column padded to whole blocks.
  const Eigen::MatrixXf& kernel_matrix() const { return kernel_matrix_; }
  // The noise that A holds, which is at least the rounding error of its factorisation.
  const Eigen::VectorXf& noise() const { return noise_; }

  // R⁻¹b and A⁻¹b, where A = RRᵀ.
  Eigen::MatrixXf whiten(Eigen::MatrixXf b) const;
  Eigen::MatrixXf solve(Eigen::MatrixXf b) const;
  InverseRoot<float> invert() const { return InverseRoot<float>(factor_); }

 private:
  Points points_;
  Eigen::MatrixXf kernel_matrix_, factor_;
  Eigen::VectorXf noise_;
};

// Copies these rows of `values` (n×k), in float32.
Eigen::MatrixXf gather_leaf_values(const RowsRef& values, const IndexSpan& rows);

}  // namespace kernpress
