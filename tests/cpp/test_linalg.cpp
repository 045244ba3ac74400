#include "kernpress/linalg/inverse.hpp"
#include "kernpress/linalg/ldlt.hpp"
#include "kernpress/linalg/local_algebra.hpp"
#include "kernpress/linalg/lower_product.hpp"
#include "kernpress/linalg/parallel.hpp"
#include "kernpress/linalg/pivoting.hpp"
#include "kernpress/linalg/products.hpp"
#include "kernpress/linalg/triangular.hpp"
#include "reference.hpp"

namespace kernpress::test {

constexpr Index kRaggedSizes[] = {
    1, 2, 31, 33, 97, kTile, kTile + 1, 2 * kTile + 35, 3 * kTile + 1};

TEST(Ldlt, MatchesEigenAndReadsOnlyTheLowerTriangle) {
  for (Index size : kRaggedSizes) {
    SCOPED_TRACE(size);
    const Matrix a = positive_definite(size, 1);
    Matrix factor = lower(a);
    ASSERT_TRUE(factor_ldlt(factor));
    for (Index k : {1, 3}) {
      Matrix b = random_matrix(size, k, 2);
      const Matrix expected = dense_solve(a, b);
      solve_root(factor, b);
      solve_root_transposed(factor, b);
      EXPECT_LT(error(b, expected), 100 * kEpsilon);
    }
  }
}

TEST(Ldlt, RefusesAPivotThatIsNotPositive) {
  const Index size = 3 * kTile + 5;
  for (Index at : {Index{0}, Index{40}, kTile, size - 1}) {
    for (double pivot : {-1.0, 0.0, double{NAN}}) {
      Matrix a = positive_definite(size, 1);
      a(at, at) = pivot;
      EXPECT_FALSE(factor_ldlt(a)) << pivot << " at " << at;
    }
  }
}

TEST(Ldlt, RefusesAnIndefiniteMatrixWithAPositiveDiagonal) {
  Matrix a = positive_definite(kTile + 9, 1);
  a(kTile + 3, 2) = a(2, kTile + 3) = 4 * kTile;
  EXPECT_FALSE(factor_ldlt(a));
}

TEST(Ldlt, DoesNotDependOnTheThreadCount) {
  const auto factor_with = [](int threads) {
    const Execution execution(threads);
    Matrix a = positive_definite(3 * kTile + 7, 1);
    EXPECT_TRUE(factor_ldlt(a));
    return lower(a);
  };
  EXPECT_EQ(error(factor_with(3), factor_with(1)), 0);
}

TEST(InverseRoot, MatchesTheDenseInverse) {
  for (Index size : {1, 7, 24, 49, 203}) {
    SCOPED_TRACE(size);
    const Matrix a = positive_definite(size, 1);
    const Matrix expected = dense_solve(a, Matrix::Identity(size, size));
    Matrix factor = a, sum = a;
    ASSERT_TRUE(factor_ldlt(factor));
    const InverseRoot<double> root(factor);
    const Matrix upper = root.to_matrix();
    EXPECT_LT(error(times(upper, transposed(upper)), expected), 100 * kEpsilon);
    EXPECT_LT(error(root.compute_inverse_diagonal(), expected.diagonal()), 100 * kEpsilon);
    root.add_inverse(-3, sum);
    EXPECT_LT(error(lower(sum), lower(a - 3 * expected)), 100 * kEpsilon);
  }
}

TEST(Algebra, ShiftsASingularMatrixByAboutItsRounding) {
  const auto ones = std::make_shared<LocalSquare>(50);
  ones->view().setOnes();
  const Vector ridge = Vector::Zero(50);
  EXPECT_FALSE(LocalAlgebra().factor(ones, 0, nullptr, ridge));
  EXPECT_LT(factor_semidefinite(LocalAlgebra(), ones, 0, nullptr, ridge).shift, 1000 * kEpsilon);
  ones->view()(3, 3) = INFINITY;
  EXPECT_THROW(factor_semidefinite(LocalAlgebra(), ones, 0, nullptr, ridge), std::invalid_argument);
}

TEST(Products, MatchDense) {
  for (Index m : {Index{1}, kTile + 1, 4 * kTile + 5}) {
    for (Index k : {Index{1}, std::min(m, kTile + 50)}) {
      SCOPED_TRACE(testing::Message() << m << " by " << k);
      const Matrix a = random_matrix(m, 7, 1), b = random_matrix(7, k, 2);
      const Matrix start = random_matrix(m, k, 3), expected = start - 2 * times(a, b);
      Matrix plain = start, at = start, bt = start, trapezoid = start;
      add_product(-2, a, b, plain);
      add_product_at(-2, transposed(a), b, at);
      add_product_bt(-2, a, transposed(b), bt);
      int corners = 0;
      LowerProduct().add(-2, a, transposed(b), trapezoid, [&] { ++corners; });
      EXPECT_LT(error(plain, expected), 10 * kEpsilon);
      EXPECT_LT(error(at, expected), 10 * kEpsilon);
      EXPECT_LT(error(bt, expected), 10 * kEpsilon);
      EXPECT_LT(error(lower(trapezoid), lower(expected)), 10 * kEpsilon);
      EXPECT_EQ(corners, 1);
    }
  }
}

TEST(Products, OfSeveralDepthsMatchDense) {
  const Matrix a = random_matrix(53, 4 * kTile + 3, 1);
  for (Index k : {2, 5, 11}) {
    const Matrix b = random_matrix(a.cols(), k, 2), expected = times(a, b);
    Matrix plain = Matrix::Zero(a.rows(), k), at = plain;
    add_product(1, a, b, plain);
    add_product_at(1, transposed(a), b, at);
    EXPECT_LT(error(plain, expected), 100 * kEpsilon);
    EXPECT_LT(error(at, expected), 100 * kEpsilon);
  }
}

TEST(Pivoting, FindsColumnsThatSpanALowRankMatrix) {
  constexpr Index kSize = 301, kRank = 130;
  Matrix points = random_matrix(kSize, kRank, 1);
  points.row(0).setZero();
  points.row(1) = points.row(2) *= 1e6;
  const Matrix gram = times(points, transposed(points));
  const Indices chosen = pivot_columns(gram, 1e-12, kSize);
  ASSERT_EQ(chosen.size(), kRank);
  const Matrix cross = gram(chosen, every);
  EXPECT_LT(error(times(transposed(cross), dense_solve(gram(chosen, chosen), cross)), gram), 1e-9);
  EXPECT_TRUE(pivot_columns(gram, 1e-12, kRank - 1).empty());
}

TEST(Buffers, AreReusedButNeverShared) {
  constexpr Index kCount = 3 << 20;
  const char* released = allocate<char>(kCount).get();
  const auto first = allocate<char>(kCount), second = allocate<char>(kCount);
  EXPECT_TRUE(first.get() == released || second.get() == released);
  EXPECT_GE(std::abs(first.get() - second.get()), kCount);
}

TEST(TriangularSolves, UndoTheirProducts) {
  for (Index size : kRaggedSizes) {
    for (Index k : {1, 5, 13, 101}) {
      SCOPED_TRACE(testing::Message() << size << " by " << k);
      const Matrix stored = 1.0 / size * random_matrix(size, size, 1), l = unit_lower(stored);
      const Matrix x = random_matrix(size, k, 2);
      Matrix forward = times(l, x), backward = times(transposed(l), x), right = transposed(forward);
      solve_unit_lower(stored, forward);
      solve_unit_lower_transposed(stored, backward);
      solve_unit_lower_transposed_on_right(stored, right);
      EXPECT_LT(error(forward, x), 100 * kEpsilon);
      EXPECT_LT(error(backward, x), 100 * kEpsilon);
      EXPECT_LT(error(right, transposed(x)), 100 * kEpsilon);
    }
  }
}

}  // namespace kernpress::test
