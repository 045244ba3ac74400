// Kernel ridge regression with every row a landmark: (K + alpha·Ω⁻¹)a + b = y and Σa = 0, in
// n³/3 flops for each distinct alpha. Weights must be positive.
#pragma once

#include "kernpress/passes/local_rows.hpp"
#include "kernpress/solve/solution.hpp"

namespace kernpress {

// With A = K + alpha·Ω⁻¹ and q = A⁻¹1, the coefficients are a = Py for P = A⁻¹ − qqᵀ/Σq, or for
// P = A⁻¹ without an intercept. The solution's `precisions` are the last `leave_one_out_count`
// entries of P's diagonal, for count³/3 more flops. Row i's leave-one-out error is aᵢ/Pᵢᵢ.
Solution solve_exact(const Rows& rows, const Algebra& algebra, const Vector& alphas, bool intercept,
                     Index leave_one_out_count = 0);

// The same from kernel values and a factor in float32, which take half the time and a quarter of
// the memory. Returns nothing unless the relative residual is within `tolerance`.
std::optional<Solution> solve_exact_in_float32(const LocalRows& rows, const Vector& alphas,
                                               bool intercept, Index leave_one_out_count,
                                               double tolerance);

}  // namespace kernpress
