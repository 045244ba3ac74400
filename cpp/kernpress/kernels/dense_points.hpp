// Borrowed rows that are read whole: an n×d array of float32 or float64 with any strides, several
// such arrays end to end, or a sparse matrix of few columns.
#pragma once

#include <algorithm>
#include <optional>
#include <stdexcept>
#include <type_traits>

#include "kernpress/kernels/sparse_points.hpp"
#include "kernpress/linalg/random.hpp"

namespace kernpress {

class DensePoints {
 public:
  // Strides count elements.
  template <class T>
  DensePoints(const T* data, Index rows, Index cols, Index row_stride, Index col_stride)
      : data_(data),
        single_(std::is_same_v<T, float>),
        rows_(rows),
        cols_(cols),
        row_stride_(row_stride),
        col_stride_(col_stride) {}

  template <class Derived>
  DensePoints(const Eigen::PlainObjectBase<Derived>& x)
      : DensePoints(x.data(), x.rows(), x.cols(), x.rowStride(), x.colStride()) {}

  explicit DensePoints(const SparsePoints& x) : DensePoints(x.values, x.rows, x.cols, 0, 0) {
    sparse_ = x;
  }

  // At least one block, all of one width.
  explicit DensePoints(std::vector<DensePoints> blocks) : DensePoints(blocks.at(0)) {
    Indices ends;
    for (const DensePoints& block : blocks) {
      if (block.cols() != cols_)
        throw std::invalid_argument("X's chunks must have the same columns");
      ends.push_back(block.rows() + (ends.empty() ? 0 : ends.back()));
    }
    rows_ = ends.back();
    ends_ = std::make_shared<Indices>(std::move(ends));
    blocks_ = std::make_shared<std::vector<DensePoints>>(std::move(blocks));
  }

  Index rows() const { return rows_; }
  Index cols() const { return cols_; }

  void read(Index row, double* values_out) const {
    if (blocks_) {
      const DensePoints& block = block_of(row);
      return block.read(row, values_out);
    }
    if (!sparse_)
      return single_ ? read_as<float>(row, values_out) : read_as<double>(row, values_out);
    std::fill_n(values_out, cols_, 0.0);
    sparse_->for_entries(row, [&](Index column, double value) { values_out[column] = value; });
  }

  RowMatrix<double> copy_of(const Index* rows, Index count) const {
    RowMatrix<double> copy(count, cols_);
    for (Index i = 0; i < count; ++i) read(rows[i], &copy(i, 0));
    return copy;
  }

  // Of an array only.
  double at(Index row, Index col) const {
    const Index offset = row * row_stride_ + col * col_stride_;
    return single_ ? static_cast<const float*>(data_)[offset]
                   : static_cast<const double*>(data_)[offset];
  }

  void fingerprints(const Index* rows, Index count, std::uint64_t* hashes_out) const {
    // Each step of a hash waits for the one before, so several rows go side by side.
    constexpr Index kTogether = 8;
    RowMatrix<double> values = RowMatrix<double>::Zero(kTogether, cols_);
    for (Index first = 0; first < count; first += kTogether) {
      const Index size = std::min(kTogether, count - first);
      for (Index i = 0; i < size; ++i) read(rows[first + i], values.row(i).data());
      std::uint64_t hashes[kTogether] = {};
      for (Index j = 0; j < cols_; ++j) {
        for (Index i = 0; i < kTogether; ++i) hashes[i] = hash_value(hashes[i], values(i, j));
      }
      std::copy_n(hashes, size, hashes_out + first);
    }
  }

  void prefetch(Index row) const {
    if (blocks_) {
      const DensePoints& block = block_of(row);
      return block.prefetch(row);
    }
    __builtin_prefetch(static_cast<const char*>(data_) + row * row_stride_ * (single_ ? 4 : 8));
  }

 private:
  // Also makes `row` count from that block's start.
  const DensePoints& block_of(Index& row) const {
    const auto at = std::upper_bound(ends_->begin(), ends_->end(), row) - ends_->begin();
    row -= (*ends_)[at] - (*blocks_)[at].rows();
    return (*blocks_)[at];
  }

  template <class T>
  void read_as(Index row, double* values_out) const {
    const T* values = static_cast<const T*>(data_) + row * row_stride_;
    const Index cols = cols_, stride = col_stride_;
    if (stride == 1) {
      Eigen::Map<Vector>(values_out, cols) =
          Eigen::Map<const Eigen::VectorX<T>>(values, cols).template cast<double>();
    } else {
      for (Index j = 0; j < cols; ++j) values_out[j] = values[j * stride];
    }
  }

  const void* data_;
  bool single_;
  Index rows_, cols_, row_stride_, col_stride_;
  std::optional<SparsePoints> sparse_;
  std::shared_ptr<const std::vector<DensePoints>> blocks_;
  std::shared_ptr<const Indices> ends_;
};

}  // namespace kernpress
