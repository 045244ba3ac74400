// Finds the numerical rank of a Gram matrix, and columns that have it.
#pragma once

#include "kernpress/linalg/types.hpp"

namespace kernpress {

// Columns of `gram` (s×s, both triangles) that leave no other more than `tolerance` of its diagonal
// entry unexplained. Empty if that takes more than `max_rank`. O(s·r²) for r columns.
Indices pivot_columns(ConstMatrixRef gram, double tolerance, Index max_rank);

}  // namespace kernpress
