// Any terms of a sum kernel, and its derivatives, between a block of rows and fixed landmarks. Each
// factor is computed by the dense tiles, on the features that it reads.
#pragma once

#include "kernpress/kernels/dense_points.hpp"
#include "kernpress/kernels/sum_kernel.hpp"
#include "kernpress/kernels/tiles.hpp"

namespace kernpress {

// Rows as a sum kernel reads them.
struct Mapped {
  Mapped() = default;
  Mapped(const SumKernel& kernel, RowMatrix<double> points);

  RowMatrix<double> points, features;
  std::vector<Landmarks> factors;  // each one's features, packed at most once
};

// Each factor's derivatives against fixed landmarks; null for one of categories or documents.
using FactorGradients = std::vector<std::unique_ptr<RowGradients>>;
FactorGradients factor_gradients(const SumKernel& kernel, const Mapped& z);

// Keeps its memory from one block to the next.
template <class T>
class SumBlock {
 public:
  // Both must outlive the calls that follow.
  void load(const SumKernel& kernel, const Mapped& z, RowMatrix<double> points);

  const Mapped& rows() const { return x_; }
  // Writes the values of these terms to a strip. `differentiate` reuses their factors' values.
  void evaluate(const std::vector<SumKernel::Term>& terms, T* strip_out, Index stride);
  // As RowGradients::evaluate, for float64.
  Vector differentiate(const FactorGradients& factors, const RowMatrix<double>& g,
                       RowMatrix<double>& gradients_out);

 private:
  using Row = Eigen::Array<T, 1, Eigen::Dynamic>;

  const RowMatrix<T>& values(Index f);
  // Row i of a term, without the factor at `skipped` in its list.
  void term_row(const SumKernel::Term& term, Index i, Row& row_out, Index skipped = -1);

  const SumKernel* kernel_;
  const Mapped* z_;
  Mapped x_;
  Index count_, s_, width_;
  std::vector<RowMatrix<T>> values_;
  std::vector<char> known_;
  RowMatrix<double> pull_;
};

template <>
Vector SumBlock<double>::differentiate(const FactorGradients&, const RowMatrix<double>&,
                                       RowMatrix<double>&);

}  // namespace kernpress
