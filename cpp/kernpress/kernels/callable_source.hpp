// Dense rows under a kernel that the caller computes, a block at a time.
#pragma once

#include "kernpress/kernels/dense_points.hpp"
#include "kernpress/kernels/filled_tiles.hpp"

namespace kernpress {

// The values between the rows of two blocks. Several threads may call it at once.
using BlockKernel =
    std::function<RowMatrix<double>(const RowMatrix<double>&, const RowMatrix<double>&)>;

class CallableSource final : public FilledSource {
 public:
  CallableSource(const DensePoints& points, BlockKernel kernel)
      : points_(points), kernel_(std::move(kernel)) {}

  Index rows() const override { return points_.rows(); }
  // Unknown, but far above a fused kernel's.
  double entry_cost() const override { return 2000; }

  void diagonal(const Index* rows, Index count, double* values_out) const override {
    constexpr Index kBlock = 64;
    for (Index at = 0; at < count; at += kBlock) {
      const RowMatrix<double> block = points_.copy_of(rows + at, std::min(kBlock, count - at));
      Eigen::Map<Vector>(values_out + at, block.rows()) = checked(block, block).diagonal();
    }
  }
  void fingerprints(const Index* rows, Index count, std::uint64_t* hashes_out) const override {
    points_.fingerprints(rows, count, hashes_out);
  }
  Landmarks gather(const Indices& rows) const override {
    return {points_.copy_of(rows.data(), static_cast<Index>(rows.size())), rows};
  }
  std::shared_ptr<TileSource> over(const Landmarks& landmarks) const override {
    return std::make_shared<CallableSource>(landmarks.points, kernel_);
  }

 private:
  RowMatrix<double> checked(const RowMatrix<double>& x, const RowMatrix<double>& z) const {
    RowMatrix<double> values = kernel_(x, z);
    if (values.rows() == x.rows() && values.cols() == z.rows() && values.allFinite()) return values;
    throw std::invalid_argument("kernel must map blocks of " + std::to_string(x.rows()) + " and " +
                                std::to_string(z.rows()) +
                                " rows to a finite matrix of that shape");
  }

  // A call into Python costs about as much as a few dozen rows.
  Index min_rows() const override { return 64 * kBlockRows; }

  FillValues create_fill_function(const Landmarks& landmarks) const override {
    return [this, z = landmarks.points](const Index* rows, RowMatrix<double>& values_out) {
      values_out = checked(points_.copy_of(rows, values_out.rows()), z);
    };
  }

  DensePoints points_;
  BlockKernel kernel_;
};

}  // namespace kernpress
