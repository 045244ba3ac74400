// Which rows a sketch adds together.
//
// Rows are dealt to the buckets in rounds, each round starting at a random bucket. Two rows
// therefore collide with probability at most 1/buckets whatever their order, and a bucket's rows
// can be listed without a sort. Landmarks have the highest leverage, and a collision between two
// such rows costs conjugate gradients an iteration, so they get a round of their own.
#pragma once

#include <cmath>
#include <unordered_set>

#include "kernpress/linalg/random.hpp"
#include "kernpress/passes/fingerprints.hpp"
#include "kernpress/passes/table.hpp"

namespace kernpress {

// The rows of consecutive buckets: bucket b has those from begin(b) up to ends[b].
struct BucketRows {
  Indices rows;                 // in the source
  std::vector<double> factors;  // ±√weight
  Indices ends;

  Index begin(Index bucket) const { return bucket ? ends[bucket - 1] : 0; }
};

class Buckets {
 public:
  Buckets(const Table& table, const Landmarks& landmarks, Index count, std::uint64_t seed)
      : table_(table), count_(std::min(count, table.size())), seed_(seed) {
    for (Index round = 0; round * count_ < table.size(); ++round) {
      offsets_.push_back(random_bits(~seed, round) % count_);
    }
    if (count_ == table.size()) return;
    own_round_ = landmarks.rows.empty() ? equal_rows(landmarks) : named_rows(landmarks);
    set_apart_.resize(table.size());
    for (Index i : own_round_) set_apart_[i] = true;
  }

  Index count() const { return count_; }

  BucketRows list(Index first, Index size) const {
    const Index n = table_.size(), rounds = offsets_.size();
    BucketRows listed;
    listed.rows.reserve(size * (rounds + 1));
    listed.factors.reserve(size * (rounds + 1));
    listed.ends.reserve(size);
    const auto add = [&](Index i) {
      const Index row = table_.source_row(i);
      const double root = table_.weights ? std::sqrt(table_.weights[row]) : 1;
      if (root == 0) return;
      listed.rows.push_back(row);
      listed.factors.push_back(root * (2.0 * (random_bits(seed_, i) & 1) - 1));
    };
    for (Index bucket = first; bucket < first + size; ++bucket) {
      for (Index round = 0; round < rounds; ++round) {
        const Index index = bucket + offsets_[round];
        const Index i = round * count_ + (index < count_ ? index : index - count_);
        if (i < n && (set_apart_.empty() || !set_apart_[i])) add(i);
      }
      for (std::size_t j = bucket; j < own_round_.size(); j += count_) add(own_round_[j]);
      listed.ends.push_back(static_cast<Index>(listed.rows.size()));
    }
    return listed;
  }

 private:
  Indices named_rows(const Landmarks& landmarks) const {
    std::vector<bool> is_landmark(table_.source->rows());
    for (Index row : landmarks.rows) {
      if (row >= 0 && row < table_.source->rows()) is_landmark[row] = true;
    }
    Indices found;
    for (Index i = 0; i < table_.size(); ++i) {
      if (is_landmark[table_.source_row(i)]) found.push_back(i);
    }
    return found;
  }

  // Landmarks that came as points are mostly rows all the same. Takes the first occurrence of each.
  Indices equal_rows(const Landmarks& landmarks) const {
    // Among this many rows to each landmark, a pass to find them costs more than their collisions.
    constexpr Index kMaxRowsEach = 128;
    if (table_.size() > kMaxRowsEach * landmarks.size()) return {};
    const auto own = fingerprints(*table_.source->over(landmarks), all_rows(landmarks.size()));
    const auto hashes = fingerprints(*table_.source, table_.source_rows(0, table_.size()));
    std::unordered_set<std::uint64_t> unmatched(own.begin(), own.end());
    Indices found;
    for (Index i = 0; i < table_.size(); ++i) {
      if (unmatched.erase(hashes[i])) found.push_back(i);
    }
    return found;
  }

  const Table& table_;
  Index count_;
  std::uint64_t seed_;
  std::vector<bool> set_apart_;
  Indices offsets_, own_round_;
};

}  // namespace kernpress
