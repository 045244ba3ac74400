// k(x, z) = Σ amplitude·Π factor(x, z), where each factor reads some features of a row.
#pragma once

#include <optional>

#include "kernpress/kernels/feature.hpp"
#include "kernpress/kernels/kernel.hpp"
#include "kernpress/kernels/sparse_points.hpp"

namespace kernpress {

struct SumKernel {
  // exp(−Σ γⱼ·[xⱼ ≠ zⱼ]), which only a sum can hold.
  static constexpr const char* kCategorical = "categorical";

  struct Factor {
    Kernel formula;
    Indices features;
    // If present, the factor is the inner product of two of these rows, in place of the formula.
    // Its one feature is a row's index. It has no derivatives.
    std::optional<SparsePoints> documents = std::nullopt;
  };
  struct Term {
    double amplitude;
    Indices factors;
  };

  std::vector<Feature> features;
  std::vector<Factor> factors;
  std::vector<Term> terms;

  // Gradients list the log amplitudes, each factor's log gammas, and the log of each feature's
  // period (a derivative of 0 unless it is a wave).
  Index first_gamma(Index factor) const {
    Index at = terms.size();
    for (Index f = 0; f < factor; ++f) at += factors[f].features.size();
    return at;
  }
  Index first_period() const { return first_gamma(factors.size()); }
  Index parameters() const { return first_period() + features.size(); }
};

}  // namespace kernpress
