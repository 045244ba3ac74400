// Passes that differentiate the kernel, at O(n·s·(d + r)). See Rows for what each returns.
#pragma once

#include "kernpress/passes/rows.hpp"
#include "kernpress/passes/table.hpp"

namespace kernpress {

RowMatrix<double> kernel_gradient(const Table& table, const Landmarks& landmarks,
                                  const Matrix& left, const Matrix& right);

RowMatrix<double> gram_gradient(const TileSource& source, const Landmarks& landmarks,
                                const Matrix& g);

// The gradient of Σⱼ aⱼ·k(x, zⱼ) at each row (n×d).
RowMatrix<double> input_gradients(const Table& table, const Landmarks& landmarks, const Vector& a);

}  // namespace kernpress
