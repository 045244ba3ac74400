// The marginal likelihood of batches of rows under a Gaussian process, and its gradient.
//
// Each output is N(intercept, scale·(K + diag(alpha/weight))), with the intercept integrated out.
// Each batch has the scales that suit it best. A row may be the mean of several observations, whose
// scatter around it then tells the noise apart from the signal.
#pragma once

#include "kernpress/kernels/kernel.hpp"
#include "kernpress/passes/table.hpp"

namespace kernpress {

struct Observations {
  double alpha;
  bool intercept;
  bool pooled;  // whether the outputs share one scale, as the scores of classes do
  // By source row, or null: the weighted sums of squares around the mean (row-major, a column for
  // each output), and their degrees of freedom.
  const double* scatter = nullptr;
  const double* freedom = nullptr;
  // With float32, a batch whose noise is far above that rounding is computed in it.
  Precision precision = Precision::float64;
};

struct Likelihood {
  double loss;  // minus the log likelihood, up to a constant
  double log_alpha_derivative;
  Vector gradient;  // in the kernel's parameters; empty unless it is a sum
};

// n³ flops for a batch of n source rows. Several batches run side by side.
std::vector<Likelihood> likelihoods(const Table& table, const std::vector<Indices>& batches,
                                    const Observations& observations);

// The likelihood of all n source rows under the kernel matrix Σ amplitudesₜ·gramsₜ, for t symmetric
// matrices in `grams` (t×n×n). Its gradient is in the log amplitudes.
Likelihood compute_mixture_likelihood(const Table& table, const float* grams,
                                      const Vector& amplitudes, const Observations& observations);

}  // namespace kernpress
