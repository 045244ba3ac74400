// The inner loops of fused terms: a few rows against one panel of landmarks, in registers. Every
// row gets the same operations in the same order, whatever the number of rows.
#pragma once

#include <string>

#include "kernpress/kernels/formulas.hpp"
#include "kernpress/linalg/positive_lanes.hpp"

namespace kernpress::fused {

// One number for each landmark of a panel.
template <class T>
using Panel = Lanes<T, kPanelVectors>;

// How a distance is accumulated, and the vector operations that one coordinate takes.
enum class Form {
  squared_differences,   // Σ (x − z)²: 2
  squared_expansion,     // ‖x‖² + ‖z‖² − 2x·z, or a linear term's x·z: 1
  absolute_differences,  // Σ |x − z|: 3
  // 2^−Σ|x − z| = 2^Σx · 2^Σz · Π min(4⁻ˣ, 4⁻ᶻ): 2, and no exponential afterwards
  product_of_minima,
};

// The lengths of a record's sections: a leading number, the coordinates, the level columns'
// weights, the level columns' ids, and the categories' ids.
struct RecordLayout {
  Index coordinate_count, level_count, category_count;

  Index first_id() const { return 1 + coordinate_count + level_count; }
  Index size() const { return first_id() + level_count + category_count; }
};

// Calls visit(Formula{}) for the linear or stationary formula of this name, if there is one.
template <class Visitor>
bool visit_fused_formula(const std::string& name, const Visitor& visit) {
  const auto visit_if_named = [&](auto... types) {
    return ((name == types.name && (visit(types), true)) || ...);
  };
  using namespace formulas;
  return visit_if_named(Rbf{}, Matern12{}, Matern32{}, Matern52{}, Laplacian{}, Linear{});
}

// Writes the distances (for product_of_minima, the products) between `Rows` consecutive records x
// and a panel's record z. Entry j of row r is x[j·stride + r].
template <Form form, int Rows, class T>
void accumulate_distances(const RecordLayout& layout, const T* x, Index stride, const Panel<T>* z,
                          const T* category_weights, Panel<T>* distances_out) {
  using V = Lanes<T>;
  using Native = typename V::Native;
  constexpr bool is_product = form == Form::product_of_minima;
  constexpr bool is_expansion = form == Form::squared_expansion;
  const Index level_count = layout.level_count;
  Native sums[Rows][kPanelVectors];
  // Sets each sum to step(sum, the row's entry j, the landmarks' entry j, row, vector).
  const auto update = [&](Index j, const auto& step) __attribute__((always_inline)) {
    KERNPRESS_UNROLL
    for (int r = 0; r < Rows; ++r) {
      const Native entry = x[j * stride + r] - Native{};
      KERNPRESS_UNROLL
      for (int v = 0; v < kPanelVectors; ++v) sums[r][v] = step(sums[r][v], entry, z[j].v[v], r, v);
    }
  };
  const auto wrap = [](Native native) {
    V lanes;
    lanes.v[0] = native;
    return lanes;
  };

  update(0, [](const Native&, Native a, Native b, int, int) { return is_expansion ? a + b : a; });
  Index j = 1;
  for (; j <= layout.coordinate_count; ++j) {
    update(j, [&](Native sum, Native a, Native b, int, int) {
      if (is_product) return sum * min(wrap(a), wrap(b)).v[0];
      if (is_expansion) return sum + a * b;
      return form == Form::squared_differences ? sum + (a - b) * (a - b)
                                               : sum + abs(wrap(a - b)).v[0];
    });
  }
  for (const Index end = j + level_count; j < end; ++j) {
    update(j + level_count, [&](Native sum, Native a, Native b, int r, int v) {
      const T weight = x[j * stride + r];
      if (is_product) return a == b ? sum * weight : sum;
      if (is_expansion) return a == b ? sum + weight : sum;
      return a != b ? sum + (weight + z[j].v[v]) : sum;
    });
  }
  for (j += level_count; j < layout.size(); ++j) {
    const T weight = *category_weights++;
    update(j, [&](Native sum, Native a, Native b, int, int) {
      return a != b ? (is_product ? sum * weight : sum + weight) : sum;
    });
  }
  KERNPRESS_UNROLL
  for (int r = 0; r < Rows; ++r) {
    KERNPRESS_UNROLL
    for (int v = 0; v < kPanelVectors; ++v) distances_out[r].v[v] = sums[r][v];
  }
}

// Returns the argument of the formula.
template <class Formula, class T, int N>
auto to_measures(const Lanes<T, N>& m) {
  if constexpr (Formula::measure == formulas::Measure::inner_product) {
    return m;
  } else {
    return to_positive(m);
  }
}

// Replaces distances by the formula's values, in `count` panels rounded up to an even number.
template <class Formula, class T>
__attribute__((flatten)) void apply_formula(Index count, Panel<T>* panels) {
  // Two panels are enough independent instructions to hide their latency.
  using Pair = Lanes<T, 2 * kPanelVectors>;
  for (Index i = 0; i < count; i += 2) {
    T* const numbers = reinterpret_cast<T*>(panels + i);
    Formula::value(to_measures<Formula>(Pair::load(numbers)), {}).store(numbers);
  }
}

// Returns apply_formula for the formula of this name, or null if its values are its measures.
template <class T>
auto find_formula_loop(const std::string& name) {
  void (*loop)(Index, Panel<T>*) = nullptr;
  visit_fused_formula(name, [&](auto type) {
    if (type.measure != formulas::Measure::inner_product) loop = apply_formula<decltype(type), T>;
  });
  return loop;
}

// Adds each row's products of values and coefficients to sums[output·stride + row], lane by lane.
template <int Rows, class T>
void add_products(const Panel<T>* values, const Panel<T>* coefficients, Index output_count,
                  Index stride, Lanes<T>* sums) {
  for (Index output = 0; output < output_count; ++output, sums += stride) {
    typename Lanes<T>::Native row_sums[Rows];
    KERNPRESS_UNROLL
    for (int r = 0; r < Rows; ++r) row_sums[r] = sums[r].v[0];
    KERNPRESS_UNROLL
    for (int v = 0; v < kPanelVectors; ++v) {
      KERNPRESS_UNROLL
      for (int r = 0; r < Rows; ++r) row_sums[r] += values[r].v[v] * coefficients[output].v[v];
    }
    KERNPRESS_UNROLL
    for (int r = 0; r < Rows; ++r) sums[r].v[0] = row_sums[r];
  }
}

}  // namespace kernpress::fused
