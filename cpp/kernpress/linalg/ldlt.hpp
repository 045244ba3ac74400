// A = LDLᵀ for positive definite A, blocked and parallel, without pivoting: size³/3 flops.
#pragma once

#include "kernpress/linalg/types.hpp"

namespace kernpress {

// Overwrites the lower triangle of `a` with D (on the diagonal) and the unit lower L (below it).
// Returns false, with `a` spoilt, at the first pivot that is not positive.
template <class T = double>
[[nodiscard]] bool factor_ldlt(RefOf<T> a);

// With R = L√D, so that A = RRᵀ: b ← R⁻¹b and b ← R⁻ᵀb.
template <class T = double>
void solve_root(ConstRefOf<T> factor, RefOf<T> b);
template <class T = double>
void solve_root_transposed(ConstRefOf<T> factor, RefOf<T> b);

}  // namespace kernpress
