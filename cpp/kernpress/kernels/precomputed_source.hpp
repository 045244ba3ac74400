// A kernel matrix that the user holds: row i has the values against every training row. Landmarks
// are training rows, known by index alone.
#pragma once

#include "kernpress/kernels/dense_points.hpp"
#include "kernpress/kernels/filled_tiles.hpp"

namespace kernpress {

class PrecomputedSource final : public FilledSource {
 public:
  explicit PrecomputedSource(const DensePoints& matrix, const Indices* only = nullptr)
      : matrix_(matrix), only_(only) {}

  Index rows() const override { return only_ ? static_cast<Index>(only_->size()) : matrix_.rows(); }
  // A scattered read from memory.
  double entry_cost() const override { return 200; }

  void diagonal(const Index* rows, Index count, double* values_out) const override {
    for (Index i = 0; i < count; ++i)
      values_out[i] = matrix_.at(own(rows[i]), checked(own(rows[i])));
  }
  void fingerprints(const Index* rows, Index count, std::uint64_t* hashes_out) const override {
    Indices mapped(count);
    for (Index i = 0; i < count; ++i) mapped[i] = own(rows[i]);
    matrix_.fingerprints(mapped.data(), count, hashes_out);
  }
  Landmarks gather(const Indices& rows) const override {
    return {RowMatrix<double>(rows.size(), 0), rows};
  }
  std::shared_ptr<TileSource> over(const Landmarks& landmarks) const override {
    for (Index row : landmarks.rows) {
      if (row >= matrix_.rows()) throw std::invalid_argument("a precomputed X must be square");
    }
    return std::make_shared<PrecomputedSource>(matrix_, &landmarks.rows);
  }

 private:
  Index own(Index row) const { return only_ ? (*only_)[row] : row; }

  Index checked(Index column) const {
    if (column >= 0 && column < matrix_.cols()) return column;
    throw std::invalid_argument("a precomputed X has no column " + std::to_string(column));
  }

  FillValues create_fill_function(const Landmarks& landmarks) const override {
    if (static_cast<Index>(landmarks.rows.size()) != landmarks.size()) {
      throw std::invalid_argument("landmarks of a precomputed kernel must be row indices");
    }
    for (Index column : landmarks.rows) checked(column);
    return [this, columns = landmarks.rows](const Index* rows, RowMatrix<double>& values_out) {
      for (Index i = 0; i < values_out.rows(); ++i) {
        for (Index j = 0; j < values_out.cols(); ++j)
          values_out(i, j) = matrix_.at(own(rows[i]), columns[j]);
      }
    };
  }

  DensePoints matrix_;
  const Indices* only_;
};

}  // namespace kernpress
