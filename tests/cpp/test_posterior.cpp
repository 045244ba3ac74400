#include "kernpress/landmarks/greedy.hpp"
#include "kernpress/linalg/ldlt.hpp"
#include "kernpress/linalg/local_algebra.hpp"
#include "kernpress/linalg/pivoted_cholesky.hpp"
#include "kernpress/posterior/landmark_posterior.hpp"
#include "kernpress/posterior/row_posterior.hpp"
#include "kernpress/solve/exact.hpp"
#include "kernpress/solve/leave_one_out.hpp"
#include "reference.hpp"

namespace kernpress::test {

constexpr double kAlpha = 0.1;
// Epsilon times a bound on the condition numbers below, which are at most Σw/alpha < 1e4 for exact
// fits, and that times the condition number of the landmarks' Gram matrix for Nyström fits.
constexpr double kPosteriorTolerance = 1e-9;

Indices make_range(Index begin, Index end) {
  Indices indices(end - begin);
  std::iota(indices.begin(), indices.end(), begin);
  return indices;
}

Matrix take_entries(const Matrix& a, const Indices& rows, const Indices& cols) {
  Matrix result(rows.size(), cols.size());
  for (Index j = 0; j < result.cols(); ++j) {
    for (Index i = 0; i < result.rows(); ++i) result(i, j) = a(rows[i], cols[j]);
  }
  return result;
}

// The textbook Cholesky factorisation.
Matrix compute_dense_root(Matrix a) {
  for (Index j = 0; j < a.cols(); ++j) {
    a.col(j) /= std::sqrt(a(j, j));
    for (Index i = j + 1; i < a.cols(); ++i) a.col(i) -= a(i, j) * a.col(j);
  }
  return lower(a);
}

double compute_dense_log_determinant(const Matrix& a) {
  return 2 * sum_log_pivots(compute_dense_root(a));
}

Vector pack_dense(const Matrix& a) {
  const auto square = std::make_shared<LocalSquare>(a.rows());
  square->view() = a;
  return pack_lower(square);
}

// The first rows of `problem` are the training rows, and every row is a query.
class Posteriors : public testing::TestWithParam<bool> {
 protected:
  Matrix get_kernel(const Indices& rows, const Indices& cols) const {
    return take_entries(gram, rows, cols);
  }
  Matrix get_targets(const Indices& rows) const {
    return take_entries(problem.y, rows, all_rows(problem.y.cols()));
  }
  // K + alpha·Ω⁻¹
  Matrix get_system(const Indices& rows) const {
    Matrix a = get_kernel(rows, rows);
    for (Index i = 0; i < a.rows(); ++i) a(i, i) += kAlpha / problem.weights[rows[i]];
    return a;
  }

  struct Prediction {
    Matrix mean, covariance;
  };
  // Universal kriging at every row, for a process with covariance matrix `prior` and, if there is
  // an intercept, a flat prior on it.
  Prediction predict_dense(const Matrix& prior, const Indices& train) const {
    const Index n = train.size();
    const Matrix cross = take_entries(prior, train, all_rows(prior.rows()));
    Matrix a = take_entries(prior, train, train);
    for (Index i = 0; i < n; ++i) a(i, i) += kAlpha / problem.weights[train[i]];
    Matrix smoother = dense_solve(a, cross);
    Matrix covariance = gram - times(transposed(cross), smoother);
    if (intercept) {
      const Matrix q = dense_solve(a, Matrix::Ones(n, 1));
      const Matrix remainder = Matrix::Ones(1, prior.rows()) - times(transposed(q), cross);
      smoother += times(q, remainder) / q.sum();
      covariance += times(transposed(remainder), remainder) / q.sum();
    }
    return {times(transposed(smoother), get_targets(train)), covariance};
  }

  void expect_matches(const Posterior& posterior, const Landmarks& landmarks,
                      const Matrix& coefficients, const Prediction& expected) const {
    EXPECT_LT(error(times(problem.design(landmarks), coefficients), expected.mean),
              kPosteriorTolerance);
    const auto [e, o] = posterior.compute_covariance_factors(problem.table(), landmarks);
    EXPECT_LT(error(gram - times(transposed(e), e) + times(transposed(o), o), expected.covariance),
              kPosteriorTolerance);
    const Matrix parts = compute_variance_parts(problem.table(), landmarks, posterior);
    EXPECT_LT(error(times(parts, Matrix::Ones(2, 1)), expected.covariance.diagonal()),
              kPosteriorTolerance);
  }

  const bool intercept = GetParam();
  const Problem problem{260, 2};
  const Matrix gram = dense_kernel(problem.kernel, problem.x, problem.x);
};

TEST_P(Posteriors, RowPosteriorMatchesKrigingAfterEachUpdate) {
  Index s = 200;
  Indices order = all_rows(s);
  std::rotate(order.begin(), order.begin() + 17, order.end());
  Matrix head = get_system(order), sides = Matrix::Ones(s, 3);
  ASSERT_TRUE(factor_ldlt(head));
  CholeskyFactor::Extension blocks{Matrix(s, 0), Matrix(0, 0)};
  sides.rightCols(2) = get_targets(all_rows(s));
  CholeskyFactor(head, order, blocks.cross, blocks.corner).solve(sides);

  for (Index count : {1, 9, 30}) {
    const Table rows = problem.table().subset(make_range(s, s + count));
    const Landmarks landmarks = problem.first(s += count);
    const RowUpdate update = add_rows_to_factor({head, order, blocks.cross, blocks.corner}, sides,
                                                kAlpha, rows, landmarks);
    blocks = update.extension, sides = update.sides;
    const RowPosterior posterior({head, order, blocks.cross, blocks.corner}, sides.col(0),
                                 intercept);
    const Matrix coefficients = posterior.solve(sides.rightCols(2));
    expect_matches(posterior, landmarks, coefficients, predict_dense(gram, all_rows(s)));
    EXPECT_NEAR(posterior.compute_log_determinant(),
                compute_dense_log_determinant(get_system(all_rows(s))), s * kPosteriorTolerance);
    const Matrix forms = times(transposed(get_targets(all_rows(s))), coefficients.topRows(s));
    EXPECT_LT(error(posterior.compute_quadratic_forms(sides.rightCols(2)), forms.diagonal()),
              kPosteriorTolerance);
    const Matrix refit = predict_dense(gram, all_rows(s - 1)).mean;
    EXPECT_NEAR(coefficients(s - 1, 0) / posterior.compute_precisions({s - 1})[0],
                problem.y(s - 1, 0) - refit(s - 1, 0), kPosteriorTolerance);
  }
}

TEST_P(Posteriors, LandmarkPosteriorMatchesKrigingAfterUpdates) {
  const Index s = 25, n = 220;
  const Landmarks landmarks = problem.first(s);
  const Matrix w = get_kernel(all_rows(s), all_rows(s));
  const Matrix c = get_kernel(all_rows(s), all_rows(gram.rows()));
  const Matrix nystrom = times(transposed(c), dense_solve(w, c));
  const Vector root = pack_dense(compute_dense_root(w));

  const NormalUpdate first =
      add_rows_to_normal_equations(root, Vector::Zero(root.size()), Vector::Zero(s + 1),
                                   problem.table().subset(all_rows(70)), landmarks);
  const NormalUpdate both = add_rows_to_normal_equations(
      root, first.normal, first.sums, problem.table().subset(make_range(70, n)), landmarks);
  const NormalFactor normal = factor_normal_matrix(both.normal, both.sums, intercept, kAlpha);
  const LandmarkPosterior posterior(root, LocalSquare::of(normal.factor), normal.ridge, both.sums,
                                    intercept);
  expect_matches(posterior, landmarks, posterior.solve(first.sides + both.sides),
                 predict_dense(nystrom, all_rows(n)));

  // Sylvester's identity: det(I + FᵀΩF/alpha) = det(I + √Ω·FFᵀ·√Ω/alpha).
  Matrix dual = nystrom.topLeftCorner(n, n);
  for (Index j = 0; j < n; ++j) {
    for (Index i = 0; i < n; ++i) {
      dual(i, j) =
          (i == j) + dual(i, j) * std::sqrt(problem.weights[i] * problem.weights[j]) / kAlpha;
    }
  }
  EXPECT_NEAR(posterior.compute_log_determinant(), compute_dense_log_determinant(dual),
              s * kPosteriorTolerance);
  EXPECT_GT(factor_normal_matrix(both.normal, both.sums, intercept, 0).ridge, 0);
}

TEST_P(Posteriors, LeaveOneOutMatchesRefitsWithAndWithoutDuplicates) {
  // The last training row is the mean of two measurements, with weights in the ratio `share` to
  // 1 − share. The first has the target `y`.
  const Index n = 60, last = n - 1;
  const Solution fit = solve_exact(LocalRows(problem.table().subset(all_rows(n))), LocalAlgebra(),
                                   Vector::Constant(2, kAlpha), intercept, 1);
  const Prediction others = predict_dense(gram, all_rows(last));
  const double noise = kAlpha / problem.weights[last], mean = problem.y(last, 0);
  const double fitted = predict_dense(gram, all_rows(n)).mean(last, 0);
  const auto scalar = [](double value) { return Matrix(Matrix::Constant(1, 1, value)); };
  for (double share : {1.0, 0.3}) {
    const double y = mean + 0.5 * (1 - share);
    const LeaveOneOut found = compute_leave_one_out(
        scalar(y - fitted), scalar(noise * fit.precisions(0, 0)), scalar(share), scalar(noise));
    // Condition the other rows' prediction on the second measurement.
    const double precision = 1 / others.covariance(last, last), second = mean - 0.5 * share;
    const double variance = 1 / (precision + (1 - share) / noise);
    const double prediction =
        variance * (precision * others.mean(last, 0) + (1 - share) / noise * second);
    EXPECT_NEAR(found.errors(0, 0), y - prediction, kPosteriorTolerance) << share;
    EXPECT_NEAR(found.variances(0, 0), variance, kPosteriorTolerance) << share;
  }
  const LeaveOneOut unknown = compute_leave_one_out(scalar(1), scalar(NAN), scalar(1), scalar(1));
  EXPECT_TRUE(std::isnan(unknown.errors(0, 0)) && std::isnan(unknown.variances(0, 0)));
}

INSTANTIATE_TEST_SUITE_P(Intercept, Posteriors, testing::Bool());

TEST(VarianceParts, AreTheSameInBlocksOfQueries) {
  // So many landmarks that a block has the minimum size.
  const Index s = 4100, n = 1030;
  struct Fake final : Posterior {
    CovarianceFactors compute_covariance_factors(const Table& queries,
                                                 const Landmarks&) const override {
      Matrix rows(1, queries.size());
      for (Index i = 0; i < queries.size(); ++i) rows(0, i) = queries.source_row(i);
      return {Matrix::Zero(1, queries.size()), rows};
    }
    double compute_log_determinant() const override { return 0; }
    Matrix solve(const Matrix& sides) const override { return sides; }
  };
  const Problem problem{s, 1};
  const Table queries = problem.table().subset(make_range(5, 5 + n));
  const Matrix parts = compute_variance_parts(queries, problem.first(s), Fake());
  for (Index i = 0; i < n; ++i) ASSERT_EQ(parts(i, 1), (5 + i) * (5 + i));
}

TEST(Cholesky, TriangularProductAndSolvesMatchDense) {
  for (Index size : {1, 7, 401}) {
    const Matrix a = lower(positive_definite(size, 1)), b = lower(random_matrix(size, size, 2));
    EXPECT_LT(error(multiply_lower(a, b), times(a, b)), size * kEpsilon);
    for (bool is_transposed : {false, true}) {
      Matrix x = b;
      solve_columns(convert_to_ldlt(a), x, is_transposed);
      EXPECT_LT(error(times(is_transposed ? transposed(a) : a, x), b), 4 * size * kEpsilon);
    }
  }
}

TEST(Cholesky, RejectsInconsistentBlocks) {
  const Matrix head = Matrix::Ones(2, 2), cross(2, 0), corner(0, 0);
  Matrix b(3, 1);
  EXPECT_THROW(CholeskyFactor(head, {0, 2}, cross, corner), std::invalid_argument);
  EXPECT_THROW(CholeskyFactor(head, {0}, cross, corner), std::invalid_argument);
  EXPECT_THROW(CholeskyFactor(head, {0, 1}, cross, corner).solve(b), std::invalid_argument);
}

TEST(PivotedCholesky, FindsTheRankAtAnyScaleOfTheRows) {
  const Index n = 230;
  for (Index rank : {Index{0}, Index{5}, Index{64}, Index{150}, n}) {
    const Matrix b = random_matrix(n, rank, 1), unscaled = times(b, transposed(b));
    const auto get_scale = [](Index i) { return std::pow(10.0, i % 9 * 5 - 20); };
    Matrix a = unscaled;
    for (Index i = 0; i < n; ++i) a.row(i) *= get_scale(i), a.col(i) *= get_scale(i);
    auto [root, pivots] = factor_with_pivoting(lower(a), Vector::Zero(n), 1e-11);
    ASSERT_EQ(root.cols(), rank);
    for (Index i = 0; i < n; ++i) root.row(i) /= get_scale(i);
    EXPECT_LT(error(times(root, transposed(root)), unscaled), 1e-11);
    const Matrix triangle = take_entries(root, pivots, all_rows(rank));
    EXPECT_EQ(error(triangle, lower(triangle)), 0);
  }
}

// trace(A⁻¹B), for the principal submatrices of a and b at `indices`.
double compute_trace(const Matrix& a, const Matrix& b, const Indices& indices) {
  return dense_solve(take_entries(a, indices, indices), take_entries(b, indices, indices)).trace();
}

TEST(Greedy, ForwardSelectionMatchesRefittingEveryCandidate) {
  const Index s = 210, count = 6;
  const Problem problem{s, 2};
  Matrix gram = dense_kernel(problem.kernel, problem.x, problem.x);
  const Matrix correlations = times(gram, problem.y);
  for (Index i = 0; i < s; ++i) gram(i, i) += kAlpha;
  const Matrix outer = times(correlations, transposed(correlations));
  Indices expected;
  for (Index step = 0; step < count; ++step) {
    Vector gains = Vector::Zero(s);
    for (Index i = 0; i < s; ++i) {
      if (std::count(expected.begin(), expected.end(), i)) continue;
      Indices trial = expected;
      trial.push_back(i);
      gains[i] = compute_trace(gram, outer, trial);
    }
    expected.push_back(std::max_element(gains.data(), gains.data() + s) - gains.data());
  }
  EXPECT_EQ(select_forward(compute_dense_root(gram), correlations, count), expected);
}

TEST(Greedy, ForwardSelectionStopsAtTheRank) {
  Matrix metric = Matrix::Zero(9, 9);
  metric.leftCols(3) = lower(random_matrix(9, 3, 1));
  EXPECT_EQ(select_forward(metric, random_matrix(9, 1, 2), 6).size(), 3u);
}

TEST(Greedy, BackwardEliminationMatchesRefittingWithoutEveryLandmark) {
  // With count = s/2, every landmark is a candidate for removal.
  const Index s = 24, count = 12;
  const Problem problem{100, 1};
  const Matrix c = problem.design(problem.first(s)).leftCols(s), w = c.topRows(s);
  const Matrix root = compute_dense_root(w), moments = times(transposed(c), c);
  const Matrix features = times(transposed(root), dense_solve(w, transposed(c)));
  Indices kept = all_rows(s), expected;
  for (Index step = 0; step < count; ++step) {
    std::vector<double> traces;
    for (std::size_t i = 0; i < kept.size(); ++i) {
      Indices trial = kept;
      trial.erase(trial.begin() + i);
      traces.push_back(compute_trace(w, moments, trial));
    }
    const auto best =
        kept.begin() + (std::max_element(traces.begin(), traces.end()) - traces.begin());
    expected.push_back(*best);
    kept.erase(best);
  }
  const Matrix normal = times(features, transposed(features));
  EXPECT_EQ(eliminate_backward(root, normal, count), expected);
  EXPECT_EQ(eliminate_backward(root, normal, 1), Indices{expected[0]});
}

}  // namespace kernpress::test
