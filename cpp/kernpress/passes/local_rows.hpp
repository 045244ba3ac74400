// Rows in this process's memory. Its Squares are LocalAlgebra's.
#pragma once

#include "kernpress/passes/rows.hpp"
#include "kernpress/passes/table.hpp"

namespace kernpress {

class LocalRows final : public Rows {
 public:
  explicit LocalRows(Table table)
      : table_(std::move(table)), entry_cost_(table_.source->entry_cost()) {}

  const Table& table() const { return table_; }

  Index size() const override { return table_.size(); }
  Index outputs() const override { return table_.outputs; }
  double entry_cost() const override { return entry_cost_; }

  std::unique_ptr<Rows> subset(const Indices& rows) const override;
  std::unique_ptr<Rows> with_cache(Index s, Index bytes, bool is_compact) const override;
  Landmarks gather(const Indices& rows) const override;
  std::vector<std::uint64_t> fingerprints(const Indices& rows) const override;

  Vector weights() const override;
  Matrix targets() const override;
  Vector diagonal() const override;
  Matrix predict(const Landmarks& landmarks, const Matrix& coefficients,
                 Precision precision) const override;
  Matrix gram_product(const Matrix& v, Precision precision) const override;
  Vector whitened_norms(const Landmarks& landmarks, const Square& factor) const override;

  std::pair<double, Vector> totals() const override;
  NormalMatrix normal_matrix(const Landmarks& landmarks, const Sketch& sketch) const override;
  NormalProduct normal_product(const Landmarks& landmarks, const Matrix& coefficients,
                               const Indices& outputs, Precision precision) const override;

  Square gram(const Landmarks& landmarks) const override;
  Vector float32_error(const Landmarks& landmarks, const Matrix& coefficients) const override;
  RowMatrix<double> kernel_gradient(const Landmarks& landmarks, const Matrix& left,
                                    const Matrix& right) const override;
  RowMatrix<double> gram_gradient(const Landmarks& landmarks, const Matrix& g) const override;

 private:
  Indices in_source(const Indices& rows) const;

  Table table_;
  double entry_cost_;
};

}  // namespace kernpress
