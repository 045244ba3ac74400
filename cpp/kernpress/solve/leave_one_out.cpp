#include "kernpress/solve/leave_one_out.hpp"

#include "kernpress/linalg/shapes.hpp"

namespace kernpress {

LeaveOneOut compute_leave_one_out(const Matrix& residuals, const Matrix& freedom,
                                  const Vector& shares, const Matrix& noise) {
  const Index m = residuals.rows(), k = residuals.cols();
  require_shape("freedom", freedom, m, k);
  require_shape("shares", shares, m, 1);
  require_shape("noise", noise, m, k);
  LeaveOneOut result{Matrix(m, k), Matrix(m, k)};
  for (Index j = 0; j < k; ++j) {
    for (Index i = 0; i < m; ++i) {
      // Rounding error in 1 − share would dominate the tiny freedom of an interpolated row.
      const double share = shares[i] > 1 - kMinRelativeDifference ? 1 : shares[i];
      const double own_freedom = (1 - share) + share * freedom(i, j);
      const double variance = noise(i, j) / own_freedom - noise(i, j);
      result.errors(i, j) = residuals(i, j) / own_freedom;
      result.variances(i, j) = (variance < 0 ? 0 : variance) / share;
    }
  }
  return result;
}

}  // namespace kernpress
