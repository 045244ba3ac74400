#include "kernpress/kernels/sum_source.hpp"
#include "kernpress/learn/likelihood.hpp"
#include "reference.hpp"

namespace kernpress::test {

// Every kind of feature and factor, on a column with missing values, one without, and one of codes.
struct SumProblem : Problem {
  explicit SumProblem(Index n) : Problem(n, 1) {
    for (Index i = 0; i < n; ++i) x(i, 2) = i % 3;
    for (Index i = 0; i < n; i += 7) x(i, 0) = NAN;
    using Kind = Feature::Kind;
    sum.features = {{Kind::warp, 0, Vector{{0.3, -0.5, 0.0, 0.5, -1.0, 0.2, 0.4}}},
                    {Kind::column, 1, {}},
                    {Kind::wave, 1, Vector{{0.7, 0.25}}},
                    {Kind::level, 2, Vector::Ones(1)},
                    {Kind::column, 2, {}}};
    sum.factors = {{{"matern52", Vector::Constant(3, 0.8)}, {0, 2, 3}},
                   {{"tanimoto", Vector::Ones(2)}, {1, 4}},
                   {{SumKernel::kCategorical, Vector::Constant(1, 0.6)}, {4}}};
    sum.terms = {{1.5, {0}}, {0.5, {1, 2}}};
  }

  Table table() const {
    const auto source = std::make_shared<SumSource>(x, std::make_shared<SumKernel>(sum));
    return {source, y.data(), 1, weights.data()};
  }

  Matrix dense() const {
    RowMatrix<double> f(x.rows(), 5);
    for (Index i = 0; i < x.rows(); ++i) {
      const double v = x(i, 0), warped = std::isnan(v) ? 0.3 : 0.2 + v * (v < 0 ? 2.4 : 0.4);
      f.row(i) << warped, std::cos(2 * formulas::kPi * x(i, 1) / 0.7), 1.0 * (x(i, 2) == 1),
          x(i, 1), x(i, 2);
    }
    Matrix k(x.rows(), x.rows());
    for (Index i = 0; i < x.rows(); ++i) {
      for (Index j = 0; j < x.rows(); ++j) {
        const double smooth = kernel_value(sum.factors[0].formula, &f(i, 0), &f(j, 0));
        const double shared = kernel_value(sum.factors[1].formula, &f(i, 3), &f(j, 3));
        k(i, j) = 1.5 * smooth + 0.5 * shared * std::exp(-0.6 * (x(i, 2) != x(j, 2)));
      }
    }
    return k;
  }

  SumKernel sum;
};

TEST(Sums, MatchTheirDefinition) {
  const SumProblem problem(101);
  const LocalRows rows(problem.table());
  const Landmarks landmarks = rows.gather(all_rows(37));
  const Matrix k = problem.dense();
  EXPECT_LT(error(rows.diagonal(), k.diagonal()), rounding(Precision::float64));
  // One output stays in registers, and several go through a strip.
  for (Index outputs : {1, 3}) {
    Matrix a = random_matrix(38, outputs, 4);
    a.row(37).setZero();
    for (Precision precision : {Precision::float32, Precision::float64}) {
      EXPECT_LT(error(rows.predict(landmarks, a, precision), times(k.leftCols(38), a)),
                rounding(precision));
    }
  }
}

void expect_gradient_of_loss(SumProblem& problem) {
  Observations given{0.2, true, false};
  // The first batch takes two blocks, and neither is a whole number of registers.
  const auto found = [&] {
    return likelihoods(problem.table(), {all_rows(131), {9, 3, 70}}, given);
  };
  const std::vector<Likelihood> at = found();
  const auto expect_derivative = [&](double& parameter, const auto& get_derivative) {
    constexpr double kStep = 1e-5;
    const double value = parameter;
    parameter = value * std::exp(kStep);
    const auto above = found();
    parameter = value * std::exp(-kStep);
    const auto below = found();
    parameter = value;
    for (int b : {0, 1})
      EXPECT_NEAR(get_derivative(at[b]), (above[b].loss - below[b].loss) / (2 * kStep), 1e-5);
  };
  const auto entry = [](Index j) { return [=](const Likelihood& l) { return l.gradient[j]; }; };
  SumKernel& sum = problem.sum;
  expect_derivative(given.alpha, [](const Likelihood& l) { return l.log_alpha_derivative; });
  expect_derivative(sum.terms[1].amplitude, entry(1));
  for (Index f : {0, 1, 2})
    expect_derivative(sum.factors[f].formula.gamma[0], entry(sum.first_gamma(f)));
  expect_derivative(sum.features[2].numbers[0], entry(sum.first_period() + 2));
}

TEST(Likelihoods, HaveTheGradientOfTheirLoss) {
  SumProblem problem(131);
  expect_gradient_of_loss(problem);
  // Every term is now fusable, which takes the loops of BatchGram.
  problem.sum.factors[1].formula.name = "laplacian";
  expect_gradient_of_loss(problem);
}

}  // namespace kernpress::test
