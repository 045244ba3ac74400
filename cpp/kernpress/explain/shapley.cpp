#include "kernpress/explain/shapley.hpp"

#include <algorithm>

#include "kernpress/explain/endpoint_game.hpp"
#include "kernpress/explain/enumerated_game.hpp"
#include "kernpress/explain/quadrature_game.hpp"
#include "kernpress/linalg/parallel.hpp"
#include "kernpress/linalg/shapes.hpp"

namespace kernpress {
namespace {

// Landmarks in one task. Each task returns a matrix of the size of the result.
constexpr Index kShapleyTaskLandmarks = 256;
// Rows that use one component's tables while those are in cache.
constexpr Index kShapleyBatchRows = 4 * kGroupRows;
// An exponent at which a factor is 0.
constexpr double kVanishingExponent = 2000;

struct ShapleyProblem {
  const ProductMixture& kernel;
  const BoxedLandmarks& landmarks;
  const RowMatrixView &rows, &background;
  const ShapleyMethod& method;
};

// The features of a problem, scaled so that their distances sum to exponents in base 2.
template <class T>
struct ScaledFeatures {
  using Distance = ProductMixture::Distance;
  // Features are clipped to this, so that sums of their squares are finite.
  static constexpr double kMaxFeature = std::is_same_v<T, float> ? 1e15 : 1e150;
  // Consecutive features [start, end) that add the same kind of distance to one exponent.
  struct Span {
    Index start, end, exponent;
    Distance distance;
    T mismatch_exponent;
  };

  explicit ScaledFeatures(const ShapleyProblem& problem) {
    for (const ProductMixture::Feature& feature : problem.kernel.features) {
      const double gamma = feature.gamma * formulas::kLog2E;
      const bool is_mismatch = feature.distance == Distance::mismatch;
      const Index f = scales.size(), exponent = 2 * feature.column + feature.is_scaled;
      scales.push_back(is_mismatch                             ? 1
                       : feature.distance == Distance::squared ? std::sqrt(gamma)
                                                               : gamma);
      if (is_mismatch || spans.empty() || spans.back().exponent != exponent ||
          spans.back().distance != feature.distance)
        spans.push_back({f, f, exponent, feature.distance,
                         static_cast<T>(std::min(gamma, kVanishingExponent))});
      ++spans.back().end;
    }
    rows = scale_rows(problem.rows);
    background = scale_rows(problem.background);
  }

  T scale(double value, Index f) const {
    return static_cast<T>(std::clamp(value * scales[f], -kMaxFeature, kMaxFeature));
  }

  std::vector<T> scale_rows(const RowMatrixView& values) const {
    std::vector<T> scaled(values.size());
    for (Index i = 0; i < values.rows(); ++i) {
      for (Index f = 0; f < values.cols(); ++f)
        scaled[i * values.cols() + f] = scale(values(i, f), f);
    }
    return scaled;
  }

  std::vector<double> scales;
  std::vector<Span> spans;
  std::vector<T> rows, background;
};

// Computes the values that one run of landmarks contributes, a SIMD tile of landmarks at a time.
template <class Game>
class ShapleyTask {
 public:
  using T = typename Game::Scalar;

  ShapleyTask(const ShapleyProblem& problem, const ScaledFeatures<T>& scaled)
      : problem_(problem),
        scaled_(scaled),
        kernel_(problem.kernel),
        d_(kernel_.column_count),
        k_(problem.landmarks.coefficients.cols()),
        game_(d_, kernel_.scales.size(), problem.background.rows(), problem.method),
        landmark_features_(kernel_.features.size()),
        coefficients_(k_),
        exponents_(kShapleyBatchRows * 2 * d_),
        factors_(kGroupRows * d_, Tile(1)),
        values_(kShapleyBatchRows * d_) {}

  // Adds the values of the landmarks [start, end), which lie in `box`, to `sums` (d·k × n).
  void add_landmarks(Index box, Index start, Index end, Matrix& sums) {
    const Index background_count = problem_.background.rows();
    for (Index first = 0; first < background_count; first += Game::kMaxBackgroundRows) {
      const Index count = std::min(Game::kMaxBackgroundRows, background_count - first);
      find_reaching_rows(box, first, count);
      for (Index tile = start; tile < end && !reaching_rows_.empty(); tile += kWidth) {
        load_landmarks(tile, std::min(kWidth, end - tile));
        load_background(box, first, count);
        for (std::size_t i = 0; i < reaching_rows_.size(); i += kShapleyBatchRows) {
          add_rows(box, &reaching_rows_[i],
                   std::min<Index>(kShapleyBatchRows, reaching_rows_.size() - i), sums);
        }
      }
    }
  }

 private:
  using Tile = typename Game::Tile;
  static constexpr Index kWidth = sizeof(Tile) / sizeof(T);

  bool is_inside(Index box, const double* row, Index f) const {
    return problem_.landmarks.lower(box, f) < row[f] && row[f] <= problem_.landmarks.upper(box, f);
  }

  // Whether each column of a row violates a bound of the box.
  std::vector<char> find_outside_columns(Index box, const double* row) const {
    std::vector<char> is_outside(d_, false);
    for (Index f : bounded_features_)
      is_outside[kernel_.features[f].column] |= !is_inside(box, row, f);
    return is_outside;
  }

  // A pair of rows contributes nothing if both are outside the box in the same column.
  void find_reaching_rows(Index box, Index first, Index count) {
    bounded_features_.clear();
    for (Index f = 0; f < problem_.rows.cols(); ++f) {
      if (std::isfinite(problem_.landmarks.lower(box, f)) ||
          std::isfinite(problem_.landmarks.upper(box, f)))
        bounded_features_.push_back(f);
    }
    std::vector<std::vector<char>> background;
    for (Index b = 0; b < count; ++b)
      background.push_back(find_outside_columns(box, problem_.background.row(first + b).data()));
    reaching_rows_.clear();
    for (Index i = 0; i < problem_.rows.rows(); ++i) {
      const std::vector<char> is_outside = find_outside_columns(box, problem_.rows.row(i).data());
      Indices indices;
      indices.reserve(count);
      for (Index b = 0; b < count; ++b) {
        const auto are_both_outside = [&](Index f) {
          return is_outside[kernel_.features[f].column] &&
                 background[b][kernel_.features[f].column];
        };
        if (std::none_of(bounded_features_.begin(), bounded_features_.end(), are_both_outside))
          indices.push_back(b);
      }
      if (!indices.empty()) reaching_rows_.push_back({i, std::move(indices)});
    }
  }

  // Lanes beyond `count` repeat the last landmark, with coefficients of 0.
  void load_landmarks(Index start, Index count) {
    const BoxedLandmarks& landmarks = problem_.landmarks;
    T features[kWidth], coefficients[kWidth] = {};
    for (Index f = 0; f < landmarks.features.cols(); ++f) {
      for (Index r = 0; r < kWidth; ++r)
        features[r] = scaled_.scale(landmarks.features(start + std::min(r, count - 1), f), f);
      landmark_features_[f] = Tile::load(features);
    }
    for (Index output = 0; output < k_; ++output) {
      for (Index r = 0; r < count; ++r)
        coefficients[r] = static_cast<T>(landmarks.coefficients(start + r, output));
      coefficients_[output] = Tile::load(coefficients);
    }
  }

  // Writes the fixed and the scaled exponent of each column (d×2), for row `index` of `rows`.
  void compute_exponents(Index box, const RowMatrixView& rows, const std::vector<T>& scaled_rows,
                         Index index, Tile* __restrict exponents_out) const {
    using Distance = ProductMixture::Distance;
    const T* const x = scaled_rows.data() + index * rows.cols();
    const Tile* const z = landmark_features_.data();
    for (Index j = 0; j < 2 * d_; ++j) exponents_out[j] = 0;
    for (const auto& span : scaled_.spans) {
      Tile sum = exponents_out[span.exponent];
      if (span.distance == Distance::squared) {
        for (Index f = span.start; f < span.end; ++f) sum = sum + (z[f] - x[f]) * (z[f] - x[f]);
      } else if (span.distance == Distance::absolute) {
        for (Index f = span.start; f < span.end; ++f) sum = sum + abs(z[f] - x[f]);
      } else {
        sum = sum + abs(sign(z[span.start] - x[span.start])) * span.mismatch_exponent;
      }
      exponents_out[span.exponent] = sum;
    }
    for (Index f : bounded_features_) {
      if (!is_inside(box, rows.row(index).data(), f))
        exponents_out[2 * kernel_.features[f].column] = kVanishingExponent;
    }
  }

  // Writes the factors of `row_count` rows to `factors_`.
  void compute_factors(Index component, const Tile* __restrict exponents, Index row_count) {
    const Tile scale = kernel_.scales[component];
    Tile* __restrict const factors = factors_.data();
    for (Index j = 0, size = row_count * d_; j < size; ++j) {
      const Tile exponent = exponents[2 * j] + scale * exponents[2 * j + 1];
      factors[j] = half_power(min(exponent, Tile(kVanishingExponent)));
    }
  }

  void load_background(Index box, Index first, Index count) {
    // A batch at a time, so that a component's tables stay in cache.
    for (Index start = 0; start < count; start += kShapleyBatchRows) {
      const Index size = std::min(kShapleyBatchRows, count - start);
      for (Index b = 0; b < size; ++b) {
        compute_exponents(box, problem_.background, scaled_.background, first + start + b,
                          &exponents_[b * 2 * d_]);
      }
      for (Index c = 0; c < kernel_.scales.size(); ++c) {
        for (Index b = 0; b < size; ++b) {
          compute_factors(c, &exponents_[b * 2 * d_], 1);
          game_.add_background_row(c, start + b, factors_.data());
        }
        if (start + size == count) game_.finish_background(c);
      }
    }
  }

  void add_rows(Index box, const ReachingRow* rows, Index count, Matrix& sums) {
    for (Index i = 0; i < count; ++i)
      compute_exponents(box, problem_.rows, scaled_.rows, rows[i].index, &exponents_[i * 2 * d_]);
    for (Tile& value : values_) value = 0;
    for (Index c = 0; c < kernel_.scales.size(); ++c) {
      const double weight = kernel_.weights[c] / problem_.background.rows();
      for (Index i = 0; i < count; i += kGroupRows) {
        const Index size = std::min<Index>(kGroupRows, count - i);
        compute_factors(c, &exponents_[i * 2 * d_], size);
        game_.add_values(c, {rows + i, size, factors_.data(), &values_[i * d_]}, weight);
      }
    }
    for (Index i = 0; i < count; ++i) {
      double* const sum = &sums(0, rows[i].index);
      for (Index j = 0; j < d_; ++j) {
        for (Index output = 0; output < k_; ++output) {
          const Lanes<T> products = add_products(0, values_[i * d_ + j], coefficients_[output]);
          sum[j * k_ + output] += total(&products, 1);
        }
      }
    }
  }

  const ShapleyProblem& problem_;
  const ScaledFeatures<T>& scaled_;
  const ProductMixture& kernel_;
  Index d_, k_;
  Game game_;
  Indices bounded_features_;
  std::vector<ReachingRow> reaching_rows_;
  std::vector<Tile> landmark_features_, coefficients_, exponents_, factors_, values_;
};

template <class Game>
void add_shapley_values(const ShapleyProblem& problem, Matrix& sums) {
  struct Run {
    Index box, start, end;
  };
  std::vector<Run> runs;
  const Indices& starts = problem.landmarks.starts;
  for (Index box = 0; box + 1 < static_cast<Index>(starts.size()); ++box) {
    for (Index start = starts[box]; start < starts[box + 1]; start += kShapleyTaskLandmarks)
      runs.push_back({box, start, std::min(start + kShapleyTaskLandmarks, starts[box + 1])});
  }
  const ScaledFeatures<typename Game::Scalar> scaled(problem);
  const auto compute_run = [&](Index index, Index) {
    Matrix values = Matrix::Zero(sums.rows(), sums.cols());
    const Run& run = runs[index];
    ShapleyTask<Game>(problem, scaled).add_landmarks(run.box, run.start, run.end, values);
    return values;
  };
  sum_blocks(runs.size(), 1, compute_run, sums);
}

template <template <class> class Game>
void add_in_precision(const ShapleyProblem& problem, Matrix& sums) {
  if (problem.method.precision == Precision::float32)
    return add_shapley_values<Game<float>>(problem, sums);
  add_shapley_values<Game<double>>(problem, sums);
}

void validate_problem(const ShapleyProblem& problem) {
  const auto& [kernel, landmarks, rows, background, method] = problem;
  const Index f = kernel.features.size(), s = landmarks.features.rows();
  const Index box_count = static_cast<Index>(landmarks.starts.size()) - 1;
  require_shape("rows", rows, rows.rows(), f);
  require_shape("background", background, std::max<Index>(1, background.rows()), f);
  require_shape("landmarks", landmarks.features, s, f);
  require_shape("coefficients", landmarks.coefficients, s, landmarks.coefficients.cols());
  require_shape("lower", landmarks.lower, box_count, f);
  require_shape("upper", landmarks.upper, box_count, f);
  require_shape("the mixture's weights", kernel.weights, kernel.scales.size(), 1);
  require_shape("nodes", method.nodes, round_up(method.weights.size(), 2), 1);
  require_shape("the rule's weights", method.weights, method.nodes.size(), 1);
  require_indices("starts", landmarks.starts, s + 1);
  for (const auto& feature : kernel.features)
    require_indices("columns", {feature.column}, kernel.column_count);
  if (method.kind == ShapleyMethod::Kind::enumeration)
    require_indices("the number of columns", {kernel.column_count}, kMaxEnumeratedColumns + 1);
}

}  // namespace

RowMatrix<double> compute_shapley_values(const ProductMixture& kernel,
                                         const BoxedLandmarks& landmarks, const RowMatrixView& rows,
                                         const RowMatrixView& background,
                                         const ShapleyMethod& method) {
  const ShapleyProblem problem{kernel, landmarks, rows, background, method};
  validate_problem(problem);
  Matrix sums = Matrix::Zero(kernel.column_count * landmarks.coefficients.cols(), rows.rows());
  using Kind = ShapleyMethod::Kind;
  if (method.kind == Kind::enumeration) add_in_precision<EnumeratedGame>(problem, sums);
  if (method.kind == Kind::endpoints) add_in_precision<EndpointGame>(problem, sums);
  if (method.kind == Kind::quadrature) add_in_precision<QuadratureGame>(problem, sums);
  return RowMatrixView(sums.data(), sums.cols(), sums.rows());
}

}  // namespace kernpress
