// The inner loops of dense tiles. Measures accumulate in a block of registers, and the formula is
// applied to a span of such blocks while they are in L1. Only these loops are compiled for each
// formula.
#pragma once

#include "kernpress/kernels/embedding.hpp"
#include "kernpress/kernels/tiles.hpp"
#include "kernpress/linalg/positive_lanes.hpp"

namespace kernpress {

// A block of packed rows against a run of packed landmarks.
template <class T>
struct DenseSpan {
  // The stride of the measures. A long loop over the formula keeps its constants in registers.
  static constexpr Index kMaxSize = 1024 / sizeof(T);

  Index d, size;
  const T* x;               // kBlockRows rows: d coordinates, then the norm
  const T *z, *z_norms;     // panel by panel
  const char* is_expanded;  // by panel
  T* measures;              // (kBlockRows×kMaxSize)
};

namespace dense_loops {

using formulas::Measure;

template <class Formula, class = void>
constexpr bool needs_differences = false;
template <class Formula>
constexpr bool needs_differences<Formula, std::void_t<decltype(Formula::needs_differences)>> =
    Formula::needs_differences;
template <class Formula>
constexpr bool takes_root =
    Formula::measure == Measure::squared_distance && !std::is_base_of_v<formulas::Rbf, Formula>;

template <Measure measure, bool Expanded, class V>
V add_column(V sum, V x, V z) {
  if constexpr (measure == Measure::absolute_distance) {
    return Expanded ? sum + min(x, z) * -2 : sum + abs(x - z);
  } else if constexpr (Expanded || measure == Measure::inner_product) {
    return sum + x * z;
  } else {
    return sum + (x - z) * (x - z);
  }
}

template <Measure measure, bool Expanded, class T>
void measure_block(const T* x, Index d, const T* z, const T* z_norms, T* measures_out) {
  using V = Lanes<T, kPanelVectors>;
  // A whole block would leave no register for the factor of a minimum.
  constexpr int kRows = Expanded && is_absolute(measure) ? kBlockRows / 2 : kBlockRows;
  for (int top = 0; top < kBlockRows; top += kRows) {
    const auto row = [&](int i) { return x + (top + i) * (d + 1); };
    V sums[kRows];
    KERNPRESS_UNROLL
    for (int i = 0; i < kRows; ++i) sums[i] = Expanded ? row(i)[d] + V::load(z_norms) : V(0);
    for (Index j = 0; j < d; ++j) {
      KERNPRESS_UNROLL
      for (int i = 0; i < kRows; ++i)
        sums[i] = add_column<measure, Expanded, V>(sums[i], row(i)[j], V::load(z + j * V::panel));
    }
    KERNPRESS_UNROLL
    for (int i = 0; i < kRows; ++i) {
      (Expanded ? max(sums[i], 0) : sums[i])
          .store(measures_out + (top + i) * DenseSpan<T>::kMaxSize);
    }
  }
}

template <Measure measure, class T>
__attribute__((flatten)) void compute_measures(const DenseSpan<T>& span) {
  constexpr bool kCanExpand = is_distance(measure);
  const auto [d, size, x, z, z_norms, is_expanded, measures] = span;
  for (Index col = 0; col < size; col += Lanes<T>::panel) {
    if (kCanExpand && is_expanded[col / Lanes<T>::panel]) {
      measure_block<measure, kCanExpand>(x, d, z + col * d, z_norms + col, measures + col);
    } else {
      measure_block<measure, false>(x, d, z + col * d, z_norms + col, measures + col);
    }
  }
}

// `out` starts at the span's first row and landmark. `lanes` has a vector of partial products for
// each row.
template <class Formula, class T>
__attribute__((flatten)) void apply_formula(const DenseSpan<T>& span, Index rows,
                                            const formulas::Shape shape, const TileOutputs<T> out,
                                            T* lanes) {
  using V = Lanes<T, kPanelVectors>;
  // Registers that go through the formula side by side: one panel, or two.
  constexpr int kInterleavedVectors = 4;
  const Index size = span.size;
  const T* const z_norms = span.z_norms;
  for (Index i = 0; i < rows; ++i) {
    const T x_norm = span.x[i * (span.d + 1) + span.d];
    const T* const measures = span.measures + i * span.kMaxSize;
    Lanes<T> sum = 0;
    const auto apply = [&](Index col, auto value) {
      using Values = decltype(value);
      if constexpr (Formula::measure == Measure::relative_distance)
        value = value / max(x_norm + Values::load(z_norms + col), std::numeric_limits<T>::min());
      if constexpr (takes_root<Formula>) {
        value = Formula::value(to_positive(value), shape);
      } else {
        value = Formula::value(value, shape);
      }
      if constexpr (Formula::measure == Measure::squared_chord)
        value = value * (x_norm * Values::load(z_norms + col));
      if (out.strip) value.store(out.strip + i * out.stride + col);
      if (out.coefficients) sum = add_products(sum, value, Values::load(out.coefficients + col));
    };
    Index col = 0;
    for (; col + kInterleavedVectors * V::width <= size; col += kInterleavedVectors * V::width)
      apply(col, Lanes<T, kInterleavedVectors>::load(measures + col));
    if (kPanelVectors < kInterleavedVectors && col < size) apply(col, V::load(measures + col));
    (sum + Lanes<T>::load(lanes + i * V::width)).store(lanes + i * V::width);
  }
}

}  // namespace dense_loops

template <class T>
struct DenseLoops {
  template <class Formula>
  explicit DenseLoops(Formula formula)
      : weighting(formula),
        can_expand(is_distance(Formula::measure) && !dense_loops::needs_differences<Formula>),
        compute_measures(dense_loops::compute_measures<get_summed_measure(Formula::measure), T>),
        apply_formula(dense_loops::apply_formula<Formula, T>) {}

  Weighting weighting;
  bool can_expand;
  void (*compute_measures)(const DenseSpan<T>&);
  void (*apply_formula)(const DenseSpan<T>&, Index, formulas::Shape, TileOutputs<T>, T*);
};

}  // namespace kernpress
