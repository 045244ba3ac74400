#include "kernpress/linalg/conjugate_gradients.hpp"

#include <cmath>

namespace kernpress {
namespace {

// The starting objective may be an estimate, good to a few percent.
constexpr double kStaleFraction = 0.1;
// How much an iteration that followed steady ones is taken to fall short of them.
constexpr double kForecastMargin = 1.15;

// Whether the preconditioner is so good that the next iteration will do much as the last did.
// One iteration must have done better than each of two to show that.
Eigen::ArrayX<bool> is_steady(int iterations, const Eigen::ArrayXd& step,
                              const Eigen::ArrayXd& rate) {
  struct Limits {
    double rate, shortest_step;
  };
  constexpr Limits kAfterOne{0.3, 0.8}, kAfterTwo{0.7, 0.3};
  constexpr double kLongestStep = 1.1;
  const Limits limits = iterations < 2 ? kAfterOne : kAfterTwo;
  return rate <= limits.rate && step >= limits.shortest_step && step <= kLongestStep;
}

Eigen::ArrayXd column_dots(const Matrix& a, const Matrix& b) {
  return a.cwiseProduct(b).colwise().sum().transpose();
}

}  // namespace

CgSummary conjugate_gradients(const LinearMap& apply, const LinearMap& precondition,
                              const CgOptions& options, Iterate& iterate) {
  using Eigen::ArrayXd;
  const ArrayXd stale_below = kStaleFraction * iterate.objective.array() - options.floor.array();
  Matrix preconditioned = precondition(iterate.residual), direction = preconditioned;
  ArrayXd excess = column_dots(iterate.residual, direction);
  // The rates are the shares of the residual that the last iteration kept, and the worse of two.
  ArrayXd step = ArrayXd::Zero(excess.size()), last_rate = step, rate = step;
  double first = 0;

  for (int iteration = 0;; ++iteration) {
    const ArrayXd scale = iterate.objective.array().max(0.0) + options.floor.array();
    const ArrayXd residual = options.distance
                                 ? options.distance(iterate, preconditioned)
                                 : ArrayXd((excess <= 0).select(0.0, excess / scale).sqrt());
    const double largest = residual.maxCoeff<Eigen::PropagateNaN>();
    if (iteration == 0) first = largest;
    const auto summary = [&](CgStatus status) {
      return CgSummary{status, iteration, largest, first};
    };
    if (iteration > 0 && !options.distance && (iterate.objective.array() < stale_below).any())
      return summary(CgStatus::stale);
    if ((residual <= options.tolerance).all()) return summary(CgStatus::converged);
    if (iteration >= options.max_iterations) return summary(CgStatus::limit);

    // The product only tells the step's length and the new residual. Where both can be foreseen,
    // the last step goes without it.
    const Eigen::ArrayX<bool> done = residual <= options.tolerance;
    const ArrayXd forecast = done.select(residual, kForecastMargin * rate * residual);
    const Eigen::ArrayX<bool> steady = is_steady(iteration, step, rate);
    if (options.may_foresee && (done || (steady && forecast <= options.tolerance)).all()) {
      iterate.x += direction * done.select(0.0, step).matrix().asDiagonal();
      return {CgStatus::converged, iteration + 1, forecast.maxCoeff(), first};
    }

    const Matrix image = apply(direction);
    const ArrayXd curvature = column_dots(direction, image);
    // Finished columns rest, so that each gets the solution it would get alone.
    const Eigen::ArrayX<bool> moving = !done && curvature > 0;
    if (!moving.any()) return summary(CgStatus::breakdown);
    step = moving.select(excess / curvature, 0.0);
    iterate.x += direction * step.matrix().asDiagonal();
    iterate.residual -= image * step.matrix().asDiagonal();
    iterate.objective.array() -= step * excess;

    preconditioned = precondition(iterate.residual);
    const ArrayXd next_excess = column_dots(iterate.residual, preconditioned);
    const Vector momentum = moving.select(next_excess / excess, 0.0);
    direction = preconditioned + direction * momentum.asDiagonal();
    rate = last_rate.max(momentum.array().sqrt());
    last_rate = momentum.array().sqrt();
    excess = next_excess;
  }
}

}  // namespace kernpress
