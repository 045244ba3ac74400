// The kernel of a local term, exp(−Σ γⱼ·distanceⱼ), on a few hundred rows at a time.
#pragma once

#include "kernpress/linalg/lanes.hpp"

namespace kernpress {

using RowsRef = Eigen::Ref<const RowMatrix<double>>;
using IndexVector = Eigen::VectorX<Index>;
using IndexSpan = Eigen::Ref<const IndexVector>;

// The distance in a feature is |x − z|, and in the last `category_count` features it is [x ≠ z].
struct LocalMetric {
  IndexVector features;  // (f): columns of the feature matrix
  Vector gamma;          // (f)
  Index category_count;

  Index size() const { return features.size(); }
  bool is_category(Index j) const { return j >= size() - category_count; }
};

// A copy of m rows, one feature after another, scaled so that the kernel is 2^(−Σ distanceⱼ).
template <class T>
class LocalPoints {
 public:
  using Block = Lanes<T, kPanelVectors>;
  static constexpr Index kBlockSize = Lanes<T>::panel;

  // `metric` must outlive this, and `rows` must not be empty.
  LocalPoints(const RowsRef& features, const LocalMetric& metric, const IndexSpan& rows)
      : metric_(metric),
        origin_(metric.size()),
        scales_(metric.size()),
        limits_(metric.size()),
        points_(Eigen::MatrixX<T>::Zero(round_up(rows.size(), kBlockSize), metric.size())) {
    for (Index j = 0; j < metric.size(); ++j) {
      // Differences from a row of the block keep their precision in float32.
      origin_[j] = features(rows[0], metric.features[j]);
      // Codes differ by at least 1, so unequal ones reach the limit despite rounding errors.
      scales_[j] = (metric.is_category(j) ? 2 : 1) * metric.gamma[j] / kLogOfTwo;
      limits_[j] = metric.is_category(j) ? scales_[j] / 2 : kMaxExponent;
    }
    for (Index i = 0; i < rows.size(); ++i) {
      for (Index j = 0; j < metric.size(); ++j)
        points_(i, j) = scale(features.row(rows[i]).data(), j);
    }
  }

  // m, rounded up to whole blocks. Values in the padding are finite and meaningless.
  Index padded_size() const { return points_.rows(); }
  Eigen::VectorX<T> get_point(Index i) const { return points_.row(i); }
  Eigen::VectorX<T> scale_query(const double* row) const {
    Eigen::VectorX<T> point(metric_.size());
    for (Index j = 0; j < point.size(); ++j) point[j] = scale(row, j);
    return point;
  }

  // γⱼ·distanceⱼ / ln 2 between x and the block of rows from `start`.
  Block compute_distances(const T* x, Index start, Index j) const {
    return min(abs(Block::load(&points_(start, j)) - x[j]), Block(limits_[j]));
  }
  Block compute_kernel(const T* x, Index start) const {
    Block exponent = 0;
    for (Index j = 0; j < points_.cols(); ++j) exponent = exponent + compute_distances(x, start, j);
    return half_power(min(exponent, Block(kMaxExponent)));
  }

  static constexpr double kLogOfTwo = 0.6931471805599453;

 private:
  // Kernel values stop at about epsilon. Products of far smaller ones would be subnormal, and so
  // a hundred times slower.
  static constexpr T kMaxExponent = std::numeric_limits<T>::digits;

  T scale(const double* row, Index j) const {
    return static_cast<T>((row[metric_.features[j]] - origin_[j]) * scales_[j]);
  }

  const LocalMetric& metric_;
  Vector origin_, scales_;
  Eigen::VectorX<T> limits_;
  Eigen::MatrixX<T> points_;
};

}  // namespace kernpress
