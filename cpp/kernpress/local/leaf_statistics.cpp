#include "kernpress/local/leaf_statistics.hpp"

#include "kernpress/linalg/lower_product.hpp"
#include "kernpress/linalg/parallel.hpp"
#include "kernpress/local/leaf_system.hpp"

namespace kernpress {
namespace {

using LeafPoints = LeafSystem::Points;
using LeafBlock = LeafPoints::Block;
constexpr Index kLeafBlockSize = LeafPoints::kBlockSize;

// Returns the numerator of the statistic and the square of its denominator.
Matrix sum_pair_products(const LeafPoints& points, const Eigen::MatrixXf& scores,
                         const Eigen::MatrixXf& variances) {
  const Index m = scores.rows(), k = scores.cols();
  // The scores, then the variances. A row is zeroed once its pairs are summed.
  Eigen::MatrixXf values = Eigen::MatrixXf::Zero(points.padded_size(), k + 1);
  values.topLeftCorner(m, k) = scores;
  values.topRightCorner(m, 1) = variances;
  LeafBlock products = 0, squares = 0;
  for (Index j = m - 1; j > 0; --j) {
    values.row(j).setZero();
    const Eigen::VectorXf x = points.get_point(j);
    for (Index i = 0; i < j; i += kLeafBlockSize) {
      const LeafBlock kernel = points.compute_kernel(x.data(), i);
      LeafBlock inner = 0;
      for (Index c = 0; c < k; ++c) inner = inner + LeafBlock::load(&values(i, c)) * scores(j, c);
      products = products + kernel * inner;
      squares = squares + kernel * kernel * LeafBlock::load(&values(i, k)) * variances(j, 0);
    }
  }
  return Eigen::Vector2d(products.sum(), squares.sum());
}

// With a = A⁻¹y, the derivative in A is G = ½(k·A⁻¹ − aaᵀ/variance).
Matrix differentiate_batch(const LeafSystem& system, const Eigen::MatrixXf& y, double variance,
                           Index feature_count) {
  const Index m = y.rows(), k = y.cols();
  const Eigen::MatrixXf duals = system.solve(y);
  Eigen::MatrixXf by_matrix = Eigen::MatrixXf::Zero(system.points().padded_size(), m);
  system.invert().add_inverse(0.5 * k, by_matrix.topRows(m));
  LowerProduct<float>().add(-0.5 / variance, duals, duals, by_matrix.topRows(m));

  Vector gradient(feature_count + 2);
  gradient[feature_count] = by_matrix.topRows(m).diagonal().dot(system.noise());
  gradient[feature_count + 1] = 0.5 * (m * k - duals.cwiseProduct(y).sum() / variance);
  std::vector<Lanes<float>> sums(feature_count, 0);
  for (Index j = 0; j < m; ++j) {
    by_matrix.col(j).head(j).setZero();
    const Eigen::VectorXf x = system.points().get_point(j);
    for (Index i = j - j % kLeafBlockSize; i < m; i += kLeafBlockSize) {
      const LeafBlock weights =
          LeafBlock::load(&by_matrix(i, j)) * LeafBlock::load(&system.kernel_matrix()(i, j));
      for (Index f = 0; f < feature_count; ++f)
        sums[f] = add_products(sums[f], weights, system.points().compute_distances(x.data(), i, f));
    }
  }
  for (Index f = 0; f < feature_count; ++f)
    gradient[f] = -2 * LeafPoints::kLogOfTwo * sums[f].sum();
  return gradient;
}

}  // namespace

double compute_score_statistic(const RowsRef& features, const LocalMetric& metric,
                               const std::vector<IndexVector>& batches, const RowsRef& scores,
                               const Eigen::Ref<const Vector>& variances) {
  const auto variance_rows = RowMatrix<double>::Map(variances.data(), variances.size(), 1);
  const auto term = [&](Index b, Index) {
    return sum_pair_products(LeafPoints(features, metric, batches[b]),
                             gather_leaf_values(scores, batches[b]),
                             gather_leaf_values(variance_rows, batches[b]));
  };
  Vector sums = Vector::Zero(2);
  sum_blocks(batches.size(), 1, term, sums);
  return sums[1] > 0 ? sums[0] / std::sqrt(sums[1]) : 0;
}

Vector compute_likelihood_gradient(const RowsRef& features, const LocalMetric& metric,
                                   const std::vector<IndexVector>& batches,
                                   const RowsRef& residuals, const Eigen::Ref<const Vector>& noise,
                                   double variance) {
  const auto term = [&](Index b, Index) {
    return differentiate_batch(LeafSystem(features, metric, batches[b], noise),
                               gather_leaf_values(residuals, batches[b]), variance, metric.size());
  };
  Vector gradient = Vector::Zero(metric.size() + 2);
  sum_blocks(batches.size(), 1, term, gradient);
  return gradient;
}

}  // namespace kernpress
