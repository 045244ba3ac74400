#include "kernpress/passes/box_volumes.hpp"

#include "kernpress/linalg/parallel.hpp"
#include "kernpress/linalg/shapes.hpp"

namespace kernpress {

RowMatrix<float> compute_log_box_volumes(const Eigen::MatrixXf& points, const Indices& probes) {
  // A side is at least 1/n, so the product of this many stays in the range of float32.
  constexpr Index kSidesPerLogarithm = 4;
  const Index n = points.rows(), d = points.cols();
  require_indices("probes", probes, n);
  RowMatrix<float> volumes = RowMatrix<float>::Zero(probes.size(), n);
  for_blocks(probes.size(), 1, [&](Index probe, Index) {
    Eigen::Array<float, 1, Eigen::Dynamic> products(n);
    for (Index first = 0; first < d; first += kSidesPerLogarithm) {
      products.setOnes();
      for (Index j = first; j < std::min(d, first + kSidesPerLogarithm); ++j) {
        const float *const column = points.col(j).data(), own = column[probes[probe]];
        int tie_count = 0;
        for (Index i = 0; i < n; ++i) tie_count += column[i] == own;
        const auto distances = (points.col(j).transpose().array() - own).abs();
        products *= (distances + static_cast<float>(tie_count) / n).min(1.0f);
      }
      volumes.row(probe).array() += products.log();
    }
  });
  return volumes;
}

}  // namespace kernpress
