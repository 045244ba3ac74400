#include "kernpress/solve/plan.hpp"

#include <algorithm>
#include <cmath>

namespace kernpress {
namespace {

// Products of kernel values above this, or below its inverse, would leave float32's range.
constexpr double kMaxValue = 1e12;
// The normal matrix's pivots are about the squares of W's. From here up they need no whitening.
constexpr double kSafeGramPivot = 1e-4;
// With this many rows to each landmark, float32's independent rounding errors average out even
// along W's smallest eigenvalues.
constexpr double kRowsThatAverage = 64;
// A landmark is dropped if the others explain all but this share of its variance. It is then within
// about 1e-7 of their span, which is as near as float64 can tell.
constexpr double kDependent = 2e-14;
// With a smaller penalty per row, the fit would use even that 1e-7, so no landmark is dropped.
constexpr double kMinRidge = 1e-10;
// A floor on the effective dimension: each outlier adds one, which Decay's power law misses.
constexpr double kMinDimension = 128;
// If half the landmarks leave this share of a point's variance unexplained, the normal matrix is
// likely so well conditioned that a direct float64 solve needs no pass to check it.
constexpr double kWellConditioned = 3e-3;
// With fewer buckets than this for each unit of effective dimension, iteration slows sharply.
constexpr double kMinOversampling = 1.5;
// With fewer than this, even forming a new sketch is quicker than iterating on the old one.
constexpr double kResizeOversampling = 1.4;
constexpr Index kSketchGrowth = 4;

// Estimating the decay takes s²/4 kernel values. With many columns those are expensive, and the
// spectrum seldom decays fast enough for the estimate to change the plan.
bool is_worth_estimating_decay(const Rows& rows, Index s) {
  constexpr Index kMinLandmarks = 16;
  return s >= kMinLandmarks && !is_small(rows.size(), s) && rows.entry_cost() <= kWideCost;
}

Precision first_precision(const SolveOptions& options) {
  return options.precision.value_or(Precision::float32);
}

double effective_dimension(const RidgeProblem& problem, const Basis& basis, double alpha) {
  if (!basis.decay) return basis.size();
  const double estimate = basis.decay->dimension(alpha / problem.total_weight);
  return std::min<double>(basis.size(), std::max(kMinDimension, estimate));
}

struct Workload {
  Index s;
  double dimension;  // effective, and at most s
  double tolerance;
  Index solves;  // separate runs of conjugate gradients
  Precision precision;
  bool whitened;
  bool direct_needs_no_check;
};

// With b buckets the symmetric product costs b·s² flops. The sketched solution's squared error is
// dimension/(b − dimension) of the objective, and each iteration multiplies it by dimension/b.
Index quickest_buckets(const Rows& rows, const Workload& work) {
  // Each iteration also reads three s×s triangles, at the speed of memory, and prepares each row.
  constexpr double kFlopsPerStoredEntry = 80, kFlopsPerRow = 3000, kCostPerOutput = 3.5,
                   kStep = 1.1;
  const double n = rows.size(), k = rows.outputs(), s = work.s, dimension = work.dimension;
  // A float32 multiply-add takes as long as one float64 flop.
  const double flops = work.precision == Precision::float32 ? 1 : 2;
  const double pass = flops * n * s * (work.solves * rows.entry_cost() + kCostPerOutput * k) +
                      (kFlopsPerStoredEntry * work.solves + 4 * k) * s * s +
                      kFlopsPerRow * work.solves * n;
  const double bucket = s * (s + 2 * k + work.whitened * s),
               goal = std::pow(std::clamp(work.tolerance, 1e-12, 0.5), 2);
  double best = n,
         min_cost = n * bucket + (work.direct_needs_no_check ? n * s * rows.entry_cost() : pass);
  for (double buckets = kMinOversampling * dimension; buckets < n; buckets *= kStep) {
    const double start = dimension / (buckets - dimension);
    const double iterations = std::log(start / goal) / std::log(buckets / dimension);
    // One pass finds the first residual, and of several iterations the last needs none.
    const double cost = buckets * bucket + std::max(iterations, iterations > 0 ? 2.0 : 1.0) * pass;
    if (cost < min_cost) best = buckets, min_cost = cost;
  }
  return static_cast<Index>(best);
}

// `plan` with the number of buckets that is quickest for the request.
Plan with_quickest_sketch(const RidgeProblem& problem, const Plan& plan, const Request& request) {
  const SolveOptions& options = problem.options;
  const Basis& basis = *plan.basis;
  const Index n = problem.rows->size();
  const double dimension = effective_dimension(problem, basis, request.min_alpha);
  const double tolerance = std::min(options.tolerance, std::sqrt(kShareOfVariance * dimension / n));
  // Computing in float64 is quicker than a second pass to check float32, unless that pass can read
  // cached values.
  const bool needs_no_check = basis.decay && basis.decay->unexplained() >= kWellConditioned &&
                              !options.precision && !problem.cached;
  const Workload work{basis.size(),   dimension,     tolerance,     request.solves,
                      plan.precision, plan.whitened, needs_no_check};
  const Index buckets =
      options.buckets ? std::min(*options.buckets, n) : quickest_buckets(*problem.rows, work);
  const bool for_speed = needs_no_check && buckets >= n && plan.precision == Precision::float32;
  return {plan.basis, buckets, for_speed ? Precision::float64 : plan.precision, plan.whitened,
          for_speed};
}

}  // namespace

std::pair<std::shared_ptr<const Basis>, Square> choose_basis(
    const RidgeProblem& problem, std::shared_ptr<const Landmarks> landmarks, double alpha,
    SolveReport& report) {
  const Rows& rows = *problem.rows;
  const Algebra& algebra = problem.algebra;
  const Index s = landmarks->size();
  const Square gram = report.timed("gram", [&] { return rows.gram(*landmarks); });
  const auto keep_all = [&](std::optional<Decay> decay, bool needs_whitening) {
    Basis basis{landmarks, all_rows(s + 1), decay, needs_whitening};
    return std::pair(std::make_shared<const Basis>(std::move(basis)), gram);
  };

  const Vector diagonal = algebra.diagonal(gram);
  const double largest = diagonal.maxCoeff();
  if (!(largest > 1 / kMaxValue && largest < kMaxValue)) return keep_all({}, true);
  if (problem.options.buckets || !is_worth_estimating_decay(rows, s)) return keep_all({}, false);

  const Decay decay = report.timed("factor", [&] { return Decay(rows, algebra, *landmarks); });
  // A polynomial, or a smooth kernel on few columns, has a rank far under s.
  if (decay.is_rank_deficient() && alpha >= kMinRidge * problem.total_weight * diagonal.mean()) {
    Indices kept = report.timed(
        "factor", [&] { return algebra.independent_columns(gram, kDependent, 3 * s / 4); });
    if (!kept.empty()) {
      const auto fewer = std::make_shared<Landmarks>(landmarks->subset(kept));
      fewer->cache_packing();
      kept.push_back(s);
      Basis basis{fewer, std::move(kept), std::nullopt, true};
      return {std::make_shared<const Basis>(std::move(basis)), rows.gram(*fewer)};
    }
  }
  const bool rounding_averages_out =
      first_precision(problem.options) == Precision::float32 && rows.size() >= kRowsThatAverage * s;
  return keep_all(decay, decay.is_ill_conditioned() && !rounding_averages_out);
}

// The route takes up to 2ns² flops. 1e9 are a few milliseconds, and more are allowed where the rows
// are too few for a sketch to save much.
bool is_small(Index n, Index s) {
  constexpr Index kFewRows = 8192;
  return 2.0 * n * s * s <= (n <= kFewRows ? 4e9 : 1e9);
}

Plan small_plan(const RidgeProblem& problem, std::shared_ptr<const Basis> basis,
                double gram_pivot) {
  const bool whitened = basis->needs_whitening || gram_pivot < kSafeGramPivot;
  return {std::move(basis), problem.rows->size(), Precision::float64, whitened};
}

Plan quickest_plan(const RidgeProblem& problem, std::shared_ptr<const Basis> basis,
                   const Request& request) {
  const bool whitened = basis->needs_whitening;
  const Precision precision = whitened ? Precision::float64 : first_precision(problem.options);
  return with_quickest_sketch(problem, {std::move(basis), 0, precision, whitened}, request);
}

Plan fall_back(const RidgeProblem& problem, const Plan& plan, const Request& request,
               Fallback fallback) {
  const Index n = problem.rows->size();
  Plan next = plan;
  switch (fallback) {
    case Fallback::float64:
      next.precision = Precision::float64;
      break;
    case Fallback::larger_sketch:
      next.buckets = std::min(n, kSketchGrowth * plan.buckets);
      break;
    case Fallback::whiten:
      next = with_whitening(plan);
      // Whitening doubles the cost of a bucket, which moves the quickest size.
      if (!is_small(n, plan.basis->size())) next = with_quickest_sketch(problem, next, request);
      break;
  }
  return next;
}

Plan with_whitening(const Plan& plan) {
  return {plan.basis, plan.buckets, Precision::float64, true};
}

Plan with_more_rows(const Plan& plan) {
  const Precision precision = plan.float64_for_speed ? Precision::float32 : plan.precision;
  return {plan.basis, plan.buckets, precision, plan.whitened};
}

std::optional<Plan> resize_for_path(const RidgeProblem& problem, const Plan& plan,
                                    const Request& request) {
  if (problem.options.buckets) return std::nullopt;
  const double dimension = effective_dimension(problem, *plan.basis, request.min_alpha);
  const double enough = std::min<double>(problem.rows->size(), kResizeOversampling * dimension);
  if (plan.buckets >= enough) return std::nullopt;
  // Sized for alpha = 0, since the path may go on.
  return with_quickest_sketch(problem, plan, {0, request.solves});
}

}  // namespace kernpress
