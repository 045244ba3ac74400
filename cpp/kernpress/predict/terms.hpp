// The terms of a model, each prepared with the landmarks and coefficients for prediction.
#pragma once

#include <memory>

#include "kernpress/kernels/metric.hpp"

namespace kernpress::prediction {

using namespace fused;

class PreparedTerm {
 public:
  virtual ~PreparedTerm() = default;
  // Adds Σⱼ term(row, landmarkⱼ)·coefficientsⱼ to `scores` (n×k).
  virtual void add_scores(const FeatureRows& rows, RowMatrix<double>& scores) const = 0;
};

using PreparedTerms = std::vector<std::unique_ptr<const PreparedTerm>>;

// Appends the term, which is stationary (see Metric), in up to two parts whose kernel values are
// computed in T. `coefficients` (s×k) include the term's amplitude.
template <class T>
void prepare_stationary_term(const Metric& metric, const FeatureRows& landmarks,
                             const Matrix& coefficients, PreparedTerms& terms_out);

}  // namespace kernpress::prediction
