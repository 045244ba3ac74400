// Moves a point into the coordinates where its kernel's measure is unweighted.
#pragma once

#include <algorithm>
#include <cmath>

#include "kernpress/kernels/dense_points.hpp"
#include "kernpress/kernels/kernel.hpp"

namespace kernpress {

constexpr bool is_distance(formulas::Measure measure) {
  return measure == formulas::Measure::squared_distance ||
         measure == formulas::Measure::absolute_distance;
}

// Whether it adds up magnitudes, not squares or products.
constexpr bool is_absolute(formulas::Measure measure) {
  return measure == formulas::Measure::absolute_distance ||
         measure == formulas::Measure::relative_distance;
}

// The measure whose sum over the columns this one is computed from.
constexpr formulas::Measure get_summed_measure(formulas::Measure measure) {
  using formulas::Measure;
  if (measure == Measure::relative_distance) return Measure::absolute_distance;
  if (measure == Measure::squared_chord) return Measure::squared_distance;
  return measure == Measure::ball_product ? Measure::inner_product : measure;
}

// How a formula weighs the columns.
struct Weighting {
  template <class Formula>
  explicit Weighting(Formula) : measure(Formula::measure), scale(Formula::scale) {}

  // The factor on a column that gives it the weight gamma × scale in the measure.
  double compute_factor(double gamma) const {
    return is_absolute(measure) ? scale * gamma : std::sqrt(scale * gamma);
  }

  formulas::Measure measure;
  double scale;
};

class Embedding {
 public:
  // Distances are taken around the middle of `landmarks`, so that a large common offset is
  // removed in float64 before it can cancel.
  Embedding(const Weighting& weighting, const Kernel& kernel, const DensePoints& landmarks)
      : measure_(weighting.measure), scale_(kernel.gamma) {
    for (double& each : scale_) each = weighting.compute_factor(each);
    if (is_distance(measure_)) {
      origin_ = middle(landmarks);
    } else {
      origin_ = kernel.origin.size() ? kernel.origin : Vector::Zero(scale_.size());
    }
  }

  // Turns a gradient in the coordinates into one in the row's own columns, and adds the row's part
  // of ∂/∂log γ. `radial` is the derivative in the length, for squared_chord and relative_distance.
  void backpropagate_gradient(const DensePoints& points, Index row, double radial, Vector& gradient,
                              Vector& scratch, Vector& log_gamma_sum) const {
    scale(points, row, scratch);
    const double length = is_projected() ? length_of(scratch) : 0;
    if (length > shortest_projected()) {
      const auto direction = scratch / length;
      gradient = (gradient - gradient.dot(direction) * direction) / length + radial * direction;
    }
    if (is_relative()) gradient += radial * scratch.cwiseSign();
    const double power = is_absolute(measure_) ? 1 : 0.5;
    log_gamma_sum += power * scratch.cwiseProduct(gradient);
    gradient.array() *= scale_.array();
  }

  // Writes the coordinates of a row, using `scratch` (d). Returns the row's length for
  // squared_chord, Σ|x| for relative_distance, Σx for absolute_distance, and otherwise the
  // squared length of what was written.
  template <class T>
  double embed(const DensePoints& points, Index row, Vector& scratch, T* coordinates_out) const {
    scale(points, row, scratch);
    const double length = is_projected() ? length_of(scratch) : 0;
    if (length > shortest_projected()) scratch /= length;
    if (std::is_same_v<T, float> && is_distance(measure_)) clamp(scratch, 1e15);
    // Sums of these cannot overflow.
    if (is_relative()) clamp(scratch, std::is_same_v<T, float> ? 1e30 : 1e300);
    Eigen::Map<Eigen::VectorX<T>>(coordinates_out, scratch.size()) = scratch.cast<T>();
    if (is_relative()) return scratch.lpNorm<1>();
    if (measure_ == formulas::Measure::absolute_distance) return scratch.sum();
    return measure_ == formulas::Measure::squared_chord ? length : scratch.squaredNorm();
  }

 private:
  bool is_relative() const { return measure_ == formulas::Measure::relative_distance; }
  bool is_projected() const {
    return measure_ == formulas::Measure::ball_product ||
           measure_ == formulas::Measure::squared_chord;
  }
  double shortest_projected() const { return measure_ == formulas::Measure::ball_product; }

  static double length_of(const Vector& v) {
    const double length = v.norm();
    return std::isnormal(length) ? length : v.stableNorm();
  }

  // The limits lie far beyond any distance that matters, yet their squares do not overflow.
  static void clamp(Vector& v, double limit) { v = v.cwiseMax(-limit).cwiseMin(limit); }

  void scale(const DensePoints& points, Index row, Vector& scaled_out) const {
    points.read(row, scaled_out.data());
    scaled_out = (scaled_out - origin_).cwiseProduct(scale_);
    if (is_distance(measure_)) clamp(scaled_out, 1e150);
  }

  // The columnwise median of a few points: cheap, and unmoved by outliers.
  static Vector middle(const DensePoints& points) {
    constexpr Index kSample = 31;
    const Index count = std::min(points.rows(), kSample), d = points.cols();
    Matrix sample(d, count);
    for (Index i = 0; i < count; ++i) points.read(i * points.rows() / count, &sample(0, i));
    // A bubble sort, since it takes all columns at once and without branches.
    for (Index end = count; end > count / 2; --end) {
      for (double* low = sample.data(); low < &sample(0, end - 1); low += d) {
        double* high = low + d;
        for (Index j = 0; j < d; ++j) {
          const double a = low[j], b = high[j];
          low[j] = a < b ? a : b;
          high[j] = a > b ? a : b;
        }
      }
    }
    return sample.col(count / 2);
  }

  formulas::Measure measure_;
  Vector scale_, origin_;
};

}  // namespace kernpress
