// How far NormalEquations trusts float32 kernel values and an unwhitened normal matrix.
//
// Rounding perturbs that matrix by a share of its diagonal, called the noise here. Along an
// eigenvector of W with eigenvalue λ the matrix is about λ²·n/s + alpha·λ, from the data and the
// penalty. Where that is under the noise the direction is lost, which is harmless if the penalty
// would have removed it from the fit anyway.
#include "kernpress/solve/normal_equations.hpp"

namespace kernpress {
namespace {

// The noise: both the rounding of float64 sums and the squared rounding of float32 kernel values.
constexpr double kNormalNoise = 1e-14;
// A pivot can exceed the least eigenvalue a thousandfold. Above this one, no direction is lost.
constexpr double kSafePivot = 1e4 * kNormalNoise;
// Float32's error may be this many times the tolerance: being independent from row to row, it acts
// as a small extra ridge, and moves the solution by less than its own size.
constexpr double kFloat32Allowance = 1.5;
// A sketch that is singular but for rounding would fit that rounding with huge coefficients.
// Raising the preconditioner's diagonal by this share stops that.
constexpr double kDamping = 2e-13;
// Lost directions may hold this many times tolerance² of the objective. On heavy-tailed rows, that
// raised the RMSE by at most 1%.
constexpr double kLostShare = 10;

}  // namespace

bool NormalEquations::has_overflowed() const {
  return !plan_.whitened && !problem_.algebra.diagonal(normal_.matrix).allFinite();
}

// The data outweigh the penalty from λ = alpha·s/n up, where the matrix is about alpha²·s/n. Noise
// of that size starts to reach directions that the fit uses.
double NormalEquations::harmful_noise(double alpha) const {
  return alpha * alpha * size() / problem_.total_weight /
         problem_.algebra.diagonal(normal_.matrix).maxCoeff();
}

// Float64 is asked for accuracy, so it stays a factor of the tolerance under the harmful noise, and
// allows none unless W is known to be well conditioned.
double NormalEquations::allowed_noise(double alpha) const {
  if (plan_.precision == Precision::float32) return harmful_noise(alpha);
  const std::optional<Decay>& decay = plan_.basis->decay;
  if (!decay || decay->is_ill_conditioned()) return 0;
  return problem_.options.tolerance * harmful_noise(alpha);
}

double NormalEquations::damping(double alpha) const {
  if (plan_.whitened || is_direct_in_float64()) return 0;
  const double harmless =
      std::min(problem_.options.tolerance * harmful_noise(alpha), allowed_noise(alpha));
  return harmless > 0 ? std::min(kDamping, harmless) : 0;
}

bool NormalEquations::is_accurate() const {
  return plan_.whitened || preconditioner_->min_pivot() >= kSafePivot ||
         kNormalNoise <= allowed_noise(preconditioner_->alpha());
}

// λ²·n/s assumes rows that are spread like the landmarks. Rows far from every landmark need the
// smallest eigenvalues, and make x large. Noise N acts as a penalty xᵀNx, which is about what the
// objective would gain if N were e times smaller.
bool NormalEquations::has_lost_signal(const Matrix& x, const Vector& objective) const {
  if (plan_.whitened || preconditioner_->min_pivot() >= kSafePivot) return false;
  const Vector noise = (kNormalNoise + damping(preconditioner_->alpha())) *
                       problem_.algebra.diagonal(normal_.matrix);
  const Eigen::ArrayXd lost = x.topRows(size()).cwiseAbs2().transpose().lazyProduct(noise);
  return (lost > kLostShare * std::pow(problem_.options.tolerance, 2) * objective.array()).any();
}

bool NormalEquations::is_direct_in_float64() const {
  return is_direct() && normal_precision_ == Precision::float64;
}

std::optional<double> NormalEquations::direct_error_bound() const {
  // Once whitened, the pivots no longer show what the whitening itself has lost.
  if (plan_.whitened || !is_direct_in_float64()) return std::nullopt;
  const double pivot = std::min(preconditioner_->intercept_pivot(), preconditioner_->min_pivot());
  const double error = kNormalNoise / pivot;
  if (pivot >= kSafePivot && error <= problem_.options.tolerance) return error;
  return std::nullopt;
}

bool NormalEquations::precision_suffices(const Iterate& iterate) const {
  if (problem_.options.precision || plan_.precision == Precision::float64) return true;
  const Eigen::ArrayXd residual = (iterate.objective.array() / problem_.total_weight).sqrt();
  const Eigen::ArrayXd error = problem_.rows->float32_error(*plan_.basis->landmarks, iterate.x);
  return (error <= kFloat32Allowance * problem_.options.tolerance * residual).all();
}

}  // namespace kernpress
