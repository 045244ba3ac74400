#include "kernpress/predict/predictor.hpp"

#include "kernpress/kernels/sum_source.hpp"
#include "kernpress/linalg/lanes.hpp"
#include "kernpress/linalg/parallel.hpp"

namespace kernpress {
namespace prediction {
namespace {

// Rows that share each load of a panel. Their records and sums stay in L1 beside it.
constexpr Index kTaskRows = 8 * kBlockRows;

// Σⱼ aⱼ·Σ γ·x·zⱼ = Σ x·(γ·Σⱼ aⱼ·zⱼ)
class LinearTerm final : public PreparedTerm {
 public:
  LinearTerm(const SumKernel::Factor& factor, const FeatureRows& landmarks,
             const Matrix& coefficients)
      : features_(factor.features), weights_(features_.size() * coefficients.cols()) {
    double* weight = weights_.data();
    for (Index output = 0; output < coefficients.cols(); ++output) {
      for (Index at = 0; at < factor.formula.gamma.size(); ++at, ++weight) {
        const double gamma = factor.formula.gamma[at];
        for (Index i = 0; i < coefficients.rows(); ++i)
          *weight += gamma * landmarks.features(i, features_[at]) * coefficients(i, output);
      }
    }
  }

  void add_scores(const FeatureRows& rows, RowMatrix<double>& scores) const override {
    for (Index i = 0; i < scores.rows(); ++i) {
      const double* weight = weights_.data();
      for (Index output = 0; output < scores.cols(); ++output) {
        double sum = 0;
        for (Index j : features_) sum += *weight++ * rows.features(i, j);
        scores(i, output) += sum;
      }
    }
  }

 private:
  Indices features_;
  std::vector<double> weights_;  // k×features
};

// A categorical factor of one feature, as a table of scores by value.
class RandomEffect final : public PreparedTerm {
 public:
  RandomEffect(const SumKernel::Factor& factor, const FeatureRows& landmarks,
               const Matrix& coefficients)
      : feature_(factor.features[0]),
        values_(collect_values(landmarks, feature_)),
        table_((1 + values_.size()) * coefficients.cols()) {
    const Index k = coefficients.cols();
    const double gamma = factor.formula.gamma[0];
    const double unequal = std::exp(-gamma), excess = -std::expm1(-gamma);
    for (Index i = 0; i < coefficients.rows(); ++i) {
      const Index id = values_.find(landmarks.features(i, feature_));
      for (Index output = 0; output < k; ++output) {
        table_[output] += unequal * coefficients(i, output);
        if (id >= 0) table_[(1 + id) * k + output] += excess * coefficients(i, output);
      }
    }
    for (std::size_t at = k; at < table_.size(); ++at) table_[at] += table_[at % k];
  }

  void add_scores(const FeatureRows& rows, RowMatrix<double>& scores) const override {
    const Index k = scores.cols();
    for (Index i = 0; i < scores.rows(); ++i) {
      const double* const entry = &table_[(1 + values_.find(rows.features(i, feature_))) * k];
      for (Index output = 0; output < k; ++output) scores(i, output) += entry[output];
    }
  }

 private:
  Index feature_;
  Dictionary values_;
  std::vector<double> table_;  // (1 + values)×k, with an unknown value first
};

}  // namespace
}  // namespace prediction

SumPredictor::SumPredictor(std::shared_ptr<const SumKernel> kernel,
                           const RowMatrix<double>& landmarks, const Matrix& coefficients,
                           Precision precision)
    : kernel_(std::move(kernel)), column_count_(landmarks.cols()) {
  using namespace prediction;
  const Index s = landmarks.rows(), k = coefficients.cols();
  if (coefficients.rows() != s + 1) {
    throw std::invalid_argument("coefficients must have " + std::to_string(s + 1) +
                                " rows (landmarks and intercept), got " +
                                std::to_string(coefficients.rows()));
  }
  const SumSource validated(landmarks, kernel_);
  for (Index output = 0; output < k; ++output) intercept_.push_back(coefficients(s, output));
  const FeatureRows z(*kernel_, landmarks, all_rows(s).data(), s);
  Matrix scaled(s, k);
  for (const SumKernel::Term& term : kernel_->terms) {
    for (Index output = 0; output < k; ++output) {
      for (Index i = 0; i < s; ++i) scaled(i, output) = term.amplitude * coefficients(i, output);
    }
    const SumKernel::Factor& factor = kernel_->factors[term.factors[0]];
    const std::string name = term.factors.size() == 1 ? factor.formula.name : "";
    if (name == formulas::Linear::name) {
      terms_.emplace_back(new LinearTerm(factor, z, scaled));
    } else if (name == SumKernel::kCategorical && factor.features.size() == 1) {
      terms_.emplace_back(new RandomEffect(factor, z, scaled));
    } else if (precision == Precision::float32) {
      prepare_stationary_term<float>(Metric(*kernel_, term, z), z, scaled, terms_);
    } else {
      prepare_stationary_term<double>(Metric(*kernel_, term, z), z, scaled, terms_);
    }
  }
}

Matrix SumPredictor::predict(const DensePoints& points) const {
  if (points.cols() != column_count_) {
    throw std::invalid_argument("X must have the landmarks' " + std::to_string(column_count_) +
                                " columns, got " + std::to_string(points.cols()));
  }
  const Index k = intercept_.size();
  Matrix predictions(points.rows(), k);
  for_blocks(points.rows(), prediction::kTaskRows, [&](Index start, Index size) {
    RowMatrix<double> scores = RowMatrix<double>::Zero(size, k);
    Index indices[prediction::kTaskRows];
    std::iota(indices, indices + size, start);
    const fused::FeatureRows rows(*kernel_, points, indices, size);
    for (const auto& term : terms_) term->add_scores(rows, scores);
    for (Index output = 0; output < k; ++output) {
      for (Index i = 0; i < size; ++i)
        predictions(start + i, output) = scores(i, output) + intercept_[output];
    }
  });
  return predictions;
}

}  // namespace kernpress
