#include "kernpress/solve/loss.hpp"

#include "kernpress/linalg/products.hpp"
#include "kernpress/solve/preconditioner.hpp"

namespace kernpress {

Loss training_loss(const Rows& rows, const Algebra& algebra, const Landmarks& landmarks,
                   double alpha, bool intercept) {
  const Square gram = rows.gram(landmarks);
  const NormalMatrix normal =
      rows.normal_matrix(landmarks, {rows.size(), 0, Precision::float64, nullptr});
  const Matrix coefficients = Preconditioner(algebra, normal, gram, alpha, intercept)
                                  .solve(normal.border.rightCols(rows.outputs()));
  const Matrix a = coefficients.topRows(landmarks.size());
  const Matrix errors = rows.predict(landmarks, coefficients, Precision::float64) - rows.targets();
  const Matrix pull = rows.weights().asDiagonal() * errors;
  const double penalty = alpha * a.cwiseProduct(algebra.multiply(gram, a)).sum();
  const double objective =
      pull.cwiseProduct(errors).sum() + std::max(penalty, 0.0) + kMinSumOfSquares;

  Matrix g = Matrix::Zero(a.rows(), a.rows());
  add_product_bt(alpha / objective, a, a, g);
  return {std::log(objective), rows.kernel_gradient(landmarks, 2 / objective * pull, a) +
                                   rows.gram_gradient(landmarks, g)};
}

}  // namespace kernpress
