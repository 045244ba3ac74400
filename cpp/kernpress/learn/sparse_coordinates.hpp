// The coordinates of a term that are zero in most rows of a batch, as one-hot columns are. A pair's
// part of the measure is what each row contributes against zero, plus a correction where both rows
// are nonzero. For z nonzeros that takes O(z²) time, not O(n²).
#pragma once

#include "kernpress/kernels/metric.hpp"
#include "kernpress/kernels/metric_loops.hpp"

namespace kernpress::fused {

// Its functions take a Panel for each of the first `count` rows, against the rows from `first` on.
template <class T>
class SparseCoordinates {
 public:
  // Takes the sparse coordinates out of `metric`.
  SparseCoordinates(const SumKernel& kernel, const FeatureRows& rows, Metric& metric)
      : measure_(metric.measure), norms_(round_up(rows.count, kWidth)) {
    // Its square root would magnify the rounding error of a correction.
    if (metric.formula == formulas::Matern12::name) return;
    const auto extract = [&](const Metric::Coordinate& coordinate) {
      if (kernel.features[coordinate.feature].kind == Feature::Kind::wave) return false;
      Column column{coordinate.parameter, {}};
      for (Index i = 0; i < rows.count; ++i) {
        const double value = rows.features(i, coordinate.feature) - coordinate.origin;
        if (value == 0) continue;
        column.entries.push_back({i, static_cast<T>(value * coordinate.scale)});
        const bool is_dense = Index(column.entries.size()) * kMinRowsPerNonzero > rows.count;
        if (is_dense || !(std::abs(value * coordinate.scale) <= kMaxValue)) return false;
      }
      for (const Entry& entry : column.entries) norms_[entry.row] += compute_part(entry.value, 0);
      columns_.push_back(std::move(column));
      return true;
    };
    std::vector<Metric::Coordinate> dense;
    for (const Metric::Coordinate& coordinate : metric.coordinates) {
      if (!extract(coordinate)) dense.push_back(coordinate);
    }
    metric.coordinates = std::move(dense);
  }

  void add_measures(Index first, Index count, Panel<T>* measures) const {
    if (columns_.empty()) return;
    const auto panel_norms = Panel<T>::load(&norms_[first]);
    for (Index i = 0; i < count; ++i) measures[i] = measures[i] + (panel_norms + norms_[i]);
    T* const numbers = reinterpret_cast<T*>(measures);
    for (const Column& column : columns_)
      for_corrections(column, first, count, [&](Index at, T change) { numbers[at] += change; });
  }

  // Adds factor·Σ weights·∂measure/∂log γ to each coordinate's entry of `gradient`.
  void add_gradient(Index first, Index count, const Panel<T>* weights, double factor,
                    Vector& gradient) const {
    if (columns_.empty()) return;
    std::vector<T> totals(norms_.size());  // of the pairs that each row is in
    Panel<T> panel_totals = 0;
    for (Index i = 0; i < count; ++i) panel_totals = panel_totals + weights[i];
    panel_totals.store(&totals[first]);
    for (Index i = 0; i < count; ++i) totals[i] += add_products(Lanes<T>(0), weights[i], 1).sum();
    const T* const numbers = reinterpret_cast<const T*>(weights);
    for (const Column& column : columns_) {
      double sum = 0;
      for (const Entry& entry : column.entries)
        sum += compute_part(entry.value, 0) * totals[entry.row];
      for_corrections(column, first, count,
                      [&](Index at, T change) { sum += numbers[at] * change; });
      gradient[column.parameter] += factor * sum;
    }
  }

 private:
  static constexpr Index kWidth = Lanes<T>::panel;
  // With more nonzeros, the vector loops over all pairs are faster.
  static constexpr Index kMinRowsPerNonzero = 10;
  // A correction cancels a row's norm, so larger values would lose digits.
  static constexpr double kMaxValue = 4;

  struct Entry {
    Index row;
    T value;
  };
  struct Column {
    Index parameter;
    std::vector<Entry> entries;  // by row
  };

  T compute_part(T x, T z) const {
    if (measure_ == Measure::inner_product) return x * z;
    return measure_ == Measure::squared_distance ? (x - z) * (x - z) : std::abs(x - z);
  }

  // Calls use(index among the Panels' numbers, correction) for each pair of nonzeros.
  template <class Use>
  void for_corrections(const Column& column, Index first, Index count, const Use& use) const {
    for (const auto [panel_row, z] : column.entries) {
      if (panel_row < first || panel_row >= first + kWidth) continue;
      for (const auto [row, x] : column.entries) {
        if (row >= count) break;
        use(row * kWidth + panel_row - first,
            compute_part(x, z) - compute_part(x, 0) - compute_part(0, z));
      }
    }
  }

  Measure measure_;
  std::vector<T> norms_;
  std::vector<Column> columns_;
};

}  // namespace kernpress::fused
