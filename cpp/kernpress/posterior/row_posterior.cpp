#include "kernpress/posterior/row_posterior.hpp"

#include <cmath>

#include "kernpress/linalg/ldlt.hpp"
#include "kernpress/linalg/products.hpp"
#include "kernpress/linalg/shapes.hpp"
#include "kernpress/passes/local_rows.hpp"
#include "kernpress/passes/products.hpp"

namespace kernpress {
namespace {

// Cᵀ (s×n): each row's kernel values as a column.
Matrix compute_kernel_columns(const Table& rows, const Landmarks& landmarks) {
  Matrix values(landmarks.size(), rows.size());
  kernel_matrix(rows, landmarks, values.data(), values.rows());
  return values;
}

}  // namespace

RowPosterior::RowPosterior(CholeskyFactor factor, Vector whitened_ones, bool intercept)
    : factor_(std::move(factor)), whitened_ones_(std::move(whitened_ones)), intercept_(intercept) {
  require_shape("whitened_ones", whitened_ones_, factor_.size(), 1);
}

CovarianceFactors RowPosterior::compute_covariance_factors(const Table& queries,
                                                           const Landmarks& landmarks) const {
  CovarianceFactors factors{compute_kernel_columns(queries, landmarks),
                            Matrix::Zero(1, queries.size())};
  factor_.solve(factors.explained);
  if (!intercept_) return factors;
  // A prediction has 1 − qᵀk times the intercept's error, whose variance is 1/Σq.
  const double norm = std::sqrt(whitened_ones_.squaredNorm());
  for (Index i = 0; i < queries.size(); ++i) {
    factors.parametric(0, i) = (1 - whitened_ones_.dot(factors.explained.col(i))) / norm;
  }
  return factors;
}

Vector RowPosterior::subtract_intercepts(Matrix& sides) const {
  require_shape("sides", sides, factor_.size(), sides.cols());
  Vector intercepts = Vector::Zero(sides.cols());
  if (!intercept_) return intercepts;
  const double total = whitened_ones_.squaredNorm();
  for (Index j = 0; j < sides.cols(); ++j) {
    intercepts[j] = whitened_ones_.dot(sides.col(j)) / total;
    sides.col(j) -= intercepts[j] * whitened_ones_;
  }
  return intercepts;
}

Matrix RowPosterior::solve(const Matrix& sides) const {
  Matrix centred = sides, coefficients(sides.rows() + 1, sides.cols());
  coefficients.row(sides.rows()) = subtract_intercepts(centred);
  factor_.solve_transposed(centred);
  coefficients.topRows(sides.rows()) = centred;
  return coefficients;
}

Vector RowPosterior::compute_quadratic_forms(Matrix sides) const {
  subtract_intercepts(sides);
  Vector forms(sides.cols());
  for (Index j = 0; j < sides.cols(); ++j) forms[j] = sides.col(j).squaredNorm();
  return forms;
}

Vector RowPosterior::compute_precisions(const Indices& indices) const {
  require_indices("indices", indices, factor_.size());
  Matrix unit_vectors = Matrix::Zero(factor_.size(), indices.size());
  for (Index j = 0; j < unit_vectors.cols(); ++j) unit_vectors(indices[j], j) = 1;
  factor_.solve(unit_vectors);
  return compute_quadratic_forms(std::move(unit_vectors));
}

RowUpdate add_rows_to_factor(const CholeskyFactor& factor, const Matrix& sides, double alpha,
                             const Table& rows, const Landmarks& landmarks) {
  const Index s = factor.size(), r = rows.size(), k = rows.outputs;
  require_shape("sides", sides, s, 1 + k);
  Matrix values = compute_kernel_columns(rows, landmarks);
  require_shape("the kernel matrix of landmarks and rows", values, s + r, r);
  const LocalRows added(rows);
  const Vector weights = added.weights();
  for (Index i = 0; i < r; ++i) values(s + i, i) += alpha / weights[i];
  const MatrixRef whitened = values.topRows(s);
  factor.solve(whitened);

  RowUpdate update{factor.compute_extension(whitened, values.bottomRows(r)), Matrix(s + r, 1 + k)};
  update.sides.topRows(s) = sides;
  update.sides.block(s, 0, r, 1).setOnes();
  update.sides.block(s, 1, r, k) = added.targets();
  add_product_at(-1, whitened, sides, update.sides.bottomRows(r));
  solve_root(update.extension.corner.bottomRightCorner(r, r), update.sides.bottomRows(r));
  return update;
}

}  // namespace kernpress
