#include "kernpress/passes/products.hpp"
#include "reference.hpp"

namespace kernpress::test {

template <class T>
Matrix tiled(const Kernel& kernel, const DensePoints& x, const RowMatrix<double>& z) {
  std::vector<T> values(x.rows() * z.rows());
  kernel_matrix(Table{std::make_shared<DenseSource>(x, kernel)}, {z}, values.data(), z.rows());
  Matrix result(z.rows(), x.rows());
  std::copy(values.begin(), values.end(), result.data());
  return transposed(result);
}

class EveryKernel : public testing::TestWithParam<std::string> {
 protected:
  Kernel kernel(Index d) const {
    Vector gamma = Vector::Ones(d);
    // The linear kernel has no gamma.
    for (Index j = 0; GetParam() != "linear" && j < d; ++j) gamma[j] = (2.0 + j % 3) / d;
    return {GetParam(), gamma, {4, 0.5, 2}};
  }

  void expect_formula(const RowMatrix<double>& x, const RowMatrix<double>& z) const {
    const Kernel k = kernel(x.cols());
    const Matrix expected = dense_kernel(k, x, z);
    EXPECT_LT(error(tiled<float>(k, x, z), expected), rounding(Precision::float32));
    EXPECT_LT(error(tiled<double>(k, x, z), expected), rounding(Precision::float64));
  }
};

TEST_P(EveryKernel, MatchesItsFormulaOnRaggedShapes) {
  const Index shapes[][3] = {{1, 1, 3}, {5, 7, 1}, {7, 65, 3}, {53, 33, 17}, {12, 128, 8}};
  for (const auto& [n, s, d] : shapes) {
    SCOPED_TRACE(testing::Message() << n << " by " << s << ", d = " << d);
    expect_formula(random_matrix(n, d, 1), random_matrix(s, d, 2));
  }
}

TEST_P(EveryKernel, MatchesItsFormulaOnEqualZeroAndFarRows) {
  RowMatrix<double> x = random_matrix(9, 4, 1);
  x.row(2).setZero();
  expect_formula(x, x);
  x(5, 1) = 1e3;
  expect_formula(x, x);
}

TEST_P(EveryKernel, HasTheDiagonalOfItsMatrix) {
  const RowMatrix<double> x = random_matrix(9, 4, 1);
  const LocalRows rows(Table{std::make_shared<DenseSource>(x, kernel(4))});
  EXPECT_LT(error(rows.diagonal(), dense_kernel(kernel(4), x, x).diagonal()), 1000 * kEpsilon);
}

INSTANTIATE_TEST_SUITE_P(Tiles, EveryKernel, testing::ValuesIn(kernel_names()),
                         [](const auto& info) { return info.param; });

TEST(DenseRows, MayBeColumnMajorFloat32WithALargeOffset) {
  const Kernel kernel{"rbf", Vector::Ones(3)};
  Eigen::MatrixXf single(11, 3);
  RowMatrix<double> x = random_matrix(11, 3, 1);
  for (Index i = 0; i < 11; ++i) {
    for (Index j = 0; j < 3; ++j) x(i, j) = single(i, j) = static_cast<float>(1e4 + x(i, j));
  }
  EXPECT_LT(error(tiled<float>(kernel, single, x), dense_kernel(kernel, x, x)),
            rounding(Precision::float32));
}

TEST(DenseRows, RefuseMismatchedColumnsAndUnknownKernels) {
  const RowMatrix<double> x = random_matrix(4, 3, 1), z = random_matrix(4, 2, 1);
  EXPECT_THROW(tiled<double>({"rbf", Vector::Ones(2)}, x, x), std::invalid_argument);
  EXPECT_THROW(tiled<double>({"rbf", Vector::Ones(3)}, x, z), std::invalid_argument);
  EXPECT_THROW(tiled<double>({"other", Vector::Ones(3)}, x, x), std::invalid_argument);
}

}  // namespace kernpress::test
