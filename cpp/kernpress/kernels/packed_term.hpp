// One term of a sum kernel, with its landmarks packed in panels for the loops of metric_loops.hpp.
#pragma once

#include "kernpress/kernels/metric.hpp"
#include "kernpress/kernels/metric_loops.hpp"

namespace kernpress::fused {

template <class T>
class PackedTerm {
 public:
  static constexpr Index kWidth = Lanes<T>::panel;
  // Far beyond where every stationary formula is zero, yet a sum of squares does not overflow.
  static constexpr double kMaxCoordinate = std::is_same_v<T, float> ? 1e15 : 1e150;

  // Embedded rows in T. Entry j of row r is at j·stride + r.
  struct Records {
    Index stride;
    std::vector<T> plain, central;  // for each kind of panel that the term has
  };

  // Landmarks up to this norm are central: a panel of them takes a Form with fewer operations.
  static double compute_max_central_norm(const Metric& metric);

  // Packs the landmarks at `indices` of z, in that order. Unless `allows_central`, every panel
  // computes its distances from differences.
  PackedTerm(Metric metric, Embedded z, const Indices& indices, bool allows_central = true);

  const Metric& metric() const { return metric_; }
  const RecordLayout& layout() const { return layout_; }
  Index panel_count() const { return is_central_.size(); }
  const Panel<T>* get_record(Index panel) const { return &records_[panel * layout_.size()]; }
  // Each landmark's factor on the results of `evaluate`, and zero in the padding.
  const Panel<T>& get_scales(Index panel) const { return scales_[panel]; }

  Records pack_rows(Embedded x) const;

  // Both write a Panel for each of `count` rows from `row` on, where `count` is 1 or kBlockRows.
  // `values_out` must hold kBlockRows finite Panels.
  void compute_distances(const Records& x, Index row, Index count, Index panel,
                         Panel<T>* distances_out) const {
    const bool is_central = is_central_[panel];
    distance_loops_[is_central][count > 1](layout_, (is_central ? x.central : x.plain).data() + row,
                                           x.stride, get_record(panel),
                                           category_weights_[is_central].data(), distances_out);
  }
  void evaluate(const Records& x, Index row, Index count, Index panel, Panel<T>* values_out) const {
    compute_distances(x, row, count, panel, values_out);
    if (const auto loop = formula_loops_[is_central_[panel]]) loop(count, values_out);
  }

 private:
  using DistanceLoop = void (*)(const RecordLayout&, const T*, Index, const Panel<T>*, const T*,
                                Panel<T>*);

  template <Form form>
  void select_loops(bool is_central);
  void pack_panels(const Embedded& z, const Indices& indices, bool is_central);

  Metric metric_;
  RecordLayout layout_;
  std::vector<unsigned char> is_central_;  // by panel
  std::vector<Panel<T>> records_, scales_;
  // These have an entry for the plain panels, and then one for the central ones.
  bool has_panels_[2] = {};
  std::vector<T> category_weights_[2];
  DistanceLoop distance_loops_[2][2] = {};  // of one row, and of a block
  void (*formula_loops_[2])(Index, Panel<T>*) = {};
};

}  // namespace kernpress::fused
