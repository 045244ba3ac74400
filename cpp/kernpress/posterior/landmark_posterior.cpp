#include "kernpress/posterior/landmark_posterior.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

#include "kernpress/linalg/cholesky.hpp"
#include "kernpress/linalg/ldlt.hpp"
#include "kernpress/linalg/local_algebra.hpp"
#include "kernpress/linalg/shapes.hpp"
#include "kernpress/passes/features.hpp"
#include "kernpress/passes/local_rows.hpp"

namespace kernpress {

NormalFactor factor_normal_matrix(PackedRef normal, const Vector& sums, bool intercept,
                                  double alpha) {
  using Limits = std::numeric_limits<double>;
  const Index s = sums.size() - 1;
  const Square square = unpack_lower(normal, s);
  auto matrix = LocalSquare::of(square);
  double trace = 0;
  for (Index j = 0; j < s; ++j) {
    trace += matrix(j, j);
    if (!intercept) continue;
    for (Index i = j; i < s; ++i) matrix(i, j) -= sums[j] * (sums[i] / sums[s]);
  }
  // Centring cancels, and leaves errors of a few roundings of the largest eigenvalue.
  const double ridge = std::max({alpha, 4 * Limits::epsilon() * trace, std::sqrt(Limits::min())});
  return {
      factor_semidefinite(LocalAlgebra(), square, 0, nullptr, Vector::Constant(s, ridge)).factor,
      ridge};
}

LandmarkPosterior::LandmarkPosterior(PackedRef prior_root, ConstMatrixRef factor, double ridge,
                                     const Vector& sums, bool intercept)
    : prior_root_(prior_root),
      factor_(factor),
      means_(Vector::Zero(factor.rows())),
      ridge_(ridge),
      intercept_(intercept) {
  const Index s = factor.rows();
  require_shape("factor", factor, s, s);
  require_shape("sums", sums, s + 1, 1);
  total_weight_ = sums[s];
  if (intercept) means_ = sums.head(s) / total_weight_;
}

CovarianceFactors LandmarkPosterior::compute_covariance_factors(const Table& queries,
                                                                const Landmarks& landmarks) const {
  const Index s = landmarks.size();
  require_shape("factor", factor_, s, s);
  const Square whitener = factor_from_root(prior_root_, s);
  CovarianceFactors factors{Matrix(s, queries.size()), Matrix(s + 1, queries.size())};
  const double noise_deviation = std::sqrt(ridge_);
  const auto store = [&](Index start, ConstMatrixRef features) {
    MatrixRef parametric = factors.parametric.middleCols(start, features.cols());
    for (Index i = 0; i < features.cols(); ++i) {
      factors.explained.col(start + i) = features.col(i);
      parametric.col(i).head(s) = features.col(i) - means_;
      parametric(s, i) = intercept_ / std::sqrt(total_weight_);
    }
    solve_root(factor_, parametric.topRows(s));
    parametric *= noise_deviation;
  };
  for_whitened<double>(queries, landmarks, LocalSquare::of(whitener), store);
  return factors;
}

double LandmarkPosterior::compute_log_determinant() const {
  // The factor is of centred features, and the matrix determinant lemma adds their means back.
  Matrix whitened_means = means_;
  solve_root(factor_, whitened_means);
  return sum_log_pivots(factor_, ridge_) +
         std::log1p(total_weight_ * whitened_means.col(0).squaredNorm());
}

Matrix LandmarkPosterior::solve(const Matrix& sides) const {
  const Index s = factor_.rows(), k = sides.cols();
  require_shape("sides", sides, s + 1, k);
  Matrix solution = sides;
  const MatrixRef coefficients = solution.topRows(s);
  for (Index j = 0; j < k; ++j) solution.col(j).head(s) -= sides(s, j) * means_;
  solve_columns(factor_, coefficients, false);
  solve_columns(factor_, coefficients, true);
  for (Index j = 0; j < k; ++j) {
    solution(s, j) = intercept_ ? sides(s, j) / total_weight_ - means_.dot(coefficients.col(j)) : 0;
  }
  const Square whitener = factor_from_root(prior_root_, s);
  solve_columns(LocalSquare::of(whitener), coefficients, true);
  return solution;
}

NormalUpdate add_rows_to_normal_equations(PackedRef prior_root, PackedRef normal,
                                          const Vector& sums, const Table& rows,
                                          const Landmarks& landmarks) {
  const Index s = landmarks.size();
  require_shape("normal", normal, s * (s + 1) / 2, 1);
  require_shape("sums", sums, s + 1, 1);
  const NormalMatrix added = LocalRows(rows).normal_matrix(
      landmarks, {rows.size(), 0, Precision::float64, factor_from_root(prior_root, s)});
  NormalUpdate update{pack_lower(added.matrix), sums + added.border.col(0),
                      added.border.rightCols(rows.outputs)};
  update.normal += normal;
  return update;
}

}  // namespace kernpress
