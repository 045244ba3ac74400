// A term of a sum kernel as one formula of one measure. Each column with level indicators costs
// one comparison, and a product of exponential factors adds their distances.
#pragma once

#include <algorithm>
#include <string>

#include "kernpress/kernels/dense_points.hpp"
#include "kernpress/kernels/sum_kernel.hpp"

namespace kernpress::fused {

using formulas::Measure;

// Whether a factor of this name is a fused function of a distance, which is 1 at zero.
bool is_stationary(const std::string& name);
// Whether the term is one linear or Matérn factor, or a product of categorical factors and either
// laplacian or rbf ones.
bool is_fusable(const SumKernel& kernel, const SumKernel::Term& term);

// Some rows as given, and the values of the kernel's features other than level indicators. Both
// matrices are padded to whole register blocks and vectors.
struct FeatureRows {
  FeatureRows(const SumKernel& kernel, const DensePoints& source, const Index* rows, Index count);

  Index count;
  Matrix points;    // (count×d)
  Matrix features;  // (count×features)
};

// Rows in a Metric's coordinates. Each row of `entries` holds one number of every row, padded to
// whole vectors: the offset, the coordinates, the level columns' weights, their ids, and the
// categories' ids. The id of an unknown value is −1.
struct Embedded {
  RowMatrix<double> entries;
  Vector norms;  // offset + Σ |xⱼ|ᵖ + Σ weights
};

// Distinct numbers, each identified by its index in sorted order.
class Dictionary {
 public:
  explicit Dictionary(std::vector<double> values);

  Index size() const { return values_.size(); }
  // Returns −1 if `value` is absent or NaN.
  Index find(double value) const {
    // A bisection without branches, which the rows would make unpredictable.
    Index i = 0;
    for (Index count = size(); count > 1; count -= count / 2)
      i += values_[i + count / 2] <= value ? count / 2 : 0;
    return size() && values_[i] == value ? i : -1;
  }

 private:
  std::vector<double> values_;
};

// The distinct values of one feature among the landmarks.
Dictionary collect_values(const FeatureRows& landmarks, Index feature);

// The measure of a linear term is Σ xⱼzⱼ over coordinates. Otherwise it is the distance
//   Σ |xⱼ − zⱼ|ᵖ over coordinates, with p = 2 for a squared distance and otherwise 1,
//   + x's offset, which is Σ |xⱼ|ᵖ over `zero_coordinates`, where z must be zero,
//   + Σ (x's weight + z's weight) over level columns whose ids differ,
//   + Σ weight over categories whose ids differ.
// A `parameter` is the index of a log gamma in the kernel's gradient.
struct Metric {
  struct Coordinate {
    Index feature, parameter;
    double origin, scale;
  };
  struct Indicator {
    Index parameter;
    double code, weight;
  };
  struct LevelColumn {
    Index column;
    Dictionary codes;
    std::vector<double> weights;  // the sum of each code's indicators
    std::vector<Indicator> indicators;
  };
  struct Category {
    Index feature, parameter;
    Dictionary values;
    double weight;
  };

  // Throws unless the term is fusable.
  Metric(const SumKernel& kernel, const SumKernel::Term& term, const FeatureRows& landmarks);

  bool is_stationary() const { return measure != Measure::inner_product; }
  // A stationary term's coordinates and weights are clipped to ±limit. NaN is kept.
  Embedded embed(const FeatureRows& rows, double limit) const;

  std::string formula = formulas::Laplacian::name;
  Measure measure = Measure::absolute_distance;
  std::vector<Coordinate> coordinates, zero_coordinates;
  std::vector<LevelColumn> level_columns;
  std::vector<Category> categories;
};

}  // namespace kernpress::fused
