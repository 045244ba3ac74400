#include "kernpress/solve/all_rows.hpp"

#include <utility>

#include "kernpress/linalg/local_algebra.hpp"
#include "kernpress/passes/strip.hpp"
#include "kernpress/solve/decay.hpp"

namespace kernpress {
namespace {

// A cell has three times its size in neighbours, and the rank is up to four times it.
constexpr Index kNeighboursPerRow = 3, kRankPerRow = 4, kMinRank = 32;
// One in so many rows of a cell represents it in the search for neighbours. With very wide rows,
// that search would otherwise take longer than all the passes over their cached kernel values.
constexpr Index kRowsPerProbe = 3, kVeryWideRowsPerProbe = 12;
// At first there are this many cells, so that building the preconditioner takes about as long as a
// few passes over K, unless their size is out of this range.
constexpr Index kFirstCellCount = 100, kMinFirstCellSize = 32, kMaxFirstCellSize = 128;
// Larger cells save about half the iterations, of which the first rates predict only half.
// Building them takes this many multiply-adds a row, times the square of their size.
constexpr double kCellGrowth = 1.75, kBuildCostPerSquare = 150;
// They may take this much memory for each row, or in all.
constexpr double kRowBytes = 8 << 10, kFewBytes = 1 << 29;
// Wide rows keep kernel values in about four times their own memory, which stays linear in n.
// Beyond kVeryWideCost they get more in proportion, since each byte then saves more time.
constexpr double kCacheBytesPerCost = 4 * sizeof(double);
// The limit on that, however many rows there are.
constexpr double kMaxCacheBytes = 4.0 * (1 << 30);
// If half of K takes more than this in float32, its values are cached in 16 bits where that
// suffices.
constexpr Index kMaxFloat32CacheBytes = 1 << 29;
// Any rows may keep this many bytes of them, which is half of K for 4,096 rows.
constexpr Index kMinCacheBytes = 48 << 20;
// Progress is first evaluated after this many iterations, and then ever more rarely.
constexpr int kFirstCheck = 3;
// Times the variance of a row: noise that gives it no influence on the fit, and still fits float32.
constexpr double kHeldOutNoise = 1e14;
// Float32 is accurate enough for the preconditioner if the rows keep this share of their variance,
// as noise or beside the landmarks, and if no variance is this far from 1.
constexpr double kMinShareForFloat32 = 2e-4, kFloat32Range = 1e8;
// Noise within this factor of the preconditioner's costs fewer iterations than a new one would.
constexpr double kReusedNoise = 2;
// Where a row's variance given the others is over this many times the noise,
// new rows magnify the fitted values' errors.
constexpr double kTrustedRatio = 30;
// Near interpolation, rounding leaves this share of the targets' norm unresolved.
constexpr double kUnresolved = 3e-7;

// Σ a·b/noise for each column, in units of the minimum noise.
Eigen::ArrayXd weighted_dots(const Vector& noise, const Matrix& a, const Matrix& b) {
  const Vector weights = noise.minCoeff() / noise.array();
  return weights.transpose().lazyProduct(a.cwiseProduct(b));
}

}  // namespace

AllRowsSolver::AllRowsSolver(const Rows& rows, const LocalRows& local, DrawRows draw,
                             const SolveOptions& options)
    : rows_(rows),
      local_(local),
      draw_(std::move(draw)),
      options_(options),
      diagonal_(local.diagonal()),
      typical_(diagonal_.mean() > 0 ? diagonal_.mean() : 1),
      cell_size_(std::clamp(rows.size() / kFirstCellCount, kMinFirstCellSize, kMaxFirstCellSize)) {
  if (!std::isfinite(diagonal_.sum())) throw_overflow();
  const bool in_range = diagonal_.maxCoeff() < kFloat32Range && typical_ > 1 / kFloat32Range;
  factor_precision_ = in_range ? Precision::float32 : Precision::float64;
  pass_precision_ = in_range ? options.precision.value_or(Precision::float32) : Precision::float64;
}

Solution AllRowsSolver::solve(const Vector& alphas, const Vector& weights, const Matrix& targets) {
  const Index n = rows_.size(), k = targets.cols();
  if (weights.size() != n || targets.rows() != n || !(weights.maxCoeff() > 0)) {
    throw std::invalid_argument(
        "weights and targets must have a row for each row, and some weight");
  }
  if (last_.cols() != k) last_ = last_product_ = Matrix::Zero(n, k);
  report_ = {"all"};
  Matrix coefficients(n + 1, k), fitted(n, k);
  Vector log_determinants(k);
  for (const auto& [alpha, outputs] : group_by_alpha(alphas, k)) {
    const Estimate found =
        solve_system({targets(every, outputs), compute_noise(alpha, weights)}, outputs);
    coefficients(every, outputs) = found.coefficients;
    fitted(every, outputs) = found.fitted;
    log_determinants(outputs).setConstant(preconditioner_->log_determinant());
  }
  report_.precision = pass_precision_;
  return {std::move(coefficients), report_, {}, std::move(fitted), {}, log_determinants};
}

std::pair<Matrix, Vector> AllRowsSolver::leave_one_out() const {
  if (!preconditioner_) throw std::invalid_argument("rows can only be left out of a solution");
  Vector diagonal = preconditioner_->inverse_diagonal();
  if (options_.intercept) diagonal -= spread_.cwiseAbs2() * spread_sum_;
  // Rounding may leave the bounds that a row's noise and its prior variance set.
  const Eigen::ArrayXd lower_bound = (factored_noise_ + diagonal_).array().inverse() / 2;
  return {last_, (diagonal.array().max(lower_bound).inverse() - factored_noise_.array()).max(0.0)};
}

void AllRowsSolver::enlarge_cells() {
  if (cell_size_ >= kMaxFirstCellSize) return;
  cell_size_ = kMaxFirstCellSize;
  preconditioner_.reset();
}

Vector AllRowsSolver::compute_noise(double alpha, const Vector& weights) const {
  const double max_noise = kHeldOutNoise * (typical_ + alpha / weights.maxCoeff());
  // As in a dense factorisation, the diagonal is raised by its own rounding.
  const double rounding = std::numeric_limits<double>::epsilon() * std::sqrt(weights.size());
  return rounding * (diagonal_.array() > 0).select(diagonal_.array(), typical_) +
         (weights.array() > 0).select((alpha / weights.array()).min(max_noise), max_noise);
}

AllRowsSolver::Estimate AllRowsSolver::solve_system(const System& system, const Indices& outputs) {
  for (int iteration_count = 0;;) {
    precondition(system.noise);
    update_cache(system.noise);
    Iterate iterate = warm_start(system, outputs);
    Round round = run_cg(system, options_.max_iterations - iteration_count, iterate);
    iteration_count += static_cast<int>(round.distances.size()) - 1;
    if (!iterate.x.allFinite() || !iterate.residual.allFinite())
      iterate = {Matrix::Zero(system.y.rows(), system.y.cols()), system.y, {}};
    last_(every, outputs) = iterate.x;
    last_product_(every, outputs) =
        system.y - iterate.residual - system.noise.asDiagonal() * iterate.x;
    if (round.remedy == Remedy::none) {
      report_.iterations = std::max(report_.iterations, iteration_count);
      report_.residual = std::max(round.distances.back(), report_.residual);
      report_.converged &= round.distances.back() <= options_.tolerance;
      return std::move(round.best);
    }
    if (round.remedy == Remedy::float64_passes) {
      pass_precision_ = Precision::float64;
      is_cache_compact_ = false;  // float64 values are never rounded
      last_product_ = gram_product(last_);
      continue;
    }
    preconditioner_.reset();
    if (round.remedy == Remedy::float64_factors) factor_precision_ = Precision::float64;
    if (round.remedy == Remedy::larger_cells) cell_size_ = std::lround(kCellGrowth * cell_size_);
  }
}

// Independent rounding errors of deviation σ in K act on the dual coefficients, residuals/noise,
// like a matrix of norm σ√n. They therefore move the fit by σ√n/noise of the residuals' size.
void AllRowsSolver::update_cache(const Vector& noise) {
  const double n = rows_.size(), cost = rows_.entry_cost(), float32_bytes = 2 * n * n;
  if (cost <= kWideCost && float32_bytes > kMinCacheBytes) return;
  const double range = std::sqrt(typical_ * diagonal_.maxCoeff());
  const double deviation = range / CompactRow::kMaxCode / std::sqrt(12.0);
  const bool is_compact = pass_precision_ == Precision::float32 &&
                          float32_bytes > kMaxFloat32CacheBytes &&
                          deviation * std::sqrt(n) <= options_.tolerance / 2 * noise.minCoeff();
  if (caching_rows_ && (is_compact || !is_cache_compact_)) return;
  const Index bytes =
      std::clamp<double>(kCacheBytesPerCost * cost * std::max(1.0, cost / kVeryWideCost) * n,
                         kMinCacheBytes, kMaxCacheBytes);
  caching_rows_ = rows_.with_cache(ceil_div(rows_.size(), 2), std::min(bytes, options_.spare_bytes),
                                   is_compact);
  if (std::exchange(is_cache_compact_, is_compact && caching_rows_) && !last_.isZero(0))
    last_product_ = gram_product(last_);
}

// Smooth kernels need the rank, but none needs much more than its effective dimension.
void AllRowsSolver::build_preconditioner(const Vector& noise) {
  landmarks_ = report_.timed("select", [&] { return draw_(kRankPerRow * cell_size_); });
  double unexplained = 0;
  if (static_cast<Index>(landmarks_.size()) > kMinRank) {
    const Decay decay(local_, LocalAlgebra(), local_.gather(landmarks_));
    const double dimension = decay.dimension(1 / noise.cwiseInverse().sum());
    landmarks_.resize(std::min<double>(landmarks_.size(), kMinRank + 2 * dimension));
    unexplained = decay.unexplained();
  }
  if (unexplained + noise.minCoeff() / typical_ < kMinShareForFloat32) {
    factor_precision_ = Precision::float64;
    if (may_widen_passes() && last_.isZero(0)) pass_precision_ = Precision::float64;
  }
  const Index probe_count = ceil_div(
      cell_size_, rows_.entry_cost() > kVeryWideCost ? kVeryWideRowsPerProbe : kRowsPerProbe);
  Neighbourhoods neighbourhoods = report_.timed("neighbours", [&] {
    return with_scalar(factor_precision_, [&](auto scalar) {
      return find_neighbourhoods<decltype(scalar)>(
          local_.table(), cell_size_, kNeighboursPerRow * cell_size_, probe_count, options_.seed);
    });
  });
  preconditioner_ = report_.timed("factor", [&] {
    return full_scale(local_.table(), local_.gather(landmarks_), std::move(neighbourhoods),
                      options_.intercept * std::sqrt(typical_), factor_precision_);
  });
}

void AllRowsSolver::precondition(const Vector& noise) {
  if (noise.minCoeff() > kFloat32Range && factor_precision_ == Precision::float32) {
    factor_precision_ = Precision::float64;
    preconditioner_.reset();
  }
  if (preconditioner_) {
    const Eigen::ArrayXd ratios = noise.cwiseQuotient(factored_noise_);
    if (ratios.maxCoeff() <= kReusedNoise && ratios.minCoeff() >= 1 / kReusedNoise) return;
  } else {
    build_preconditioner(noise);
  }
  factored_noise_ = report_.timed("factor", [&] {
    preconditioner_->factor(noise);
    return noise;
  });
  spread_ = Vector::Zero(noise.size());
  if (!options_.intercept) return;
  spread_ = preconditioner_->solve(Vector::Ones(noise.size()));
  spread_ /= spread_sum_ = spread_.sum();
}

// The best multiple of the last solution.
Iterate AllRowsSolver::warm_start(const System& system, const Indices& outputs) const {
  const Matrix a = last_(every, outputs);
  const Matrix image = last_product_(every, outputs) + system.noise.asDiagonal() * a;
  const Eigen::ArrayXd gains = a.cwiseProduct(system.y).colwise().sum();
  const Eigen::ArrayXd curvatures = a.cwiseProduct(image).colwise().sum();
  const Vector scales = (curvatures > 0).select(gains / curvatures, 0.0);
  return {a * scales.asDiagonal(), system.y - image * scales.asDiagonal(), Vector::Zero(a.cols())};
}

// An iterate's fitted values are off by KA⁻¹r. Most of that is smooth, because conjugate
// gradients gives smooth errors little weight, and a fit on the landmarks removes it without a
// pass.
AllRowsSolver::Estimate AllRowsSolver::estimate(const System& system, const Iterate& iterate,
                                                const Matrix& step) const {
  const Index n = rows_.size(), r = landmarks_.size();
  const Matrix residual = centred(iterate.residual);
  const Matrix error = residual - system.noise.asDiagonal() * step;
  const FullScale::Projection smooth = preconditioner_->project(error);
  Matrix coefficients(n + 1, step.cols());
  coefficients << iterate.x,
      spread_.transpose().lazyProduct(iterate.residual) + smooth.coefficients.row(r);
  coefficients(landmarks_, every) += smooth.coefficients.topRows(r);

  // A row's typical variance given the others turns yᵀA⁻¹y into the squares of held-out errors.
  const double ratio =
      std::exp(preconditioner_->variances().cwiseQuotient(factored_noise_).array().log().mean());
  const double variance =
      system.noise.minCoeff() * std::min(ratio, std::sqrt(kTrustedRatio * ratio));
  const Eigen::ArrayXd fit = iterate.x.cwiseProduct(system.y + iterate.residual).colwise().sum();
  const Eigen::ArrayXd floor = std::pow(kUnresolved / SolveOptions().tolerance, 2) *
                               weighted_dots(system.noise, system.y, system.y);
  return {std::move(coefficients),
          system.y - residual - system.noise.asDiagonal() * iterate.x + smooth.values,
          error - smooth.values,
          variance * fit.max(0.0) + floor + std::numeric_limits<double>::min()};
}

// The errors of conjugate gradients rise and fall, so `best` moves toward each iterate only as far
// as lowers its error (minimal residual smoothing: Zhou and Walker, 1994).
AllRowsSolver::Round AllRowsSolver::run_cg(const System& system, int iterations, Iterate& iterate) {
  Round round;
  Estimate& best = round.best;
  const auto dots = [&](const Matrix& a, const Matrix& b) {
    return weighted_dots(system.noise, a, b);
  };
  const auto distance = [&](const Iterate& current, const Matrix& step) -> Eigen::ArrayXd {
    const Estimate next = estimate(system, current, step);
    if (best.error.size() == 0) best = next;
    const Matrix change = next.error - best.error;
    const Eigen::ArrayXd shares = -dots(best.error, change) / dots(change, change);
    for (Index j = 0; j < shares.size(); ++j) {
      if (!std::isfinite(shares[j])) continue;
      for (const auto part : {&Estimate::coefficients, &Estimate::fitted, &Estimate::error})
        (best.*part).col(j) += shares[j] * (next.*part - best.*part).col(j);
      best.scale[j] = next.scale[j];
    }
    const Eigen::ArrayXd distances = (dots(best.error, best.error) / best.scale).sqrt();
    round.distances.push_back(distances.maxCoeff<Eigen::PropagateNaN>());
    round.remedy = diagnose(system, current.x, round, iterations);
    // A distance of zero ends the round.
    return distances * (round.remedy == Remedy::none);
  };
  const auto apply = [&](const Matrix& v) -> Matrix {
    return gram_product(v) + system.noise.asDiagonal() * v;
  };
  const auto precondition = [&](const Matrix& r) -> Matrix {
    const Matrix step = preconditioner_->solve(centred(r));
    return step - spread_.lazyProduct(step.colwise().sum());
  };
  const CgOptions options{options_.tolerance, Vector::Zero(system.y.cols()), iterations, false,
                          distance};
  const CgSummary summary = report_.timed(
      "iterate", [&] { return conjugate_gradients(apply, precondition, options, iterate); });
  if (summary.status == CgStatus::breakdown) {
    if (factor_precision_ == Precision::float32) round.remedy = Remedy::float64_factors;
    if (may_widen_passes()) round.remedy = Remedy::float64_passes;
  }
  return round;
}

AllRowsSolver::Remedy AllRowsSolver::diagnose(const System& system, const Matrix& a,
                                              const Round& round, int iterations) const {
  const int done = static_cast<int>(round.distances.size()) - 1;
  const double distance = round.distances.back();
  const bool converged = distance <= options_.tolerance;
  const int checks = done / kFirstCheck;
  const bool is_due = done > 0 && done % kFirstCheck == 0 && (checks & (checks - 1)) == 0;
  if (!converged && (!is_due || done >= iterations)) return Remedy::none;
  if (may_widen_passes() && !float32_suffices(system, a, round.best.scale)) {
    return Remedy::float64_passes;
  }
  if (converged) return Remedy::none;

  const int since = done / 2;
  const double rate = std::log(round.distances[done - since] / distance) / since;
  const double remaining =
      std::log(distance / std::max(options_.tolerance, kUnresolved)) / std::max(rate, 1e-9);
  const bool single = factor_precision_ == Precision::float32;
  // Rows that the others explain almost wholly would show the jitter that float32 needs.
  const double share = std::exp(preconditioner_->variances().array().log().mean()) / typical_;
  if (single && (share < kMinShareForFloat32 || !(remaining < 1e3))) return Remedy::float64_factors;

  const double n = rows_.size(), size = kCellGrowth * cell_size_;
  const double bytes = (1 + kNeighboursPerRow + kRankPerRow) * size * (single ? 4 : 8);
  const bool fits =
      cell_size_ * (1 + kNeighboursPerRow) < n && bytes <= std::max(kRowBytes, kFewBytes / n);
  const bool is_faster = 2 * remaining > iterations - done ||
                         remaining * n / 2 * rows_.entry_cost() > kBuildCostPerSquare * size * size;
  return fits && is_faster ? Remedy::larger_cells : Remedy::none;
}

bool AllRowsSolver::float32_suffices(const System& system, const Matrix& a,
                                     const Eigen::ArrayXd& scale) const {
  Matrix coefficients = Matrix::Zero(a.rows() + 1, a.cols());
  coefficients.topRows(a.rows()) = a;
  const Eigen::ArrayXd errors = rows_.float32_error(rows_.gather(all_rows(a.rows())), coefficients);
  const double total_weight = (system.noise.minCoeff() / system.noise.array()).sum();
  return (total_weight * errors.square() <= std::pow(options_.tolerance, 2) * scale).all();
}

}  // namespace kernpress
