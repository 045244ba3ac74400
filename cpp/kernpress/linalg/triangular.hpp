// Solves with a unit lower triangle.
#pragma once

#include "kernpress/linalg/types.hpp"

namespace kernpress {

// With L the unit lower triangle of `l`: b ← L⁻¹b, b ← L⁻ᵀb, and b ← bL⁻ᵀ.
template <class T = double>
void solve_unit_lower(ConstRefOf<T> l, RefOf<T> b);
template <class T = double>
void solve_unit_lower_transposed(ConstRefOf<T> l, RefOf<T> b);
template <class T = double>
void solve_unit_lower_transposed_on_right(ConstRefOf<T> l, RefOf<T> b);

}  // namespace kernpress
