// The linear kernel against the unit vectors, whose values are the rows themselves.
#pragma once

#include "kernpress/kernels/dense_points.hpp"
#include "kernpress/kernels/kernel.hpp"
#include "kernpress/kernels/tiles.hpp"

namespace kernpress {

inline bool are_unit_vectors(const Landmarks& landmarks, const Kernel& kernel) {
  if (kernel.name != formulas::Linear::name || landmarks.size() != kernel.gamma.size())
    return false;
  const Index d = landmarks.size();
  for (Index j = 0; j < d; ++j) {
    Vector point = landmarks.points.row(j);
    if (kernel.origin.size()) point -= kernel.origin;
    if (point != Vector::Unit(d, j) || kernel.gamma[j] != 1) return false;
  }
  return true;
}

template <class T>
class CoordinateTiles final : public Tiles<T> {
 public:
  CoordinateTiles(const DensePoints& points, const Vector& origin)
      : points_(points), origin_(Vector::Zero(round_up(points.cols(), Lanes<T>::panel))) {
    origin_.head(origin.size()) = origin;
  }

  void evaluate(const Index* rows, Index count, const TileOutputs<T>& out) const override {
    using Row = Eigen::VectorX<T>;
    const Index width = origin_.size();
    Vector point = Vector::Zero(width);
    for (Index i = 0; i < count; ++i) {
      points_.read(rows[i], point.data());
      const auto values = (point - origin_).template cast<T>();
      if (out.strip) Eigen::Map<Row>(out.strip + i * out.stride, width) = values;
      if (out.coefficients)
        out.products[i] = values.dot(Eigen::Map<const Row>(out.coefficients, width));
    }
    for (Index i = count; out.strip && i % kBlockRows; ++i) {
      std::fill_n(out.strip + i * out.stride, width, T{0});
    }
  }

 private:
  DensePoints points_;
  Vector origin_;  // padded with zeros
};

}  // namespace kernpress
