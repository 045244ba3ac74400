// The dense s×s half of the seam between the algorithms and a back end.
#pragma once

#include <memory>

#include "kernpress/linalg/types.hpp"

namespace kernpress {

// An s×s matrix or factor, kept wherever its back end keeps it. Only that back end looks inside.
using Square = std::shared_ptr<const void>;

class Algebra {
 public:
  virtual ~Algebra() = default;

  virtual Vector diagonal(const Square& a) const = 0;

  // A copy of the lower triangle, with zeros above it.
  virtual Matrix lower(const Square& a) const = 0;

  // The product of a Gram matrix and v (s×k).
  virtual Matrix multiply(const Square& gram, const Matrix& v) const = 0;

  // The LDLᵀ factor, whose diagonal is D, of a + weight·b + diag(ridge). `b` may be null.
  // Returns null if that sum is not numerically positive definite.
  virtual Square factor(const Square& a, double weight, const Square& b,
                        const Vector& ridge) const = 0;

  // R⁻¹v, or R⁻ᵀv if `transposed`, for R = L√D.
  virtual Matrix solve_root(const Square& factor, const Matrix& v, bool transposed) const = 0;

  // The last entries of the inverse's diagonal. They depend on the factor's last corner alone.
  virtual Vector inverse_diagonal(const Square& factor, Index count) const = 0;

  // At most `max_rank` columns of a Gram matrix that explain all but `tolerance` of every diagonal
  // entry, or none. It only saves time, so a back end may leave it out.
  virtual Indices independent_columns(const Square& /*gram*/, double /*tolerance*/,
                                      Index /*max_rank*/) const {
    return {};
  }

  Matrix solve(const Square& factor, const Matrix& v) const {
    return solve_root(factor, solve_root(factor, v, false), true);
  }
};

// The Cholesky factor R = L√D of an LDLᵀ factor.
inline Matrix root_of(const Algebra& algebra, const Square& factor) {
  Matrix root = algebra.lower(factor);
  const Vector root_pivots = root.diagonal().cwiseSqrt();
  root.diagonal().setOnes();
  root *= root_pivots.asDiagonal();
  return root;
}

struct ShiftedFactor {
  Square factor;
  double shift;      // the fraction of itself by which the diagonal was raised
  double min_pivot;  // as a fraction of its diagonal entry
};

// Factors a positive semidefinite a + weight·b + diag(ridge), raising the diagonal by about its
// own rounding error, and further only if that fails. Throws std::invalid_argument if the sum
// has overflowed.
ShiftedFactor factor_semidefinite(const Algebra& algebra, const Square& a, double weight,
                                  const Square& b, const Vector& ridge);

[[noreturn]] void throw_overflow();

}  // namespace kernpress
