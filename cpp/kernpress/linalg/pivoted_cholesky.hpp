// The Cholesky factorisation of a positive semidefinite matrix, with complete pivoting.
#pragma once

#include "kernpress/linalg/types.hpp"

namespace kernpress {

struct PivotedCholesky {
  Matrix root;     // L (n×rank), with LLᵀ ≈ A
  Indices pivots;  // these rows of L, in this order, form a lower triangle
};

// Factors the lower triangle of A = `given` (n×n), in at most n³/3 flops. Diagonal entry i is
// measured relative to max(|scales[i]|, Aᵢᵢ). Each pivot is the largest remaining one, and the
// factorisation stops when none exceeds `tolerance`.
PivotedCholesky factor_with_pivoting(ConstMatrixRef given, const Vector& scales, double tolerance);

}  // namespace kernpress
