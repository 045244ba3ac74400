// Tiles of those terms of a sum kernel that are each one formula of one Metric.
#pragma once

#include "kernpress/kernels/packed_term.hpp"
#include "kernpress/kernels/tiles.hpp"

namespace kernpress::fused {

template <class T>
class FusedTerms {
 public:
  // Packs the terms of `kernel` for which is_fusable holds. `landmarks` is s×d.
  FusedTerms(const SumKernel& kernel, const DensePoints& landmarks);

  // As Tiles::evaluate. If `adds`, the values are the strip's plus these terms'.
  void evaluate(const FeatureRows& rows, const TileOutputs<T>& out, bool adds) const;

 private:
  Index panel_count_;
  std::vector<PackedTerm<T>> terms_;
  std::vector<T> amplitudes_;
};

}  // namespace kernpress::fused
