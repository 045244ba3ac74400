// The loss of a fit on landmarks, and its gradient in them.
#pragma once

#include "kernpress/passes/rows.hpp"

namespace kernpress {

// Keeps the logarithm of a perfect fit finite. Targets are expected to be of about unit size.
constexpr double kMinSumOfSquares = 1e-20;

struct Loss {
  double value;
  RowMatrix<double> gradient;  // (s×d)
};

// The log of the minimised objective, summed over the outputs. The coefficients are optimal, so
// their own change drops out of the derivative.
Loss training_loss(const Rows& rows, const Algebra& algebra, const Landmarks& landmarks,
                   double alpha, bool intercept);

}  // namespace kernpress
