// The posterior of a Nyström fit: Bayesian linear regression on the whitened features F = CR⁻ᵀ,
// where RRᵀ is the landmarks' Gram matrix. It needs only two sums over the training rows:
//
//   normal = FᵀΩF (s×s, packed)      sums = [F 1]ᵀΩ1 (s+1)
//
// A packed matrix is its lower triangle, column by column. `prior_root` is R, packed.
#pragma once

#include "kernpress/linalg/algebra.hpp"
#include "kernpress/posterior/posterior.hpp"

namespace kernpress {

using PackedRef = Eigen::Ref<const Vector>;

struct NormalFactor {
  Square factor;  // a LocalSquare
  double ridge;   // alpha, or the rounding error of the normal matrix if that is larger
};

// The LDLᵀ factor of the normal matrix plus ridge·I. With an intercept, F is centred first.
NormalFactor factor_normal_matrix(PackedRef normal, const Vector& sums, bool intercept,
                                  double alpha);

class LandmarkPosterior final : public Posterior {
 public:
  // Borrows `prior_root` and `factor`. The factor and `ridge` are factor_normal_matrix's.
  LandmarkPosterior(PackedRef prior_root, ConstMatrixRef factor, double ridge, const Vector& sums,
                    bool intercept);

  CovarianceFactors compute_covariance_factors(const Table& queries,
                                               const Landmarks& landmarks) const override;
  // ln det(I + FᵀΩF/ridge), with F not centred.
  double compute_log_determinant() const override;
  // `sides` ((s+1)×k) is [F 1]ᵀΩy.
  Matrix solve(const Matrix& sides) const override;

 private:
  PackedRef prior_root_;
  ConstMatrixRef factor_;
  Vector means_;  // of the features; zero without an intercept
  double ridge_, total_weight_;
  bool intercept_;
};

struct NormalUpdate {
  Vector normal, sums;  // over the earlier and the new rows
  Matrix sides;         // [F 1]ᵀΩy over the new rows alone, (s+1)×k
};

// Adds `rows` to the two sums, in O(s²) for each. If the rows' targets are their residuals under
// the earlier fit, then the new posterior's solve(sides) is the change in the coefficients.
NormalUpdate add_rows_to_normal_equations(PackedRef prior_root, PackedRef normal,
                                          const Vector& sums, const Table& rows,
                                          const Landmarks& landmarks);

}  // namespace kernpress
