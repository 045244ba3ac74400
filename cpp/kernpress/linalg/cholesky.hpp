// Cholesky factors R, lower triangular with A = RRᵀ.
#pragma once

#include "kernpress/linalg/types.hpp"

namespace kernpress {

// The factor of a matrix to which rows were appended, stored in blocks so that appending never
// copies the large first one:
//
//   R = [ H       0 ]     H: n×n, the factor of the first n rows and columns, permuted
//       [ crossᵀ  C ]     C: m×m, the factor of the Schur complement of the m appended rows
//
// H and C are stored as LDLᵀ factors (see ldlt.hpp).
class CholeskyFactor {
 public:
  // Borrows head (n×n), cross (n×m) and corner (m×m). Row i of H is row order[i] of A.
  CholeskyFactor(ConstMatrixRef head, Indices order, ConstMatrixRef cross, ConstMatrixRef corner);

  Index size() const { return head_.rows() + corner_.rows(); }

  // b ← R⁻¹b and b ← R⁻ᵀb, with the permutation applied. b is size×k.
  void solve(MatrixRef b) const;
  void solve_transposed(MatrixRef b) const;

  // ln det A
  double compute_log_determinant() const;

  // The blocks that replace `cross` and `corner` when r more rows are appended to A.
  struct Extension {
    Matrix cross;   // n×(m+r)
    Matrix corner;  // (m+r)×(m+r)
  };
  // `whitened` (size×r) is R⁻¹ times the new columns, and `block` (r×r) is the new diagonal block.
  Extension compute_extension(ConstMatrixRef whitened, ConstMatrixRef block) const;

 private:
  ConstMatrixRef head_, cross_, corner_;
  Indices order_;
};

// Σ ln(dᵢ / unit) over the pivots of an LDLᵀ factor.
double sum_log_pivots(ConstMatrixRef factor, double unit = 1);

// The LDLᵀ factor whose L√D is the lower triangle of `root`.
Matrix convert_to_ldlt(ConstMatrixRef root);

// b ← R⁻¹b, or R⁻ᵀb if `transposed`, for R = L√D of an LDLᵀ factor. Parallel over b's columns.
void solve_columns(ConstMatrixRef factor, MatrixRef b, bool transposed);

// The product of two lower triangular matrices with zeros above the diagonal, in size³/3 flops.
Matrix multiply_lower(ConstMatrixRef a, ConstMatrixRef b);

}  // namespace kernpress
