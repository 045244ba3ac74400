#include "kernpress/kernels/metric.hpp"

#include <map>
#include <stdexcept>

#include "kernpress/kernels/metric_loops.hpp"

namespace kernpress::fused {
namespace {

// Returns the feature's values at every step-th landmark, other than NaN.
std::vector<double> list_values(const FeatureRows& landmarks, Index feature, Index step = 1) {
  std::vector<double> values;
  values.reserve(ceil_div(landmarks.count, step));
  for (Index i = 0; i < landmarks.count; i += step) {
    if (const double value = landmarks.features(i, feature); !std::isnan(value))
      values.push_back(value);
  }
  return values;
}

// The median of a few landmarks, which outliers do not move.
double compute_origin(const FeatureRows& landmarks, Index feature) {
  constexpr Index kSampleSize = 15;
  auto values = list_values(landmarks, feature, ceil_div(landmarks.count + 1, kSampleSize));
  const auto middle = values.begin() + values.size() / 2;
  std::nth_element(values.begin(), middle, values.end());
  return values.empty() ? 0 : *middle;
}

// Returns which features a formula reads by value. A Metric reads level indicators by their codes.
std::vector<char> find_evaluated_features(const SumKernel& kernel) {
  std::vector<char> is_evaluated(kernel.features.size());
  for (const SumKernel::Factor& factor : kernel.factors) {
    const std::string& name = factor.formula.name;
    const bool reads_all = name == SumKernel::kCategorical || !is_stationary(name);
    for (Index j : factor.features)
      is_evaluated[j] |= reads_all || kernel.features[j].kind != Feature::Kind::level;
  }
  return is_evaluated;
}

}  // namespace

bool is_stationary(const std::string& name) {
  return name == SumKernel::kCategorical ||
         (name != formulas::Linear::name && visit_fused_formula(name, [](auto) {}));
}

bool is_fusable(const SumKernel& kernel, const SumKernel::Term& term) {
  using namespace formulas;
  std::string formula;
  for (Index f : term.factors) {
    const std::string& name = kernel.factors[f].formula.name;
    if (kernel.factors[f].documents) return false;
    if (name == SumKernel::kCategorical) continue;
    if (!formula.empty() && name != formula) return false;
    formula = name;
  }
  // These are 2⁻ᵐ, with the scale log₂e that a categorical factor needs too.
  if (formula.empty() || formula == Laplacian::name || formula == Rbf::name) return true;
  return term.factors.size() == 1 && visit_fused_formula(formula, [](auto) {});
}

FeatureRows::FeatureRows(const SumKernel& kernel, const DensePoints& source, const Index* rows,
                         Index count)
    : count(count),
      points(round_up(round_up(count, kBlockRows), Lanes<double>::width), source.cols()),
      features(points.rows(), kernel.features.size()) {
  // A vector of rows at a time, so that each cache line of `points` is written once.
  constexpr Index kWidth = Lanes<double>::width;
  const Index d = points.cols();
  std::vector<double> block(kWidth * d);
  for (Index i = 0; i < count; ++i) source.prefetch(rows[i]);
  for (Index first = 0; first < points.rows(); first += kWidth) {
    for (Index i = 0; i < std::min(kWidth, count - first); ++i)
      source.read(rows[first + i], block.data() + i * d);
    for (Index j = 0; j < d; ++j) {
      KERNPRESS_UNROLL
      for (Index i = 0; i < kWidth; ++i) points(first + i, j) = block[i * d + j];
    }
  }
  const std::vector<char> is_evaluated = find_evaluated_features(kernel);
  for (Index j = 0; j < features.cols(); ++j) {
    const Feature& feature = kernel.features[j];
    if (is_evaluated[j])
      feature.evaluate(points.col(feature.column).data(), points.rows(), features.col(j).data());
  }
}

Dictionary::Dictionary(std::vector<double> values) : values_(std::move(values)) {
  std::sort(values_.begin(), values_.end());
  values_.erase(std::unique(values_.begin(), values_.end()), values_.end());
}

Dictionary collect_values(const FeatureRows& landmarks, Index feature) {
  return Dictionary(list_values(landmarks, feature));
}

Metric::Metric(const SumKernel& kernel, const SumKernel::Term& term, const FeatureRows& landmarks) {
  if (!is_fusable(kernel, term))
    throw std::invalid_argument("a fused term must be one formula of one measure");
  for (Index f : term.factors) {
    const std::string& name = kernel.factors[f].formula.name;
    if (name != SumKernel::kCategorical) formula = name;
  }
  double scale = 0;
  visit_fused_formula(formula, [&](auto type) { scale = type.scale, measure = type.measure; });

  std::map<Index, std::vector<Indicator>> indicators_by_column;
  for (Index f : term.factors) {
    const auto& [factor, features, documents] = kernel.factors[f];
    const bool is_categorical = factor.name == SumKernel::kCategorical;
    const Index first_gamma = kernel.first_gamma(f);
    for (Index at = 0; at < factor.gamma.size(); ++at) {
      const Index j = features[at], parameter = first_gamma + at;
      const Feature& feature = kernel.features[j];
      const double weight = scale * factor.gamma[at];
      if (weight == 0) continue;
      if (is_categorical) {
        categories.push_back({j, parameter, collect_values(landmarks, j), weight});
      } else if (feature.kind != Feature::Kind::level || !is_stationary()) {
        coordinates.push_back({j, parameter, is_stationary() ? compute_origin(landmarks, j) : 0,
                               measure == Measure::absolute_distance ? weight : std::sqrt(weight)});
      } else if (!std::isnan(feature.numbers[0])) {
        indicators_by_column[feature.column].push_back({parameter, feature.numbers[0], weight});
      }
    }
  }
  for (auto& [column, indicators] : indicators_by_column) {
    std::vector<double> values;
    for (const Indicator& indicator : indicators) values.push_back(indicator.code);
    const Dictionary codes(std::move(values));
    std::vector<double> weights(codes.size());
    for (const Indicator& each : indicators) weights[codes.find(each.code)] += each.weight;
    level_columns.push_back({column, codes, std::move(weights), std::move(indicators)});
  }
}

Embedded Metric::embed(const FeatureRows& rows, double limit) const {
  using V = Lanes<double>;
  const Index n = rows.count, padded = rows.features.rows();
  const bool is_squared = measure == Measure::squared_distance;
  if (!is_stationary()) limit = std::numeric_limits<double>::infinity();
  const Index level_count = level_columns.size();
  const Index entry_count = 1 + coordinates.size() + 2 * level_count + categories.size();
  Embedded x{RowMatrix<double>::Zero(entry_count, padded), Vector(padded)};
  for (Index i = 0; i < padded; i += V::width) {
    V norm = 0;
    const auto add_to_norm = [&](const Coordinate& coordinate) {
      const V centered = V::load(&rows.features(i, coordinate.feature)) - coordinate.origin;
      const V value = max(-limit, min(limit, centered * coordinate.scale));
      norm = norm + (is_squared ? value * value : abs(value));
      return value;
    };
    for (const Coordinate& coordinate : zero_coordinates) add_to_norm(coordinate);
    Index j = 0;
    norm.store(&x.entries(j++, i));
    for (const Coordinate& coordinate : coordinates)
      add_to_norm(coordinate).store(&x.entries(j++, i));
    norm.store(&x.norms[i]);
  }
  Index j = 1 + coordinates.size();
  for (const auto& [column, codes, weights, indicators] : level_columns) {
    for (Index i = 0; i < n; ++i) {
      const Index id = codes.find(rows.points(i, column));
      x.norms[i] += x.entries(j, i) = id < 0 ? 0 : std::min(weights[id], limit);
      x.entries(j + level_count, i) = id;
    }
    ++j;
  }
  j += level_count;
  for (const Category& category : categories) {
    for (Index i = 0; i < n; ++i)
      x.entries(j, i) = category.values.find(rows.features(i, category.feature));
    ++j;
  }
  return x;
}

}  // namespace kernpress::fused
