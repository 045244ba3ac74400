// A *game* computes the Shapley values of a product of d factors, for one landmark in each SIMD
// lane. Each of the three has this interface, for every component of a mixture:
//
//   add_background_row(component, index, factors)    for index = 0, 1, ... up to kMaxBackgroundRows
//   finish_background(component)
//   add_values(component, group, weight)             adds weight·φ, summed over the background
//
// Background rows come in whole groups for one component, but for the last before the finish.
#pragma once

#include "kernpress/explain/shapley.hpp"
#include "kernpress/linalg/lanes.hpp"

namespace kernpress {

// A row, and the background rows with which it has a coalition inside the landmarks' box.
struct ReachingRow {
  Index index;
  Indices background_indices;
};

constexpr int kGroupRows = 4;

// Up to kGroupRows rows. Both arrays have kGroupRows rows, and are finite beyond `count`.
template <class Tile>
struct RowGroup {
  const ReachingRow* rows;
  Index count;
  const Tile* factors;  // (kGroupRows×d)
  Tile* values;         // (kGroupRows×d)
};

}  // namespace kernpress
