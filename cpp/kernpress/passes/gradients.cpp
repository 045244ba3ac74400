#include "kernpress/passes/gradients.hpp"

#include "kernpress/linalg/parallel.hpp"
#include "kernpress/linalg/products.hpp"
#include "kernpress/passes/strip.hpp"

namespace kernpress {
namespace {

// Rows that stand in for the landmarks in one task.
constexpr Index kGradientTaskRows = 512;
constexpr Index kGramTaskRows = 96;

// The gradients of `rows` against `others` points.
// fill(offset, gᵀ) writes the g of the rows from that offset on.
template <class Fill>
RowMatrix<double> sweep(const RowGradients& gradients, const Indices& rows, Index others, Index d,
                        const Fill& fill) {
  const Index total = static_cast<Index>(rows.size());
  RowMatrix<double> g(Strip<double>::capacity(others), Strip<double>::padded(others) + 8);
  RowMatrix<double> result(total, d);
  for (Index offset = 0; offset < total; offset += g.rows()) {
    const Index count = std::min(g.rows(), total - offset);
    g.setZero();
    fill(offset, g.topLeftCorner(count, others).transpose());
    gradients.evaluate(&rows[offset], count, g, result.middleRows(offset, count));
  }
  return result;
}

}  // namespace

// Kernels are symmetric, so the landmarks' gradient is the rows' with the two roles swapped.
RowMatrix<double> kernel_gradient(const Table& table, const Landmarks& landmarks,
                                  const Matrix& left, const Matrix& right) {
  const Index s = landmarks.size(), d = landmarks.points.cols();
  const auto swapped = table.source->over(landmarks);
  const auto term = [&](Index start, Index size) {
    const auto gradients = swapped->gradients(table.source->gather(table.source_rows(start, size)));
    const auto fill = [&](Index offset, MatrixRef g_transposed) {
      add_product_bt(1, left.middleRows(start, size), right.middleRows(offset, g_transposed.cols()),
                     g_transposed);
    };
    return Matrix(sweep(*gradients, all_rows(s), size, d, fill));
  };
  Matrix total = Matrix::Zero(s, d);
  sum_blocks(table.size(), kGradientTaskRows, term, total);
  return total;
}

RowMatrix<double> gram_gradient(const TileSource& source, const Landmarks& landmarks,
                                const Matrix& g) {
  const Index s = landmarks.size(), d = landmarks.points.cols();
  const Table own{source.over(landmarks)};
  const auto gradients = own.source->gradients(landmarks);
  RowMatrix<double> result(s, d);
  for_blocks(s, kGramTaskRows, [&](Index start, Index size) {
    const auto fill = [&](Index offset, MatrixRef g_transposed) {
      g_transposed = 2 * g.middleCols(start + offset, g_transposed.cols());
    };
    result.middleRows(start, size) = sweep(*gradients, own.source_rows(start, size), s, d, fill);
  });
  return result;
}

RowMatrix<double> input_gradients(const Table& table, const Landmarks& landmarks, const Vector& a) {
  const Index s = landmarks.size(), d = landmarks.points.cols();
  if (a.size() != s) throw std::invalid_argument("there must be a coefficient for each landmark");
  const auto gradients = table.source->gradients(landmarks);
  RowMatrix<double> result(table.size(), d);
  for_blocks(table.size(), kGramTaskRows, [&](Index start, Index size) {
    const auto fill = [&](Index, MatrixRef g_transposed) { g_transposed.colwise() = a; };
    result.middleRows(start, size) = sweep(*gradients, table.source_rows(start, size), s, d, fill);
  });
  return result;
}

}  // namespace kernpress
