// Predictions of a model whose kernel is a sum, without storing any kernel values.
#pragma once

#include <memory>

#include "kernpress/kernels/dense_points.hpp"
#include "kernpress/predict/terms.hpp"

namespace kernpress {

// Each term must be fusable. A linear term and a random effect are summed over the landmarks once,
// so a row costs them O(features).
class SumPredictor {
 public:
  // `landmarks` is s×d, and `coefficients` is (s + 1)×k with the intercept last. `precision` is
  // that of the stationary terms' values.
  SumPredictor(std::shared_ptr<const SumKernel> kernel, const RowMatrix<double>& landmarks,
               const Matrix& coefficients, Precision precision);

  // Returns the n×k scores. A row's do not depend on the other rows, or on the thread count.
  Matrix predict(const DensePoints& points) const;

 private:
  std::shared_ptr<const SumKernel> kernel_;
  Index column_count_;
  std::vector<double> intercept_;
  prediction::PreparedTerms terms_;
};

}  // namespace kernpress
