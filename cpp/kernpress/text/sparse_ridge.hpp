// Ridge regression on sparse documents, in time and memory linear in their stored entries.
#pragma once

#include "kernpress/kernels/sparse_points.hpp"

namespace kernpress {

// Column c of the result (d×c) minimises Σᵢ weightsᵢ꜀·(xᵢ·w − targetsᵢ꜀)² + alpha·‖w‖² over w, for
// the n rows xᵢ of `documents`. Conjugate gradients stop when the gradient has fallen to `tol` of
// its initial norm, or after `max_iterations`. Eight columns share each pass over the documents.
Matrix solve_sparse_ridge(const SparsePoints& documents, ConstMatrixRef targets,
                          ConstMatrixRef weights, double alpha, double tol, int max_iterations);

}  // namespace kernpress
