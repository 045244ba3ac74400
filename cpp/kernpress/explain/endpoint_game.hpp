// Shapley values from the coalitions that have or lack at most two of d columns. They are exact for
// interactions of up to four columns, and a row costs O(d²) whatever the size of the background.
//
// φⱼ = ∫₀¹ g(t) dt, where g(t) is the expected gain from adding j to a coalition that has each
// other column with probability t. The cubic Hermite rule is (g(0) + g(1))/2 + (g′(0) − g′(1))/12,
// or φⱼ = h(v) − h(v̄), with v̄(S) the value of the complement of S and
//
//   12·h(v) = (8 − d)·v(j) + Σ_{l≠j} v(j, l) − Σ_l v(l) + (d − 7)·v(∅).
//
// With U and B the products of all factors of the row and of a background row,
//
//   v(S) = Π_{j∈S} uⱼ · Σ_b B·Π_{j∈S} 1/bⱼ    and    v̄(S) = U·Π_{j∈S} 1/uⱼ · Σ_b Π_{j∈S} bⱼ.
//
// The sums over b are the same for all rows, so they are tabulated.
#pragma once

#include "kernpress/explain/game.hpp"

namespace kernpress {

template <class T>
class EndpointGame {
 public:
  using Scalar = T;
  using Tile = Lanes<T>;
  // Longer sums would lose precision in float32.
  static constexpr Index kMaxBackgroundRows = 1024;

  EndpointGame(Index d, Index component_count, Index /*background_count*/, const ShapleyMethod&)
      : d_(d),
        width_(round_up(d, kBlockColumns)),
        table_size_(1 + (1 + width_) * width_),
        tables_(2 * component_count * table_size_),
        factors_(kGroupRows * width_, Tile(0)),
        inverses_(kGroupRows * width_, Tile(0)) {}

  void add_background_row(Index component, Index index, const Tile* factors) {
    if (index == 0) std::fill_n(get_table(component, 0), 2 * table_size_, Tile(0));
    products_[pending_count_] = invert_factors(factors, pending_count_);
    if (++pending_count_ == kGroupRows) add_pending_rows(component);
  }

  void finish_background(Index component) {
    if (pending_count_ > 0) add_pending_rows(component);
    // Copy each table's lower triangle to the upper one.
    for (int side = 0; side < 2; ++side) {
      Tile* const pairs = get_table(component, side) + 1 + width_;
      for (Index j = 0; j < d_; ++j) {
        for (Index l = 0; l < j; ++l) pairs[l * width_ + j] = pairs[j * width_ + l];
      }
    }
  }

  void add_values(Index component, const RowGroup<Tile>& group, double weight) {
    Tile near_weights[kGroupRows], far_weights[kGroupRows];
    for (int i = 0; i < kGroupRows; ++i) {
      near_weights[i] = weight / 12;
      far_weights[i] = -weight / 12 * invert_factors(group.factors + i * d_, i);
    }
    add_side(get_table(component, 0), factors_.data(), near_weights, group.values);
    add_side(get_table(component, 1), inverses_.data(), far_weights, group.values);
  }

 private:
  // With kGroupRows rows, the sums of this many columns take half of the registers.
  static constexpr int kBlockColumns = kPanelVectors;
  // Factors are raised to this, which is below epsilon. A product that then underflows is still
  // negligible after division by two factors.
  static constexpr T kMinFactor = std::is_same_v<T, float> ? 0x1p-30 : 0x1p-60;

  // The sum for ∅, then those for one column (width), then those for two (width×width).
  Tile* get_table(Index component, int side) {
    return &tables_[(2 * component + side) * table_size_];
  }

  // Writes row i of `factors_` and `inverses_`, and returns the product of the factors.
  Tile invert_factors(const Tile* factors, int i) {
    Tile* const raised = &factors_[i * width_];
    Tile* const inverses = &inverses_[i * width_];
    Tile product = 1;
    // A division takes as long as twenty multiplications, so two factors share one.
    for (Index j = 0, d = d_; j < d; j += 2) {
      const Tile a = max(factors[j], Tile(kMinFactor));
      const Tile b = j + 1 < d ? max(factors[j + 1], Tile(kMinFactor)) : Tile(1);
      const Tile pair = a * b, inverse = 1 / pair;
      raised[j] = a;
      raised[j + 1] = b;
      inverses[j] = inverse * b;
      inverses[j + 1] = inverse * a;
      product = product * pair;
    }
    return product;
  }

  // A group of background rows shares one pass over the tables.
  void add_pending_rows(Index component) {
    Tile ones[kGroupRows];
    for (int i = 0; i < kGroupRows; ++i) {
      ones[i] = i < pending_count_ ? 1 : 0;
      if (i >= pending_count_) products_[i] = 0;
    }
    add_moments(inverses_.data(), products_, get_table(component, 0));
    add_moments(factors_.data(), ones, get_table(component, 1));
    pending_count_ = 0;
  }

  // Adds Σᵢ weights[i]·Π_{j∈S} x(i, j) to the entry of each S, in the lower triangle for pairs.
  void add_moments(const Tile* __restrict x, const Tile* weights, Tile* __restrict table) const {
    const Index d = d_, width = width_;
    for (int i = 0; i < kGroupRows; ++i) table[0] = table[0] + weights[i];
    for (Index j = 0; j < d; ++j) {
      Tile singles[kGroupRows];
      KERNPRESS_UNROLL
      for (int i = 0; i < kGroupRows; ++i) {
        singles[i] = weights[i] * x[i * width + j];
        table[1 + j] = table[1 + j] + singles[i];
      }
      Tile* const pairs = table + 1 + (1 + j) * width;
      for (Index l = 0; l < j; ++l) {
        KERNPRESS_UNROLL
        for (int i = 0; i < kGroupRows; ++i) pairs[l] = pairs[l] + singles[i] * x[i * width + l];
      }
    }
  }

  // Adds weights[i]·12·h(v) to row i of `values`, for v(S) = Π_{j∈S} x(i, j) · table(S).
  void add_side(const Tile* __restrict table, const Tile* __restrict x, const Tile* weights,
                Tile* __restrict values) const {
    const Index d = d_, width = width_;
    const Tile *const singles = table + 1, *const pairs = singles + width;
    Tile shared[kGroupRows];
    KERNPRESS_UNROLL
    for (int i = 0; i < kGroupRows; ++i) shared[i] = (d - 7) * table[0];
    for (Index l = 0; l < d; ++l) {
      KERNPRESS_UNROLL
      for (int i = 0; i < kGroupRows; ++i) shared[i] = shared[i] - singles[l] * x[i * width + l];
    }
    for (Index first = 0; first < d; first += kBlockColumns) {
      Tile sums[kBlockColumns][kGroupRows];
      KERNPRESS_UNROLL
      for (int j = 0; j < kBlockColumns; ++j) {
        KERNPRESS_UNROLL
        for (int i = 0; i < kGroupRows; ++i) sums[j][i] = (8 - d) * singles[first + j];
      }
      for (Index l = 0; l < d; ++l) {
        KERNPRESS_UNROLL
        for (int j = 0; j < kBlockColumns; ++j) {
          const Tile entry = pairs[(first + j) * width + l];
          KERNPRESS_UNROLL
          for (int i = 0; i < kGroupRows; ++i) sums[j][i] = sums[j][i] + entry * x[i * width + l];
        }
      }
      KERNPRESS_UNROLL
      for (int j = 0; j < kBlockColumns; ++j) {
        if (first + j >= d) continue;
        KERNPRESS_UNROLL
        for (int i = 0; i < kGroupRows; ++i) {
          Tile& value = values[i * d + first + j];
          value = value + weights[i] * (sums[j][i] * x[i * width + first + j] + shared[i]);
        }
      }
    }
  }

  Index d_, width_, table_size_;
  std::vector<Tile> tables_;              // (components, 2, table_size)
  std::vector<Tile> factors_, inverses_;  // (kGroupRows×width)
  Tile products_[kGroupRows];
  int pending_count_ = 0;  // background rows that are in those arrays, but not yet in the tables
};

}  // namespace kernpress
