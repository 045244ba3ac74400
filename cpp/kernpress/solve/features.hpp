// The whitened features F = √Ω·C·R⁻ᵀ themselves, where RRᵀ = W + nugget·I. FFᵀ is the Nyström
// approximation of the weighted kernel matrix, and coefficients on F have the function's norm.
#pragma once

#include "kernpress/passes/rows.hpp"

namespace kernpress {

struct FeatureMoments {
  Matrix root;    // R, lower triangular (s×s)
  Matrix normal;  // FᵀF (s×s)
  Matrix border;  // [F √w]ᵀ·√Ω[1 y], (s+1)×(1+k)
  double largest_unexplained;
};

// One pass in float64, of 2s² flops for each row or, if they are fewer, for each bucket of a
// sketch.
inline FeatureMoments feature_moments(const Rows& rows, const Algebra& algebra,
                                      const Landmarks& landmarks, double nugget, Index buckets) {
  const Vector ridge = Vector::Constant(landmarks.size(), nugget);
  const Square factor =
      factor_semidefinite(algebra, rows.gram(landmarks), 0, nullptr, ridge).factor;
  const NormalMatrix normal = rows.normal_matrix(
      landmarks, {std::min(buckets, rows.size()), 0, Precision::float64, factor});
  return {root_of(algebra, factor), algebra.lower(normal.matrix).selfadjointView<Eigen::Lower>(),
          normal.border, normal.largest_unexplained};
}

}  // namespace kernpress
