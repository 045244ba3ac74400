#include "kernpress/landmarks/selection.hpp"

#include "kernpress/landmarks/leverage.hpp"
#include "kernpress/landmarks/sampling.hpp"
#include "kernpress/linalg/random.hpp"
#include "kernpress/solve/nystrom.hpp"

namespace kernpress {
namespace {

constexpr double kPilotRowsPerLandmark = 16;
// Guided odds are leverage to this power times the pilot's error. Higher powers favour outliers:
// they did no better on any benchmark set, and worse on rare clusters.
constexpr double kLeveragePower = 0.25;
// Rows that the pilot fits exactly keep this fraction of the mean odds.
constexpr double kMinError = 0.05;
// Keeps a row in the draw, behind all others, so that the budget is always met.
constexpr double kNegligibleOdds = 1e-30;

// The size at which scoring costs a fixed share of the solve's O(ns + s³), after Musco and Musco.
// Fewer than about a hundred landmarks are too crude a model, and barely quicker; a few
// thousand would take as long as the solve.
Index inner_size(double n, double s) {
  const double balanced = std::sqrt((n * s + s * s * s) / (4 * n));
  return static_cast<Index>(std::min(std::clamp(balanced, 128.0, 1536.0), std::max(s, 32.0)));
}

// Each row's error under a fit with m landmarks on a subsample, pooled over the outputs. Its
// landmarks are drawn evenly, so that it errs on whatever even sampling would miss.
Vector pilot_errors(const Rows& rows, const Algebra& algebra, const Vector& odds, Index m,
                    double alpha, std::uint64_t seed) {
  const double fraction = std::min(1.0, kPilotRowsPerLandmark * m / rows.size());
  const auto part = rows.subset(bernoulli_sample(rows.size(), fraction, seed));
  if (!(part->weights().sum() > 0)) return Vector::Ones(rows.size());
  const Landmarks landmarks = rows.gather(sample_distinct(rows, odds, m, ~seed));
  SolveOptions options;
  options.seed = seed;
  // An intercept would absorb a lone far cluster, and so hide it.
  options.intercept = false;
  const Solution pilot = NystromSolver(*part, algebra, landmarks, options)
                             .solve(Vector::Constant(rows.outputs(), alpha * fraction));
  Matrix errors = rows.predict(landmarks, pilot.coefficients, Precision::float64);
  errors -= rows.targets();
  return errors.rowwise().norm();
}

// Independent draws miss a small cluster outright once in a while, if the budget is near the
// effective dimension. So the last quarter goes where the first three leave variance unexplained.
Vector with_adaptive_quarter(const Rows& rows, const Algebra& algebra, const Vector& odds,
                             Index budget, std::uint64_t seed) {
  const Indices first = sample_distinct(rows, odds, budget - budget / 4, seed);
  Vector next = unexplained_at_highest(rows, algebra, odds, first);
  if (!(next.maxCoeff() > 0)) return odds;
  next = next / next.maxCoeff() + kNegligibleOdds * odds;
  next(first) = odds(first) / std::pow(kNegligibleOdds, 2);
  return next;
}

Vector selection_odds(const Rows& rows, const Algebra& algebra, Index budget,
                      const SelectionOptions& options) {
  const auto even = [&] { return Vector((rows.weights().array() > 0).cast<double>()); };
  const auto stream = [&](int index) { return random_bits(options.seed, index); };
  if (options.strategy == Strategy::uniform || budget >= rows.size()) return even();
  const Index m = inner_size(rows.size(), budget);
  Vector odds = estimate_leverage(rows, algebra, m, stream(1)).scores;
  odds += kNegligibleOdds * even();
  // Further up, each unit of effective dimension gets over a dozen draws.
  const bool scarce = budget <= 4 * m;
  if (options.strategy == Strategy::leverage) {
    return scarce ? with_adaptive_quarter(rows, algebra, odds, budget, stream(2)) : odds;
  }

  // One pilot may cover a small cluster by luck, which a scarce budget would not repeat.
  Vector errors = Vector::Zero(rows.size());
  for (int pilot = 0; pilot < (scarce ? 3 : 1); ++pilot) {
    errors += pilot_errors(rows, algebra, even(), m, options.alpha, stream(3 + pilot));
  }
  const double typical = errors.mean();
  if (!(typical > 0 && std::isfinite(typical))) return odds;
  odds = odds.array().pow(kLeveragePower) * (errors.array() / typical + kMinError);
  return odds;
}

}  // namespace

Selection select_landmarks(const Rows& rows, const Algebra& algebra, Index budget,
                           const SelectionOptions& options) {
  if (budget < 1) throw std::invalid_argument("n_components must be at least 1");
  budget = std::min(budget, rows.size());
  const Vector odds = selection_odds(rows, algebra, budget, options);
  // One more than the budget tells whether any row is left over.
  Indices drawn = sample_distinct(rows, odds, budget + 1, random_bits(options.seed, 0));
  const bool complete = static_cast<Index>(drawn.size()) <= budget;
  if (!complete) drawn.pop_back();
  return {std::move(drawn), complete};
}

}  // namespace kernpress
