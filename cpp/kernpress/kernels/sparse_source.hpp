// Wide sparse rows under a named kernel, with sparse landmarks. A row meets only the landmarks that
// share a column with it, through an inverted index, so the cost does not grow with d.
#pragma once

#include "kernpress/kernels/filled_tiles.hpp"
#include "kernpress/kernels/kernel.hpp"

namespace kernpress {

class SparseSource final : public FilledSource {
 public:
  SparseSource(SparsePoints points, const Kernel& kernel);

  Index rows() const override { return points_.rows; }
  // Scattered scalar sums, over the dozen or so common columns that two rows share.
  double entry_cost() const override { return 300; }
  void diagonal(const Index* rows, Index count, double* values_out) const override;
  void fingerprints(const Index* rows, Index count, std::uint64_t* hashes_out) const override;
  Landmarks gather(const Indices& rows) const override;
  std::shared_ptr<TileSource> over(const Landmarks& landmarks) const override;

 private:
  FillValues create_fill_function(const Landmarks& landmarks) const override;
  const SparsePoints& points_of(const Landmarks& landmarks) const;

  SparsePoints points_;
  Kernel kernel_;
};

}  // namespace kernpress
