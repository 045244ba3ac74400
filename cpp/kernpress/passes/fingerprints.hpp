// The pass that hashes rows.
#pragma once

#include "kernpress/kernels/tiles.hpp"
#include "kernpress/linalg/parallel.hpp"

namespace kernpress {

inline std::vector<std::uint64_t> fingerprints(const TileSource& source, const Indices& rows) {
  constexpr double kValuesPerTask = 1 << 16;
  std::vector<std::uint64_t> hashes(rows.size());
  const Index task = std::max(16.0, kValuesPerTask / source.entry_cost());
  for_blocks(static_cast<Index>(rows.size()), task, [&](Index start, Index count) {
    source.fingerprints(&rows[start], count, &hashes[start]);
  });
  return hashes;
}

}  // namespace kernpress
