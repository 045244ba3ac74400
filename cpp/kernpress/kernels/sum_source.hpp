// Dense rows under a sum of terms. Rows are mapped a block at a time, so X is never copied.
#pragma once

#include "kernpress/kernels/dense_points.hpp"
#include "kernpress/kernels/sum_kernel.hpp"
#include "kernpress/kernels/tiles.hpp"

namespace kernpress {

class SumSource final : public TileSource {
 public:
  SumSource(const DensePoints& points, std::shared_ptr<const SumKernel> kernel);

  const DensePoints& points() const { return points_; }
  const SumKernel& kernel() const { return *kernel_; }

  Index rows() const override { return points_.rows(); }
  double entry_cost() const override;
  std::unique_ptr<Tiles<float>> tiles(const Landmarks& landmarks, float) const override;
  std::unique_ptr<Tiles<double>> tiles(const Landmarks& landmarks, double) const override;
  std::unique_ptr<RowGradients> gradients(const Landmarks& landmarks) const override;
  void diagonal(const Index* rows, Index count, double* values_out) const override;
  void fingerprints(const Index* rows, Index count, std::uint64_t* hashes_out) const override {
    points_.fingerprints(rows, count, hashes_out);
  }
  Landmarks gather(const Indices& rows) const override {
    return {points_.copy_of(rows.data(), static_cast<Index>(rows.size())), rows};
  }
  std::shared_ptr<TileSource> over(const Landmarks& landmarks) const override {
    return std::make_shared<SumSource>(landmarks.points, kernel_);
  }

 private:
  const Landmarks& checked(const Landmarks& landmarks) const;

  DensePoints points_;
  std::shared_ptr<const SumKernel> kernel_;
};

}  // namespace kernpress
