#include "kernpress/solve/normal_equations.hpp"

#include <utility>

namespace kernpress {

ShiftedFactor factor_gram(const Algebra& algebra, const Square& gram, Index s,
                          SolveReport& report) {
  return report.timed(
      "factor", [&] { return factor_semidefinite(algebra, gram, 0, nullptr, Vector::Zero(s)); });
}

NormalEquations::NormalEquations(const RidgeProblem& problem, const Plan& plan, Square gram,
                                 Square gram_factor, SolveReport& report)
    : problem_(problem), report_(report), gram_(std::move(gram)) {
  if (plan.whitened) whitener_ = std::move(gram_factor);
  rebuild(plan);
}

void NormalEquations::rebuild(const Plan& plan) {
  const Rows& rows = *problem_.rows;
  normal_ = {};
  preconditioner_.reset();
  plan_ = plan;
  if (plan.whitened) {
    if (!whitener_) whitener_ = factor_gram(problem_.algebra, gram_, size(), report_).factor;
    gram_ = nullptr;
  }
  unsketched_rows_ = plan.buckets < rows.size() ? 0 : rows.size();
  normal_precision_ = plan.precision;
  const Sketch sketch{plan.buckets, problem_.options.seed, plan.precision, whitener_};
  normal_ = report_.timed("normal_matrix",
                          [&] { return rows.normal_matrix(*plan.basis->landmarks, sketch); });
}

void NormalEquations::factor(double alpha) {
  if (preconditioner_ && preconditioner_->alpha() == alpha) return;
  report_.timed("factor", [&] {
    return &preconditioner_.emplace(problem_.algebra, normal_, gram_, alpha,
                                    problem_.options.intercept, damping(alpha));
  });
}

Matrix NormalEquations::sketched_solution(const Indices& outputs) const {
  return preconditioner_->solve(normal_.border.rightCols(problem_.rows->outputs())(every, outputs));
}

Matrix NormalEquations::unwhiten(Matrix v, bool transposed) const {
  if (plan_.whitened) {
    v.topRows(size()) = problem_.algebra.solve_root(whitener_, v.topRows(size()), transposed);
  }
  return v;
}

Measured NormalEquations::measure(const Matrix& x, const Indices& outputs) const {
  // E u² / (E √|u|)⁴ for a Gaussian u: it turns a mean that outliers barely move into a variance.
  constexpr double kGaussianRatio = 2.188;
  const double alpha = preconditioner_->alpha(), total_weight = problem_.total_weight;
  NormalProduct result = problem_.rows->normal_product(*plan_.basis->landmarks, coefficients(x),
                                                       outputs, plan_.precision);
  const Matrix weights = x.topRows(size());
  const Matrix penalty =
      alpha * (plan_.whitened ? weights : problem_.algebra.multiply(gram_, weights));
  result.product = unwhiten(std::move(result.product), false);
  result.product.topRows(size()) += penalty;
  const Eigen::ArrayXd norms = weights.cwiseProduct(penalty).colwise().sum().cwiseMax(0.0);
  const Eigen::ArrayXd typical =
      kGaussianRatio * total_weight * (result.roots.array() / total_weight).pow(4);
  return {{x, -result.product, result.squares.array().min(typical) + norms},
          result.squares.array() + norms};
}

}  // namespace kernpress
