#include "kernpress/posterior/posterior.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

#include "kernpress/passes/local_rows.hpp"

namespace kernpress {

Matrix compute_variance_parts(const Table& queries, const CovarianceFactors& factors) {
  const Vector prior = LocalRows(queries).diagonal();
  const double rounding =
      std::numeric_limits<double>::epsilon() * std::sqrt(factors.explained.rows());
  Matrix parts(prior.size(), 2);
  for (Index i = 0; i < prior.size(); ++i) {
    const double residual = prior[i] - factors.explained.col(i).squaredNorm();
    parts(i, 0) = std::max(residual, 0.0) + rounding * std::abs(prior[i]);
    parts(i, 1) = factors.parametric.col(i).squaredNorm();
  }
  return parts;
}

Matrix compute_variance_parts(const Table& queries, const Landmarks& landmarks,
                              const Posterior& posterior) {
  // A block of E takes 32 MB, unless it would then have too few tiles for several threads.
  constexpr Index kBlockEntries = 1 << 22, kMinBlockQueries = 1024;
  const Index n = queries.size();
  const Index block_size =
      std::max(kMinBlockQueries, kBlockEntries / std::max<Index>(landmarks.size(), 1));
  Matrix parts(n, 2);
  for (Index start = 0; start < n; start += block_size) {
    Indices indices(std::min(block_size, n - start));
    std::iota(indices.begin(), indices.end(), start);
    const Table block = queries.subset(indices);
    parts.middleRows(start, block.size()) =
        compute_variance_parts(block, posterior.compute_covariance_factors(block, landmarks));
  }
  return parts;
}

}  // namespace kernpress
