// Keeps kernel values from one pass to the next, where reading them beats computing them.
#pragma once

#include <algorithm>
#include <map>
#include <variant>

#include "kernpress/kernels/tiles.hpp"
#include "kernpress/linalg/buffer.hpp"
#include "kernpress/passes/compact_row.hpp"

namespace kernpress {

// Remembers the first rows that it was told of, as many as fit. A row gives the same bits whether
// it is remembered or not. No two threads may ask for one row at once.
template <class T>
class StoredTiles final : public Tiles<T> {
  using V = Lanes<T>;

 public:
  // The memory of a row, in units of T.
  static Index compute_stride(Index s, bool is_compact) {
    const Index width = round_up(s, V::panel);
    return is_compact ? CompactRow::compute_stride(width) : width;
  }

  // `rows` are those that will be asked for, of a source with `source_rows`. If `is_compact`, T is
  // float and all values are rounded as in a CompactRow, with a dither that depends on `seed`.
  StoredTiles(std::unique_ptr<Tiles<T>> tiles, Index s, const Indices& rows, Index source_rows,
              bool is_compact, std::uint64_t seed)
      : tiles_(std::move(tiles)),
        width_(round_up(s, V::panel)),
        stride_(compute_stride(s, is_compact)),
        is_compact_(is_compact),
        seed_(seed),
        values_(allocate<T>(rows.size() * stride_)),
        slots_(source_rows, kNone),
        filled_(rows.size()) {
    for (std::size_t slot = 0; slot < rows.size(); ++slot) slots_[rows[slot]] = slot;
  }

  Index min_rows() const override { return tiles_->min_rows(); }

  // Needs a strip.
  void evaluate(const Index* rows, Index count, const TileOutputs<T>& out) const override {
    Indices missing;
    std::copy_if(rows, rows + count, std::back_inserter(missing),
                 [&](Index row) { return !is_filled(row); });
    Index fresh = missing.size();
    if (fresh) tiles_->evaluate(missing.data(), fresh, {out.strip, out.stride});
    std::fill_n(out.strip + count * out.stride, (round_up(count, kBlockRows) - count) * out.stride,
                T{0});
    std::vector<T> scratch_row(is_compact_ * stride_);
    // Backwards, since fresh rows only ever move down the strip.
    for (Index i = count - 1; i >= 0; --i) {
      T* const row = out.strip + i * out.stride;
      const bool filled = is_filled(rows[i]);
      const T* from = filled ? stored(rows[i]) : out.strip + --fresh * out.stride;
      const bool has_slot = slots_[rows[i]] != kNone;
      if (is_compact_) {
        if constexpr (V::single) {
          T* const compact_row = has_slot ? stored(rows[i]) : scratch_row.data();
          const std::uint64_t row_seed = random_bits(seed_, rows[i]);
          if (!filled) CompactRow::encode(from, width_, row_seed, compact_row);
          CompactRow::decode(compact_row, width_, row_seed, row);
        }
        from = row;
      } else if (!filled && has_slot) {
        std::copy_n(from, width_, stored(rows[i]));
      }
      if (has_slot) filled_[slots_[rows[i]]] = true;
      if (out.coefficients) {
        out.products[i] = copy_and_multiply(from, out.coefficients, row);
      } else if (from != row) {
        std::copy_n(from, width_, row);
      }
    }
  }

 private:
  static constexpr std::int32_t kNone = -1;

  bool is_filled(Index row) const { return slots_[row] != kNone && filled_[slots_[row]]; }
  T* stored(Index row) const { return &values_[slots_[row] * stride_]; }

  double copy_and_multiply(const T* from, const T* coefficients, T* to) const {
    V sums[kPanelVectors] = {};
    for (Index col = 0, width = width_; col < width; col += V::panel) {
      KERNPRESS_UNROLL
      for (int v = 0; v < kPanelVectors; ++v) {
        const Index at = col + v * V::width;
        const V value = V::load(from + at);
        value.store(to + at);
        sums[v] = sums[v] + value * V::load(coefficients + at);
      }
    }
    return total(sums, kPanelVectors);
  }

  std::unique_ptr<Tiles<T>> tiles_;
  Index width_, stride_;
  bool is_compact_;
  std::uint64_t seed_;
  Buffer<T> values_;
  std::vector<std::int32_t> slots_;
  mutable std::vector<char> filled_;
};

// Tiles in the precision last asked for, which share `bytes` in the order that they came.
class Store {
 public:
  Store(Index bytes, bool is_compact) : bytes_(bytes), is_compact_(is_compact) {}

  // Those of `landmarks`, which must always be the same for one `key`. `rows(count)` gives the
  // first rows that will be asked for, and at most that many.
  template <class T, class FirstRows>
  std::shared_ptr<Tiles<T>> tiles(Index key, const TileSource& source, const Landmarks& landmarks,
                                  const FirstRows& rows) {
    if (!std::holds_alternative<Held<T>>(held_)) held_ = Held<T>();
    auto& [used, by_key] = std::get<Held<T>>(held_);
    if (const auto found = by_key.find(key); found != by_key.end()) return found->second.tiles;

    const bool is_compact = is_compact_ && Lanes<T>::single;
    const Index s = landmarks.size(),
                row_bytes = sizeof(T) * StoredTiles<T>::compute_stride(s, is_compact);
    const Indices kept = rows((bytes_ - used) / row_bytes);
    // Even with no room, so that products are summed in the same order.
    const auto over = [&](const Landmarks& points) {
      return std::make_shared<StoredTiles<T>>(source.tiles(points, T{}), s, kept, source.rows(),
                                              is_compact, key);
    };
    if (kept.empty()) return over(landmarks);
    used += kept.size() * row_bytes;
    auto& entry = by_key[key] = {landmarks, nullptr};
    return entry.tiles = over(entry.landmarks);
  }

 private:
  template <class T>
  struct Held {
    struct Entry {
      Landmarks landmarks;  // tiles may borrow theirs
      std::shared_ptr<Tiles<T>> tiles;
    };
    Index used;
    std::map<Index, Entry> by_key;
  };

  Index bytes_;
  bool is_compact_;  // in float32 only
  std::variant<Held<float>, Held<double>> held_ = Held<float>();
};

}  // namespace kernpress
