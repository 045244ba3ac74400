// The posterior of an exact fit, whose s landmarks are its training rows.
//
// With A = K + alpha·Ω⁻¹ = RRᵀ and q = A⁻¹1, the coefficients are Py for P = A⁻¹ − qqᵀ/Σq, or for
// P = A⁻¹ without an intercept.
#pragma once

#include "kernpress/linalg/cholesky.hpp"
#include "kernpress/posterior/posterior.hpp"

namespace kernpress {

class RowPosterior final : public Posterior {
 public:
  // `whitened_ones` is R⁻¹1.
  RowPosterior(CholeskyFactor factor, Vector whitened_ones, bool intercept);

  CovarianceFactors compute_covariance_factors(const Table& queries,
                                               const Landmarks& landmarks) const override;
  // ln det A
  double compute_log_determinant() const override { return factor_.compute_log_determinant(); }
  // `sides` (s×k) is R⁻¹y.
  Matrix solve(const Matrix& sides) const override;

  // yᵀPy for each column of `sides` = R⁻¹y.
  Vector compute_quadratic_forms(Matrix sides) const;
  // P's diagonal at these rows, in O(s²) each. Row i's leave-one-out error is (Py)ᵢ/Pᵢᵢ.
  Vector compute_precisions(const Indices& indices) const;

 private:
  // Replaces R⁻¹y by R⁻¹(y − b), and returns the intercepts b.
  Vector subtract_intercepts(Matrix& sides) const;

  CholeskyFactor factor_;
  Vector whitened_ones_;
  bool intercept_;
};

struct RowUpdate {
  CholeskyFactor::Extension extension;
  Matrix sides;  // R⁻¹[1 y] for all rows, (s+r)×(1+k)
};

// Appends r `rows`, with their targets and positive weights, to the factor of A and to `sides` =
// R⁻¹[1 y], in O(r·s²). `landmarks` are the s earlier rows followed by the new ones.
RowUpdate add_rows_to_factor(const CholeskyFactor& factor, const Matrix& sides, double alpha,
                             const Table& rows, const Landmarks& landmarks);

}  // namespace kernpress
