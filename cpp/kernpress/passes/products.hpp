// Passes that apply the kernel matrix, at O(n·s·(d + k)). See Rows for what each returns.
#pragma once

#include "kernpress/passes/rows.hpp"
#include "kernpress/passes/table.hpp"

namespace kernpress {

// Writes C itself: row i starts at values_out + i·stride.
template <class T>
void kernel_matrix(const Table& table, const Landmarks& landmarks, T* values_out, Index stride);

Matrix predict(const Table& table, const Landmarks& landmarks, const Matrix& coefficients,
               Precision precision);

Matrix gram_product(const Table& table, const Matrix& v, Precision precision);

NormalProduct normal_product(const Table& table, const Landmarks& landmarks,
                             const Matrix& coefficients, const Indices& outputs,
                             Precision precision);

}  // namespace kernpress
