// Greedy selection among s candidate landmarks, from s×s sums over the rows.
#pragma once

#include "kernpress/linalg/types.hpp"

namespace kernpress {

// Forward selection by orthogonal least squares, for the objective Σ aᵀMMᵀa − 2aᵀb over the
// columns b of `correlations` (s×k). `metric` is M: lower triangular, with zeros above the
// diagonal. Each step adds the candidate that lowers the minimum most. Returns `count` indices in
// the order of selection, or fewer if the remaining candidates are linearly dependent on those.
Indices select_forward(ConstMatrixRef metric, Matrix correlations, Index count);

// Backward elimination for the Nyström approximation FFᵀ of the kernel matrix, where F = CR⁻ᵀ.
// `root` is R, the Cholesky factor of the landmarks' Gram matrix, and `normal` is FᵀF, both
// triangles. Each step removes the landmark that lowers the trace of FFᵀ least, among the 2·count
// that would lower it least at the start. Returns `count` indices in the order of removal.
Indices eliminate_backward(ConstMatrixRef root, ConstMatrixRef normal, Index count);

}  // namespace kernpress
