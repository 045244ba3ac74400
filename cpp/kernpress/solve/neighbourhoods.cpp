#include "kernpress/solve/neighbourhoods.hpp"

#include "kernpress/linalg/parallel.hpp"
#include "kernpress/linalg/random.hpp"
#include "kernpress/passes/local_rows.hpp"
#include "kernpress/passes/nearest.hpp"

namespace kernpress {
namespace {

// A cell of more than twice the size is split again, at most so often. Rows that the kernel cannot
// tell apart would never part.
constexpr int kMaxSplits = 3;

// Voronoi cells around the first of `rows`, which are in a random order.
template <class T>
void split_into_cells(const Table& table, const Vector& diagonal, const Indices& rows,
                      Index cell_size, int splits_left, Neighbourhoods& found) {
  const Index n = rows.size(), count = ceil_div(n, cell_size);
  if (n <= 2 * cell_size || splits_left == 0) {
    const Index size = n <= 2 * cell_size ? n : ceil_div(n, count), first = found.order.size();
    for (Index at = 0; at < n; at += size)
      found.cells.push_back({first + at, std::min(size, n - at), {}});
    found.order.insert(found.order.end(), rows.begin(), rows.end());
    return;
  }
  const Indices centres(rows.begin(), rows.begin() + count);
  const Landmarks landmarks = table.subset(centres).gather();
  const auto tiles = table.source->tiles(landmarks, T{});
  const Eigen::ArrayX<T> own = diagonal(centres).template cast<T>();
  Indices nearest(n);
  for_blocks(n, Strip<T>::task_rows(*tiles, count), [&](Index start, Index size) {
    for_distances(table, Indices(&rows[start], &rows[start] + size), diagonal, *tiles, own,
                  [&](Index i, const auto& distances) { distances.minCoeff(&nearest[start + i]); });
  });
  std::vector<Indices> cells(count);
  for (Index i = 0; i < n; ++i) cells[nearest[i]].push_back(rows[i]);
  // Small cells join the next, since each costs as much as its neighbours do.
  Indices joined;
  for (const Indices& cell : cells) {
    joined.insert(joined.end(), cell.begin(), cell.end());
    if (4 * static_cast<Index>(joined.size()) < cell_size && &cell != &cells.back()) continue;
    if (!joined.empty())
      split_into_cells<T>(table, diagonal, joined, cell_size, splits_left - 1, found);
    joined.clear();
  }
}

}  // namespace

template <class T>
Neighbourhoods find_neighbourhoods(const Table& table, Index cell_size, Index neighbours,
                                   Index probe_count, std::uint64_t seed) {
  const Index n = table.size();
  const Vector diagonal = LocalRows(table).diagonal();
  Indices shuffled = all_rows(n);
  for (Index i = 1; i < n; ++i) std::swap(shuffled[i], shuffled[random_bits(seed, i) % (i + 1)]);
  Neighbourhoods found;
  split_into_cells<T>(table, diagonal, shuffled, cell_size, kMaxSplits, found);

  const Index cells = found.cells.size();
  const auto rows_at = [&](Index first, Index count) {
    return Indices(&found.order[first], &found.order[first] + count);
  };
  std::vector<Nearest<T>> nearest(cells, Nearest<T>(neighbours));
  for (Index first = 0; first < n; first += kSearched) {
    const Indices searched = rows_at(first, std::min(kSearched, n - first));
    const Landmarks landmarks = table.subset(searched).gather();
    const auto tiles = table.source->tiles(landmarks, T{});
    const Eigen::ArrayX<T> own = diagonal(searched).template cast<T>();
    for_blocks(cells, 1, [&](Index c, Index) {
      const Neighbourhoods::Cell& cell = found.cells[c];
      if (cell.first <= first) return;
      Eigen::ArrayX<T> min_distances;
      for_distances(table, rows_at(cell.first, std::min(probe_count, cell.size)), diagonal, *tiles,
                    own, [&](Index i, const auto& distances) {
                      if (i == 0) min_distances = distances;
                      min_distances = min_distances.min(distances);
                    });
      nearest[c].offer(min_distances, std::min(min_distances.size(), cell.first - first), first);
    });
  }
  for (Index c = 0; c < cells; ++c) {
    Neighbourhoods::Cell& cell = found.cells[c];
    cell.indices = nearest[c].get_indices();
    for (Index i = 0; i < cell.size; ++i) cell.indices.push_back(cell.first + i);
  }
  return found;
}

template Neighbourhoods find_neighbourhoods<float>(const Table&, Index, Index, Index,
                                                   std::uint64_t);
template Neighbourhoods find_neighbourhoods<double>(const Table&, Index, Index, Index,
                                                    std::uint64_t);

}  // namespace kernpress
