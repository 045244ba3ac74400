#include "kernpress/solve/nystrom.hpp"

#include <tuple>
#include <utility>

#include "kernpress/solve/normal_equations.hpp"

namespace kernpress {
namespace {

// Near interpolation, rounding in the huge coefficients leaves this fraction of the targets' norm
// unresolved. At the default tolerance that counts as solved, however small the objective.
constexpr double kNegligibleError = 3e-7;
// Enough to converge at the default tolerance, if the sketch and the precision are adequate.
constexpr int kRoundIterations = 25;
// A round that leaves this share of its residual has too small a sketch: rows of high leverage
// share buckets.
constexpr double kSlowRound = 0.01;
// The relative rounding error of a measured objective.
constexpr double kObjectiveNoise = 1e-6;

// The outputs that share an alpha.
struct OutputGroup {
  double alpha;
  const Indices& outputs;
  Vector floor;  // per output, the objective that counts as zero
};

// One run of conjugate gradients from a measured residual.
struct CgRound {
  CgSummary summary = {};
  Vector objective = {};  // by its own recurrences
  bool done = false;      // converged, or out of iterations
  bool undone = false;    // it raised the measured objective
  bool unstable = false;  // rounding is in the way
  bool slow = false;      // the sketch is too small
};

}  // namespace

// What one solve leaves for the next.
class NystromSolver::Path {
 public:
  Path(const Rows& rows, const Algebra& algebra, Landmarks landmarks, const SolveOptions& options)
      : problem_{&rows, algebra, options},
        landmarks_(std::make_shared<Landmarks>(std::move(landmarks))),
        tolerance_(options.tolerance) {
    landmarks_->cache_packing();
    extend_rows(rows);
  }

  void extend_rows(const Rows& rows);
  Solution solve(const Vector& alphas);

 private:
  const Plan& plan() const { return equations_->plan(); }
  void start();
  void cache_kernel_values(Index s);
  // Returns whether the new plan's normal equations are accurate enough for alpha.
  bool take(Fallback fallback, double alpha);

  // These return nothing if the problem turns out to need whitening.
  std::optional<Matrix> solve_group(const OutputGroup& group);
  std::optional<Matrix> iterate(const OutputGroup& group, Measured best);

  CgSummary run_cg(const OutputGroup& group, int iterations, Iterate& iterate) const;
  CgRound run_round(const OutputGroup& group, int iterations_left, Measured& best) const;
  void record(const OutputGroup& group, const CgRound& last, int iterations, Measured& best);
  double statistical_tolerance(const Iterate& sketched) const;

  RidgeProblem problem_;
  std::shared_ptr<Landmarks> landmarks_;
  std::unique_ptr<Rows> caching_rows_;  // what problem_.rows points to, if set
  std::optional<NormalEquations> equations_;
  double tolerance_;   // at most that of the options
  Matrix warm_start_;  // the last unknowns; zero for an output that has none
  // Of the present call.
  Request request_{};
  SolveReport report_;
};

Solution NystromSolver::Path::solve(const Vector& alphas) {
  const auto groups = group_by_alpha(alphas, problem_.rows->outputs());
  request_ = {alphas.minCoeff(), static_cast<Index>(groups.size())};
  report_ = {};
  if (!equations_ || !equations_->is_formed()) {
    start();
  } else if (const auto resized = resize_for_path(problem_, plan(), request_)) {
    equations_->rebuild(*resized);
  }

  const double negligible = std::pow(kNegligibleError / SolveOptions().tolerance, 2);
  Matrix coefficients = Matrix::Zero(landmarks_->size() + 1, problem_.rows->outputs());
  for (const auto& [alpha, outputs] : groups) {
    const OutputGroup group{alpha, outputs, negligible * problem_.target_squares(outputs)};
    std::optional<Matrix> x;
    while (!(x = solve_group(group))) take(Fallback::whiten, alpha);
    warm_start_(every, outputs) = *x;
    coefficients(plan().basis->kept, outputs) = equations_->coefficients(*x);
  }
  report_.solver = equations_->is_direct() ? "direct" : "cg";
  report_.precision = plan().precision;
  report_.whitened = plan().whitened;
  return {coefficients, report_};
}

std::optional<Matrix> NystromSolver::Path::solve_group(const OutputGroup& group) {
  equations_->factor(group.alpha);
  if (!equations_->is_accurate()) return std::nullopt;
  Matrix x = warm_start_(every, group.outputs);
  const bool cold = x.isZero(0) || equations_->is_direct();
  if (cold) x = equations_->sketched_solution(group.outputs);
  if (const auto error = equations_->direct_error_bound(); error && x.allFinite()) {
    report_.residual = std::max(report_.residual, *error);
    return x;
  }
  return report_.timed("iterate", [&] {
    Measured first = equations_->measure(x, group.outputs);
    if (cold && !equations_->is_direct()) tolerance_ = statistical_tolerance(first.iterate);
    return iterate(group, std::move(first));
  });
}

// Rounding can lead conjugate gradients astray while its own recurrences look fine, so it runs in
// rounds, each checked by a pass. Once whitened, no fallback is left for an unstable one.
std::optional<Matrix> NystromSolver::Path::iterate(const OutputGroup& group, Measured best) {
  CgRound round;
  int iterations = 0;
  while (!round.done && !(round.unstable && plan().whitened)) {
    if (round.unstable || !equations_->precision_suffices(best.iterate)) {
      if (plan().precision == Precision::float64) return std::nullopt;
      if (!take(Fallback::float64, group.alpha)) return std::nullopt;
      best = equations_->measure(best.iterate.x, group.outputs);
    }
    round = run_round(group, problem_.options.max_iterations - iterations, best);
    iterations += round.summary.iterations;
    if (round.slow && !take(Fallback::larger_sketch, group.alpha)) return std::nullopt;
  }
  if (equations_->has_lost_signal(best.iterate.x, round.objective + group.floor)) {
    return std::nullopt;
  }
  record(group, round, iterations, best);
  return std::move(best.iterate.x);
}

bool NystromSolver::Path::take(Fallback fallback, double alpha) {
  const Plan next = fall_back(problem_, plan(), request_, fallback);
  // A float32 normal matrix still preconditions float64 passes.
  fallback == Fallback::float64 ? equations_->keep_matrices_for(next) : equations_->rebuild(next);
  if (fallback == Fallback::whiten) warm_start_.setZero();  // the unknowns have changed meaning
  equations_->factor(alpha);
  return equations_->is_accurate();
}

// Moves `best` to where the round ends, unless that is worse.
CgRound NystromSolver::Path::run_round(const OutputGroup& group, int iterations_left,
                                       Measured& best) const {
  Iterate iterate = best.iterate;
  const CgSummary summary = run_cg(group, std::min(kRoundIterations, iterations_left), iterate);
  const bool converged = summary.status == CgStatus::converged;
  CgRound round{summary, iterate.objective};
  // Unwhitened, rounding that matters would have kept a round from converging: spare the check.
  if (converged && (!plan().whitened || summary.iterations == 0)) {
    best.iterate.x = iterate.x;
    round.done = true;
    return round;
  }

  Measured end = equations_->measure(iterate.x, group.outputs);
  round.undone =
      !(end.objective <= (1 + kObjectiveNoise) * best.objective + group.floor.array()).all();
  if (!round.undone) best = std::move(end);
  round.done = !round.undone && (converged || summary.iterations >= iterations_left);
  if (round.done) return round;

  const bool at_limit = summary.status == CgStatus::limit;
  round.slow = at_limit && summary.residual > kSlowRound * summary.first_residual &&
               !equations_->is_direct();
  round.unstable = round.undone || summary.status == CgStatus::breakdown ||
                   (at_limit && plan().precision == Precision::float32);
  return round;
}

CgSummary NystromSolver::Path::run_cg(const OutputGroup& group, int iterations,
                                      Iterate& iterate) const {
  return conjugate_gradients(
      [&](const Matrix& v) { return Matrix(-equations_->measure(v, {}).iterate.residual); },
      [&](const Matrix& v) { return equations_->preconditioner().solve(v); },
      {tolerance_, group.floor, iterations, !plan().whitened}, iterate);
}

void NystromSolver::Path::record(const OutputGroup& group, const CgRound& last, int iterations,
                                 Measured& best) {
  const double residual = (last.undone ? run_cg(group, 0, best.iterate) : last.summary).residual;
  // Even whitened, one huge row can leave all the others under the normal matrix's rounding. The
  // residual is then small without the problem being solved.
  const bool singular = plan().whitened && group.alpha > 0 &&
                        equations_->preconditioner().leans_on_shift() &&
                        (best.objective > group.floor.array()).any();
  report_.iterations = std::max(report_.iterations, iterations);
  report_.residual = std::max(residual, report_.residual);
  report_.converged &= residual <= problem_.options.tolerance && !singular;
}

// The solution of a sketch with b buckets is about dimension/b of the objective above the minimum,
// which measures the effective dimension, and so the variance of the fit.
double NystromSolver::Path::statistical_tolerance(const Iterate& sketched) const {
  const Matrix step = equations_->preconditioner().solve(sketched.residual);
  const Eigen::ArrayXd excess = sketched.residual.cwiseProduct(step).colwise().sum();
  const double dimension = (excess / sketched.objective.array()).mean() * plan().buckets;
  const double variance = std::max(1.0, dimension) / problem_.rows->size();
  return std::min(problem_.options.tolerance, std::sqrt(kShareOfVariance * variance));
}

void NystromSolver::Path::start() {
  equations_.reset();
  auto [basis, gram] = choose_basis(problem_, landmarks_, request_.min_alpha, report_);
  const Index s = basis->size();
  const bool size_is_free = !problem_.options.buckets;
  if (size_is_free && is_small(problem_.rows->size(), s)) {
    ShiftedFactor factor = factor_gram(problem_.algebra, gram, s, report_);
    const Plan first = small_plan(problem_, basis, factor.min_pivot);
    equations_.emplace(problem_, first, std::move(gram), std::move(factor.factor), report_);
  } else {
    if (size_is_free && !problem_.cached) cache_kernel_values(s);
    const Plan first = quickest_plan(problem_, basis, request_);
    equations_.emplace(problem_, first, std::move(gram), nullptr, report_);
  }
  warm_start_ = Matrix::Zero(s + 1, problem_.rows->outputs());
  if (equations_->has_overflowed()) equations_->rebuild(with_whitening(plan()));
}

void NystromSolver::Path::cache_kernel_values(Index s) {
  caching_rows_ = problem_.rows->with_cache(s, problem_.options.spare_bytes, false);
  problem_.cached = caching_rows_ != nullptr;
  if (problem_.cached) problem_.rows = caching_rows_.get();
}

void NystromSolver::Path::extend_rows(const Rows& rows) {
  problem_.rows = &rows;
  std::tie(problem_.total_weight, problem_.target_squares) = rows.totals();
  caching_rows_.reset();
  const bool was_cached = std::exchange(problem_.cached, false);
  if (!equations_) return;
  equations_->keep_matrices_for(with_more_rows(plan()));
  equations_->demote();
  if (was_cached) cache_kernel_values(plan().basis->size());
}

NystromSolver::NystromSolver(const Rows& rows, const Algebra& algebra, Landmarks landmarks,
                             const SolveOptions& options)
    : path_(std::make_unique<Path>(rows, algebra, std::move(landmarks), options)) {}
NystromSolver::NystromSolver(NystromSolver&&) noexcept = default;
NystromSolver::~NystromSolver() = default;

Solution NystromSolver::solve(const Vector& alphas) { return path_->solve(alphas); }
void NystromSolver::extend_rows(const Rows& rows) { path_->extend_rows(rows); }

}  // namespace kernpress
