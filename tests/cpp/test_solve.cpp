#include "kernpress/linalg/local_algebra.hpp"
#include "kernpress/linalg/parallel.hpp"
#include "kernpress/solve/all_rows.hpp"
#include "kernpress/solve/exact.hpp"
#include "kernpress/solve/nystrom.hpp"
#include "kernpress/solve/plan.hpp"
#include "reference.hpp"

namespace kernpress::test {

class Solve : public testing::TestWithParam<bool> {
 protected:
  Solve() {
    alphas[1] = 3;
    options.intercept = GetParam();
    options.tolerance = 1e-9;
    options.precision = Precision::float64;
  }

  Solution nystrom() const {
    return NystromSolver(rows, algebra, landmarks, options).solve(alphas);
  }

  // How far the fitted values are from those of the dense normal equations.
  double misfit(const Solution& solution) const {
    const Index s = landmarks.size();
    const Matrix design = problem.design(landmarks), a = design.leftCols(s + options.intercept);
    const Matrix w = dense_kernel(problem.kernel, landmarks.points, landmarks.points);
    Matrix fitted = problem.y;
    for (Index j = 0; j < fitted.cols(); ++j) {
      Matrix normal = problem.inner(a, a);
      normal.topLeftCorner(s, s) += alphas[j] * w;
      fitted.col(j) = times(a, dense_solve(normal, problem.inner(a, fitted.col(j)))).col(0);
    }
    return error(times(design, solution.coefficients), fitted);
  }

  const Problem problem{211, 3};
  const LocalRows rows = problem.rows();
  const LocalAlgebra algebra{};
  Landmarks landmarks = problem.first(35);
  Vector alphas = Vector::Constant(3, 0.1);
  SolveOptions options;
};

TEST_P(Solve, SmallProblemsAreSolvedDirectly) {
  const Solution solution = nystrom();
  EXPECT_EQ(solution.report.solver, "direct");
  EXPECT_LT(misfit(solution), 1e-8);
}

TEST_P(Solve, AllRowsMatchDense) {
  // Enough rows for several cells, and for a pass to mirror some of its values.
  const Problem large{1300, 3};
  const LocalRows all = large.rows();
  const Vector weights = all.weights();
  const auto draw = [](Index count) { return all_rows(count / 8); };
  const Solution found = AllRowsSolver(all, all, draw, options).solve(alphas, weights, large.y);
  const Matrix gram = dense_kernel(large.kernel, large.x, large.x);
  Matrix design = Matrix::Ones(all.size(), all.size() + 1);
  design.leftCols(all.size()) = gram;
  const Matrix fitted = times(design, found.coefficients);
  const Matrix pull = weights.asDiagonal() * (large.y - fitted);
  EXPECT_TRUE(found.report.converged);
  EXPECT_LT(error(found.fitted, fitted), 1e-8);
  // The objective's gradient is K(Ω(y − f) − alpha·a).
  EXPECT_LT(error(times(gram, pull),
                  times(gram, found.coefficients.topRows(all.size()) * alphas.asDiagonal())),
            1e-5);
}

TEST_P(Solve, BothRoutesMatchDense) {
  for (Index buckets : {rows.size(), Index{105}}) {
    options.buckets = buckets;
    const Solution solution = nystrom();
    EXPECT_EQ(solution.report.solver, buckets == rows.size() ? "direct" : "cg");
    EXPECT_TRUE(solution.report.converged);
    EXPECT_LT(misfit(solution), 1e-8) << solution.report.iterations << " iterations";
  }
}

TEST_P(Solve, Float32TilesAreChosenOnlyForALooseTolerance) {
  options.buckets = 105;
  options.precision.reset();
  EXPECT_EQ(nystrom().report.precision, Precision::float64);
  options.tolerance = 1e-3;
  const Solution solution = nystrom();
  EXPECT_EQ(solution.report.precision, Precision::float32);
  EXPECT_LT(misfit(solution), options.tolerance);
}

TEST_P(Solve, EachFallbackChangesOnlyItsPartOfThePlan) {
  const RidgeProblem ridge{&rows, algebra, options};
  SolveReport report;
  const auto basis = choose_basis(ridge, std::make_shared<Landmarks>(landmarks), 0.1, report).first;
  const auto after = [&](Fallback fallback, Index buckets) {
    const Plan next =
        fall_back(ridge, {basis, buckets, Precision::float32, false}, {0.1, 1}, fallback);
    return std::tuple(next.buckets, next.precision, next.whitened);
  };
  EXPECT_EQ(after(Fallback::float64, 50), std::tuple(50, Precision::float64, false));
  EXPECT_EQ(after(Fallback::larger_sketch, 50), std::tuple(200, Precision::float32, false));
  EXPECT_EQ(after(Fallback::larger_sketch, 200),
            std::tuple(rows.size(), Precision::float32, false));
  EXPECT_EQ(after(Fallback::whiten, 50), std::tuple(50, Precision::float64, true));
}

TEST_P(Solve, APathGoesOnWithMoreRows) {
  const auto fewer = rows.subset(all_rows(190));
  NystromSolver solver(*fewer, algebra, landmarks, options);
  EXPECT_EQ(solver.solve(10 * alphas).report.solver, "direct");
  solver.extend_rows(rows);
  const Solution solution = solver.solve(alphas);
  EXPECT_EQ(solution.report.solver, "cg");
  EXPECT_LT(misfit(solution), 1e-8) << solution.report.iterations << " iterations";
}

TEST_P(Solve, RepeatedLandmarksChangeNothing) {
  options.buckets = 105;
  const Matrix expected = times(problem.design(landmarks), nystrom().coefficients);
  Indices repeated = landmarks.rows;
  repeated.push_back(3);
  landmarks = rows.gather(repeated);
  EXPECT_LT(error(times(problem.design(landmarks), nystrom().coefficients), expected), 1e-8);
}

TEST_P(Solve, ReportsNotConverging) {
  options.buckets = 70;
  options.max_iterations = 2;
  const SolveReport report = nystrom().report;
  EXPECT_FALSE(report.converged);
  EXPECT_EQ(report.iterations, 2);
  EXPECT_GT(report.residual, options.tolerance);
}

TEST_P(Solve, DoesNotDependOnTheThreadCount) {
  const auto solve_with = [&](int threads) {
    const Execution execution(threads);
    return nystrom().coefficients;
  };
  EXPECT_EQ(error(solve_with(3), solve_with(1)), 0);
}

TEST_P(Solve, ExactMatchesDense) {
  landmarks = problem.first(rows.size());
  EXPECT_LT(misfit(solve_exact(rows, algebra, alphas, options.intercept)), 1e-8);
}

TEST_P(Solve, RefusesANegativeAlpha) {
  alphas[2] = -1;
  EXPECT_THROW(nystrom(), std::invalid_argument);
}

INSTANTIATE_TEST_SUITE_P(Intercept, Solve, testing::Bool());

}  // namespace kernpress::test
