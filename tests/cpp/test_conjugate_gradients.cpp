#include "kernpress/linalg/conjugate_gradients.hpp"
#include "reference.hpp"

namespace kernpress::test {

class ConjugateGradients : public testing::Test {
 protected:
  // Starts from zero, with an objective that falls from 1 + excess to 1.
  CgSummary run(const LinearMap& precondition, int max_iterations) {
    iterate = {Matrix::Zero(b.rows(), b.cols()), b, Vector(b.cols())};
    const Matrix excess = times(transposed(b), dense_solve(a, b));
    for (Index j = 0; j < b.cols(); ++j) iterate.objective[j] = 1 + excess(j, j);
    return conjugate_gradients([&](const Matrix& v) { return times(a, v); }, precondition,
                               {1e-12, Vector::Zero(b.cols()), max_iterations}, iterate);
  }

  const LinearMap identity = [](const Matrix& v) { return v; };
  Matrix a = positive_definite(40, 1), b = random_matrix(40, 3, 2);
  Iterate iterate;
};

TEST_F(ConjugateGradients, ReachesTheMinimumOfEachColumn) {
  b.col(1).setZero();
  const CgSummary summary = run(identity, 40);
  EXPECT_EQ(summary.status, CgStatus::converged) << summary.residual;
  EXPECT_LT(error(iterate.x, dense_solve(a, b)), 1e-10) << summary.iterations << " iterations";
  EXPECT_LT(error(iterate.objective, Matrix::Ones(3, 1)), 100 * kEpsilon);
}

TEST_F(ConjugateGradients, TakesOneStepWithAnExactPreconditioner) {
  const CgSummary summary = run([&](const Matrix& v) { return dense_solve(a, v); }, 40);
  EXPECT_EQ(summary.status, CgStatus::converged);
  EXPECT_EQ(summary.iterations, 1);
}

TEST_F(ConjugateGradients, ReportsRunningOutOfIterations) {
  const CgSummary summary = run(identity, 2);
  EXPECT_EQ(summary.status, CgStatus::limit);
  EXPECT_EQ(summary.iterations, 2);
  EXPECT_GT(summary.residual, 1e-12);
}

TEST_F(ConjugateGradients, ForeseesItsLastStep) {
  // Eigenvalues spread evenly over [1, 3] give a steady rate.
  a = Vector::LinSpaced(40, 1, 3).asDiagonal();
  const Matrix exact = dense_solve(a, b);
  int products[2] = {};
  for (bool may_foresee : {false, true}) {
    iterate = {Matrix::Zero(40, 3), b, Vector::Constant(3, 1e4)};
    const LinearMap apply = [&](const Matrix& v) { return ++products[may_foresee], times(a, v); };
    conjugate_gradients(apply, identity, {1e-6, Vector::Zero(3), 40, may_foresee}, iterate);
    EXPECT_LT((iterate.x - exact).colwise().norm().maxCoeff(), 1e-6 * std::sqrt(1e4));
  }
  EXPECT_EQ(products[true], products[false] - 1);
}

TEST_F(ConjugateGradients, AsksForAFreshResidualAfterALargeFall) {
  b *= 1e4;
  EXPECT_EQ(run(identity, 40).status, CgStatus::stale);
}

}  // namespace kernpress::test
