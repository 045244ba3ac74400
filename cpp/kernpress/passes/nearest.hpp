// Nearness by the kernel's own squared distance, k(x, x) + k(z, z) − 2k(x, z), which needs no
// coordinates.
#pragma once

#include <algorithm>

#include "kernpress/passes/strip.hpp"
#include "kernpress/passes/table.hpp"

namespace kernpress {

// Candidates to search at a time. Packed, they stay in L2.
constexpr Index kSearched = 1536;

// Calls use(i, distances) for each of `rows`, with its distances to the tiles' landmarks.
template <class T, class Use>
void for_distances(const Table& table, const Indices& rows, const Vector& diagonal,
                   const Tiles<T>& tiles, const Eigen::ArrayX<T>& their_diagonal, const Use& use) {
  const Index s = their_diagonal.size();
  Strip<T> strip(tiles, s);
  Eigen::ArrayX<T> distances(s);
  strip.sweep(*table.subset(rows).selection, [&](Index offset, Index count) {
    for (Index i = 0; i < count; ++i) {
      distances = static_cast<T>(diagonal[rows[offset + i]]) + their_diagonal -
                  2 * strip.values(s).row(i).transpose().array();
      use(offset + i, distances);
    }
  });
}

// The `count` nearest of the candidates offered to it.
template <class T>
class Nearest {
 public:
  explicit Nearest(Index count) : count_(count) {}

  void offer(const Eigen::ArrayX<T>& distances, Index size, Index first_index) {
    for (Index j = 0; j < size; ++j) {
      if (distances[j] < farthest_) kept_.emplace_back(distances[j], first_index + j);
    }
    if (static_cast<Index>(kept_.size()) > 2 * count_) trim();
  }
  Indices get_indices() {
    if (static_cast<Index>(kept_.size()) > count_) trim();
    Indices indices;
    for (const auto& each : kept_) indices.push_back(each.second);
    std::sort(indices.begin(), indices.end());
    return indices;
  }

 private:
  void trim() {
    std::nth_element(kept_.begin(), kept_.begin() + count_, kept_.end());
    farthest_ = kept_[count_].first;
    kept_.resize(count_);
  }

  Index count_;
  T farthest_ = std::numeric_limits<T>::infinity();
  std::vector<std::pair<T, Index>> kept_;
};

}  // namespace kernpress
