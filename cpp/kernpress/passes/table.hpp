// What local passes read: a tile source with targets and weights, or some of its rows.
#pragma once

#include "kernpress/passes/store.hpp"

namespace kernpress {

// The arrays are borrowed, and indexed like the source.
struct Table {
  std::shared_ptr<const TileSource> source;
  const double* targets = nullptr;  // (source rows × outputs), row-major
  Index outputs = 0;
  const double* weights = nullptr;                     // null: all one
  std::shared_ptr<const Indices> selection = nullptr;  // null: every row
  std::shared_ptr<Store> store = nullptr;  // if set, the landmarks must always be the same

  Index size() const { return selection ? static_cast<Index>(selection->size()) : source->rows(); }
  Index source_row(Index i) const { return selection ? (*selection)[i] : i; }
  double weight(Index source_row) const { return weights ? weights[source_row] : 1; }
  Eigen::Map<const Vector> target(Index source_row) const {
    return {targets + source_row * outputs, outputs};
  }

  Indices source_rows(Index start, Index count) const {
    Indices rows(count);
    for (Index i = 0; i < count; ++i) rows[i] = source_row(start + i);
    return rows;
  }

  // The rows at these indices.
  Table subset(const Indices& indices) const {
    const auto rows = std::make_shared<Indices>(indices);
    for (Index& row : *rows) row = source_row(row);
    return {source, targets, outputs, weights, rows};
  }
  Landmarks gather() const { return source->gather(source_rows(0, size())); }

  // For passes that take strips, of the rows from `first` on.
  template <class T>
  std::shared_ptr<Tiles<T>> tiles(const Landmarks& landmarks, Index first = 0) const {
    if (!store) return source->tiles(landmarks, T{});
    return store->tiles<T>(first, *source, landmarks, [&](Index count) {
      return source_rows(first, std::min(count, size() - first));
    });
  }
};

}  // namespace kernpress
