// Dense rows under a named kernel.
#pragma once

#include "kernpress/kernels/dense_points.hpp"
#include "kernpress/kernels/kernel.hpp"
#include "kernpress/kernels/tiles.hpp"

namespace kernpress {

class DenseSource final : public TileSource {
 public:
  DenseSource(const DensePoints& points, Kernel kernel);

  Index rows() const override { return points_.rows(); }
  double entry_cost() const override;
  std::unique_ptr<Tiles<float>> tiles(const Landmarks& landmarks, float) const override;
  std::unique_ptr<Tiles<double>> tiles(const Landmarks& landmarks, double) const override;
  std::unique_ptr<RowGradients> gradients(const Landmarks& landmarks) const override;
  void diagonal(const Index* rows, Index count, double* values_out) const override;
  void fingerprints(const Index* rows, Index count, std::uint64_t* hashes_out) const override {
    points_.fingerprints(rows, count, hashes_out);
  }
  Landmarks gather(const Indices& rows) const override;
  std::shared_ptr<TileSource> over(const Landmarks& landmarks) const override;

 private:
  template <class T>
  std::unique_ptr<Tiles<T>> make_tiles(const Landmarks& landmarks) const;
  void require_columns(const char* name, Index count) const;
  void require_landmarks(const Landmarks& landmarks) const;

  DensePoints points_;
  Kernel kernel_;
};

}  // namespace kernpress
