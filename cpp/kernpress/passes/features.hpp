// Passes that spend O(s²) on each row or bucket. See Rows for what each returns.
#pragma once

#include <functional>

#include "kernpress/passes/rows.hpp"
#include "kernpress/passes/table.hpp"

namespace kernpress {

// F is formed and squared a few hundred rows at a time, and never held whole.
NormalMatrix normal_matrix(const Table& table, const Landmarks& landmarks, const Sketch& sketch);

// Calls use(first row, R⁻¹Cᵀ) for each block of rows, from several threads.
template <class T>
void for_whitened(const Table& table, const Landmarks& landmarks, ConstRefOf<T> factor,
                  const std::function<void(Index, ConstRefOf<T>)>& use);

Vector whitened_norms(const Table& table, const Landmarks& landmarks, const Square& factor);

}  // namespace kernpress
