// A Gaussian process's variance at each query, given only its nearest observed rows. That is never
// less than the variance given them all, and needs no factor of their kernel matrix.
#pragma once

#include "kernpress/passes/table.hpp"

namespace kernpress {

// For each query, the indices of its `count` nearest observed rows, in ascending order. It takes a
// kernel value for every pair.
std::vector<Indices> nearest_rows(const Table& queries, const Landmarks& observed, Index count);

// (queries × alphas). An observed row's noise is alpha over its weight, and the intercept that goes
// with each alpha has the given variance. Each query takes neighbours³/3 flops for each alpha.
Matrix local_variances(const Table& queries, const Landmarks& observed, const Vector& weights,
                       const Vector& alphas, const Vector& intercept_variances, Index neighbours);

}  // namespace kernpress
