#include "kernpress/linalg/algebra.hpp"

#include <cmath>
#include <limits>
#include <stdexcept>

namespace kernpress {

ShiftedFactor factor_semidefinite(const Algebra& algebra, const Square& a, double weight,
                                  const Square& b, const Vector& ridge) {
  // Each failure can cost a whole factorisation, so the shift grows fast.
  constexpr double kShiftGrowth = 8;
  Vector diagonal = algebra.diagonal(a) + ridge;
  if (b) diagonal += weight * algebra.diagonal(b);
  // A zero on the diagonal means a zero row, whose unknown any positive pivot sets to zero.
  diagonal =
      (diagonal.array() > std::numeric_limits<double>::min() / 1e-20 || diagonal.array().isNaN())
          .select(diagonal, 1.0);

  // Independent roundings of size² entries have about this norm.
  double shift = std::numeric_limits<double>::epsilon() * std::sqrt(diagonal.size());
  for (; diagonal.allFinite() && shift < 1; shift *= kShiftGrowth) {
    if (Square factor = algebra.factor(a, weight, b, ridge + shift * diagonal)) {
      const double min_pivot = algebra.diagonal(factor).cwiseQuotient(diagonal).minCoeff();
      return {std::move(factor), shift, min_pivot};
    }
  }
  throw_overflow();
}

void throw_overflow() {
  throw std::invalid_argument(
      "the kernel's values overflow float64 (rescale X, or lower gamma, degree or alpha), "
      "or a kernel of your own is not positive semidefinite");
}

}  // namespace kernpress
