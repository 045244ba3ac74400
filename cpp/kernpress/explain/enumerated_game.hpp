// The exact Shapley values of a product over a few columns, at a cost for each row that does not
// depend on the size of the background.
//
// A coalition's value is U(S)·B(S), with U(S) = Π_{j∈S} uⱼ and B(S) = Σ over b of Π_{j∉S} bⱼ.
// B is the same for all rows, so it is tabulated. With p(m) = m!(d − 1 − m)!/d! and p(d) = 0,
//
//   φⱼ = Σ_{S∋j} (p(|S| − 1) + p(|S|))·U(S)·B(S) − Σ_S p(|S|)·U(S)·B(S).
//
// The second sum is the same for all j, so it follows from Σφⱼ = value(all) − value(none).
// Bit j of a coalition's index is column j.
#pragma once

#include <bitset>

#include "kernpress/explain/game.hpp"

namespace kernpress {

template <class T>
class EnumeratedGame {
 public:
  using Scalar = T;
  using Tile = Lanes<T>;
  // Longer sums would lose precision in float32.
  static constexpr Index kMaxBackgroundRows = 1024;

  // The table has at least kInnerColumns columns. Padding columns have factors of 1.
  EnumeratedGame(Index d, Index component_count, Index /*background_count*/, const ShapleyMethod&)
      : d_(d),
        outer_columns_(std::max<Index>(d - kInnerColumns, 0)),
        outer_size_(Index{1} << outer_columns_),
        size_(outer_size_ * kInnerSize),
        coalition_weights_(size_),
        tables_(component_count * size_),
        outer_(outer_size_),
        sums_(outer_columns_ + kInnerColumns) {
    const Index width = outer_columns_ + kInnerColumns;
    std::vector<double> p(width + 1, 0);
    p[0] = 1.0 / width;
    for (Index m = 1; m < width; ++m) p[m] = p[m - 1] * m / (width - m);
    // The empty coalition has no member to contribute to, so its entry holds value(none).
    coalition_weights_[0] = 1;
    for (Index coalition = 1; coalition < size_; ++coalition) {
      const Index m = std::bitset<kMaxEnumeratedColumns>(coalition).count();
      coalition_weights_[coalition] = static_cast<T>(p[m - 1] + p[m]);
    }
  }

  void add_background_row(Index component, Index index, const Tile* factors) {
    Tile inner[kInnerSize];
    compute_products(factors, inner);
    Tile* const table = &tables_[component * size_];
    if (index == 0) std::fill_n(table, size_, Tile(0));
    // The complement of a coalition has the reversed index.
    for (Index high = 0; high < outer_size_; ++high) {
      const Tile outer = outer_[outer_size_ - 1 - high];
      KERNPRESS_UNROLL
      for (int low = 0; low < kInnerSize; ++low) {
        const Index coalition = high * kInnerSize + low;
        table[coalition] =
            table[coalition] + coalition_weights_[coalition] * outer * inner[kInnerSize - 1 - low];
      }
    }
  }

  void finish_background(Index) {}

  void add_values(Index component, const RowGroup<Tile>& group, double weight) {
    for (Index i = 0; i < group.count; ++i)
      add_row(component, group.factors + i * d_, weight, group.values + i * d_);
  }

 private:
  // The products and the sums of the first columns' coalitions stay in registers.
  static constexpr int kInnerColumns = 3, kInnerSize = 1 << kInnerColumns;

  void add_row(Index component, const Tile* u, Tile weight, Tile* values) {
    Tile inner[kInnerSize], inner_sums[kInnerSize];
    compute_products(u, inner);
    const Tile* const table = &tables_[component * size_];
    Tile* const outer = outer_.data();
    const Index width = outer_columns_ + kInnerColumns;
    const Tile full_value =
        width * table[size_ - 1] * outer[outer_size_ - 1] * inner[kInnerSize - 1];

    // Sum the weighted values over the inner columns and over the outer ones, in one pass.
    KERNPRESS_UNROLL
    for (int low = 0; low < kInnerSize; ++low) inner_sums[low] = 0;
    for (Index high = 0, count = outer_size_; high < count; ++high) {
      const Tile* const entries = table + high * kInnerSize;
      const Tile product = outer[high];
      Tile sum = entries[0];
      KERNPRESS_UNROLL
      for (int low = 1; low < kInnerSize; ++low) {
        const Tile entry = entries[low];
        sum = sum + entry * inner[low];
        inner_sums[low] = inner_sums[low] + entry * product;
      }
      outer[high] = sum * product;
    }
    Tile inner_values[kInnerSize];
    KERNPRESS_UNROLL
    for (int low = 0; low < kInnerSize; ++low) inner_values[low] = inner_sums[low] * inner[low];
    sum_by_member(inner_values, kInnerColumns, sums_.data());
    sum_by_member(outer, outer_columns_, sums_.data() + kInnerColumns);

    Tile excess = table[0] - full_value;
    for (const Tile& sum : sums_) excess = excess + sum;
    excess = excess * (1.0 / width);
    for (Index j = 0; j < d_; ++j) values[j] = values[j] + weight * (sums_[j] - excess);
  }

  // Writes the product of `factors` over each coalition of the inner columns to `inner_out`, and
  // over each coalition of the others to `outer_`.
  void compute_products(const Tile* factors, Tile (&inner_out)[kInnerSize]) {
    inner_out[0] = 1;
    KERNPRESS_UNROLL
    for (int j = 0; j < kInnerColumns; ++j) {
      const Tile factor = j < d_ ? factors[j] : Tile(1);
      KERNPRESS_UNROLL
      for (int i = 0; i < 1 << j; ++i) inner_out[(1 << j) + i] = inner_out[i] * factor;
    }
    Tile* const outer = outer_.data();
    outer[0] = 1;
    for (Index j = 0, half = 1; j < outer_columns_; ++j, half *= 2) {
      const Tile factor = factors[kInnerColumns + j];
      for (Index i = 0; i < half; ++i) outer[half + i] = outer[i] * factor;
    }
  }

  // sums_out[j] = the sum of `values` (2^count, overwritten) over the coalitions that contain j.
  static void sum_by_member(Tile* values, Index count, Tile* sums_out) {
    for (Index j = count - 1; j > 0; --j) {
      const Index half = Index{1} << j;
      Tile even = 0, odd = 0;
      for (Index i = 0; i < half; i += 2) {
        even = even + values[half + i];
        odd = odd + values[half + i + 1];
        values[i] = values[i] + values[half + i];
        values[i + 1] = values[i + 1] + values[half + i + 1];
      }
      sums_out[j] = even + odd;
    }
    if (count > 0) sums_out[0] = values[1];
  }

  Index d_, outer_columns_, outer_size_, size_;
  std::vector<T> coalition_weights_;
  std::vector<Tile> tables_;  // (components, 2ᵈ): B times the coalition's weight
  std::vector<Tile> outer_, sums_;
};

}  // namespace kernpress
