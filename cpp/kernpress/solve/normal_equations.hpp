// The matrices that a plan calls for, and how far their rounding lets them be trusted.
//
// The unknowns x ((s+1)×k) are the coefficients a, or Rᵀa once whitened by W = RRᵀ.
#pragma once

#include "kernpress/linalg/conjugate_gradients.hpp"
#include "kernpress/solve/plan.hpp"
#include "kernpress/solve/preconditioner.hpp"

namespace kernpress {

// An iterate whose residual comes from a pass over the rows, not from a recurrence.
struct Measured {
  // Its objective counts the errors at their typical size, so that a few huge ones, which no fit
  // can remove, do not loosen the tolerance for all the other rows.
  Iterate iterate;
  Eigen::ArrayXd objective;  // the true one
};

// The factor of W.
ShiftedFactor factor_gram(const Algebra& algebra, const Square& gram, Index s, SolveReport& report);

class NormalEquations {
 public:
  // Forms the normal matrix. Borrows `problem`, and `report` to charge its time to. `gram_factor`
  // may be null.
  NormalEquations(const RidgeProblem& problem, const Plan& plan, Square gram, Square gram_factor,
                  SolveReport& report);

  const Plan& plan() const { return plan_; }
  // Forms the normal matrix of another plan on the same basis, freeing the old one first.
  void rebuild(const Plan& plan);
  // For a plan that differs only in the precision of later passes.
  void keep_matrices_for(const Plan& plan) { plan_ = plan; }
  // For other rows, weights or targets, after which the normal matrix only preconditions.
  void demote() { unsketched_rows_ = 0; }
  // False if forming the normal matrix was interrupted.
  bool is_formed() const { return normal_.matrix != nullptr; }
  // Whether the normal matrix is that of all the rows, not of a sketch or of fewer rows.
  bool is_direct() const { return unsketched_rows_ == problem_.rows->size(); }

  // Factors the normal matrix plus alpha's penalty, unless that is done. What follows needs it, and
  // uses this alpha.
  void factor(double alpha);
  const Preconditioner& preconditioner() const { return *preconditioner_; }
  // The solution of the sketched problem.
  Matrix sketched_solution(const Indices& outputs) const;
  // One pass. Without outputs y is zero, and the residual is minus the operator's product.
  Measured measure(const Matrix& x, const Indices& outputs) const;
  Matrix coefficients(const Matrix& x) const { return unwhiten(x, true); }

  // The rest is in rounding.cpp.
  bool has_overflowed() const;
  // Whether, going by the pivots, rounding in the normal matrix leaves the fit unharmed.
  bool is_accurate() const;
  // Whether the solution x shows that it did harm after all.
  bool has_lost_signal(const Matrix& x, const Vector& objective) const;
  // A bound on the error of sketched_solution(), if it is too small to need a pass to check it.
  std::optional<double> direct_error_bound() const;
  bool precision_suffices(const Iterate& iterate) const;

 private:
  Index size() const { return plan_.basis->size(); }
  Matrix unwhiten(Matrix v, bool transposed) const;

  bool is_direct_in_float64() const;
  double harmful_noise(double alpha) const;
  double allowed_noise(double alpha) const;
  double damping(double alpha) const;

  const RidgeProblem& problem_;
  SolveReport& report_;
  Plan plan_;
  Square gram_, whitener_;  // the second replaces the first, if whitened
  NormalMatrix normal_;
  Index unsketched_rows_ = 0;  // the rows summed in normal_, or zero for a sketch
  Precision normal_precision_ = Precision::float64;
  std::optional<Preconditioner> preconditioner_;
};

}  // namespace kernpress
