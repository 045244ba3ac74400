// Interventional Shapley values of f(x) = Σᵣ aᵣ·k(x, zᵣ), for a kernel k that is a weighted sum of
// products over the columns.
//
// The value of a coalition S of columns is the mean of f over the background rows, with their
// columns in S replaced by those of x. A product kernel is then Π_{j∈S} uⱼ · Π_{j∉S} bⱼ, where uⱼ
// is the factor of column j at x and bⱼ its factor at a background row.
#pragma once

#include "kernpress/kernels/kernel.hpp"

namespace kernpress {

// k(x, z) = Σ_c weights_c·exp(−fixed(x, z) − scales_c·scaled(x, z)), where `fixed` and `scaled`
// are sums of γ·distance over features. Each feature is a function of one of d columns.
struct ProductMixture {
  enum class Distance { squared, absolute, mismatch };
  struct Feature {
    Index column;
    Distance distance;
    double gamma;
    bool is_scaled;
  };

  Index column_count;
  std::vector<Feature> features;  // (f)
  Vector scales, weights;         // (c)
};

using RowMatrixView = Eigen::Map<const RowMatrix<double>>;

// Landmarks in runs, each of which contributes to f only where lower < feature ≤ upper for all
// features. The landmarks of an ordinary kernel are one run with infinite bounds.
struct BoxedLandmarks {
  RowMatrixView features;      // (s×f)
  RowMatrixView coefficients;  // (s×k)
  Indices starts;              // (boxes + 1)
  RowMatrixView lower, upper;  // (boxes×f)
};

struct ShapleyMethod {
  // With their operations for each row, landmark and component.
  enum class Kind {
    enumeration,  // O(2ᵈ), exact
    endpoints,    // O(d²), exact for interactions of up to 4 columns
    quadrature,   // O(b·q·d), exact for interactions of up to 2q columns
  };

  Kind kind;
  Vector nodes, weights;  // (q): a Gauss-Legendre rule on [0, 1], with an even q
  // Features are rounded to it, so they should be centred.
  Precision precision;
};

// Enumeration holds 2ᵈ vectors for each component, which must stay in the L2 cache.
constexpr Index kMaxEnumeratedColumns = 12;

// Returns (n × d·k) values for `rows` (n×f) against `background` (b×f), the outputs varying
// fastest.
RowMatrix<double> compute_shapley_values(const ProductMixture& kernel,
                                         const BoxedLandmarks& landmarks, const RowMatrixView& rows,
                                         const RowMatrixView& background,
                                         const ShapleyMethod& method);

}  // namespace kernpress
