// The inverse of A = LDLᵀ, from the factor that factor_ldlt writes.
#pragma once

#include "kernpress/linalg/row_panels.hpp"

namespace kernpress {

// The upper triangular U = L⁻ᵀD^(−1/2), so that A⁻¹ = UUᵀ.
template <class T>
class InverseRoot {
 public:
  // size³/3 flops.
  explicit InverseRoot(ConstRefOf<T> factor);

  Eigen::MatrixX<T> to_matrix() const;
  Eigen::VectorX<T> compute_inverse_diagonal() const;
  // Adds scale·A⁻¹ to the lower triangle of `sum`, in size³/3 flops. Entries above the diagonal
  // are left meaningless.
  void add_inverse(T scale, RefOf<T> sum) const;

 private:
  RowPanels<T> upper_;  // each panel from the column of its first row on
};

}  // namespace kernpress
