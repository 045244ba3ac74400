// Leave-one-out errors and variances of single measurements, in closed form. Duplicate rows are
// fitted as one unique row, of which leaving out a measurement removes only a share of the weight.
#pragma once

#include "kernpress/linalg/types.hpp"

namespace kernpress {

// About √epsilon. A difference below this fraction of its operands has lost half of its digits.
constexpr double kMinRelativeDifference = 1e-8;

struct LeaveOneOut {
  Matrix errors;     // y minus the prediction of the fit without the measurement (m×k)
  Matrix variances;  // the posterior variance of that prediction, without noise (m×k)
};

// Row i describes one measurement:
//   residuals (m×k)  its y minus the fitted value
//   freedom (m×k)    1 − leverage of its unique row
//   shares (m)       its weight over the total weight of its unique row, in (0, 1]
//   noise (m×k)      alpha over that total weight
// With f = (1 − share) + share·freedom, which is 1 − leverage of the measurement itself, the error
// is residual / f and the variance is max(noise / f − noise, 0) / share. NaN propagates.
LeaveOneOut compute_leave_one_out(const Matrix& residuals, const Matrix& freedom,
                                  const Vector& shares, const Matrix& noise);

}  // namespace kernpress
