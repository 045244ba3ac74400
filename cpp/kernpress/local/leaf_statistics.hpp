// What the search for a local term measures on batches of neighbouring rows.
#pragma once

#include "kernpress/local/metric.hpp"

namespace kernpress {

// The score test for the term's amplitude at zero, from the pairs i < j within each batch:
// Σ Kᵢⱼ·uᵢᵀuⱼ / √(Σ Kᵢⱼ²·vᵢvⱼ). If the rows of `scores` u (n×k) are independent, with mean zero and
// `variances` v (n), its mean is 0 and its variance is at most 1. It needs no factorisation.
double compute_score_statistic(const RowsRef& features, const LocalMetric& metric,
                               const std::vector<IndexVector>& batches, const RowsRef& scores,
                               const Eigen::Ref<const Vector>& variances);

// The gradient of minus the log likelihood of the batches, if each column of `residuals` (n×k) is
// N(0, variance·(K + diag(noise))): in each log gamma, in the log of a factor on the noise, and
// last in the log variance. A batch of m rows takes m³ flops.
Vector compute_likelihood_gradient(const RowsRef& features, const LocalMetric& metric,
                                   const std::vector<IndexVector>& batches,
                                   const RowsRef& residuals, const Eigen::Ref<const Vector>& noise,
                                   double variance);

}  // namespace kernpress
