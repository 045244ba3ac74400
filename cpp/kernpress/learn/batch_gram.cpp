#include "kernpress/learn/batch_gram.hpp"

#include "kernpress/linalg/parallel.hpp"

namespace kernpress::fused {
namespace {

// Rows whose weights stay in L1 while every coordinate is contracted with them.
constexpr Index kContractedRows = 8 * kBlockRows;

// Returns Σᵣ weights[r]·entry(r), lane by lane.
template <class T, class Entry>
Lanes<T> contract(const Panel<T>* weights, Index count, const Entry& entry) {
  Panel<T> sum = 0;
  for (Index r = 0; r < count; ++r) sum = sum + weights[r] * entry(r);
  return add_products(Lanes<T>(0), sum, 1);
}

// The same for one coordinate's part of the measure between the rows x and the landmarks z, which
// is also its derivative in that coordinate's log gamma.
template <class T>
Lanes<T> contract_coordinate(Measure measure, const Panel<T>* weights, Index count, const T* x,
                             const Panel<T> z) {
  if (measure == Measure::squared_distance)
    return contract<T>(weights, count, [&](Index r) { return (z - x[r]) * (z - x[r]); });
  if (measure == Measure::absolute_distance)
    return contract<T>(weights, count, [&](Index r) { return abs(z - x[r]); });
  return contract<T>(weights, count, [&](Index r) { return z * x[r]; });
}

// The same for the measure's derivative in a parameter that moves x by dx, and z by dz.
template <class T>
Lanes<T> contract_shift(Measure measure, const Panel<T>* weights, Index count, const T* x,
                        const T* dx, const Panel<T> z, const Panel<T> dz) {
  return contract<T>(weights, count, [&](Index r) {
    if (measure == Measure::inner_product) return z * dx[r] + dz * x[r];
    return (dz - dx[r]) * (measure == Measure::squared_distance ? 2 * (z - x[r]) : sign(z - x[r]));
  });
}

template <class T>
Panel<T> keep_unequal(const Panel<T>& weights, const Panel<T>& ids, T id) {
  using Native = typename Lanes<T>::Native;
  Panel<T> kept;
  for (int v = 0; v < kPanelVectors; ++v) kept.v[v] = ids.v[v] != id ? weights.v[v] : Native{};
  return kept;
}

// Multiplies `weights` by the formula's derivatives. Returns their products with its values before.
template <class Formula, class T>
__attribute__((flatten)) Lanes<T> apply_derivative(const Panel<T>* distances, Index count,
                                                   Panel<T>* weights) {
  Lanes<T> sum = 0;
  for (Index r = 0; r < count; ++r) {
    const auto m = to_measures<Formula>(distances[r]);
    sum = add_products(sum, weights[r], Formula::value(m, {}));
    weights[r] = weights[r] * Formula::derivative(m, {});
  }
  return sum;
}

}  // namespace

template <class T>
BatchGram<T>::BatchGram(const SumKernel& kernel, const DensePoints& points, const Indices& rows)
    : kernel_(kernel),
      row_count_(rows.size()),
      panel_count_(ceil_div(row_count_, Lanes<T>::panel)),
      distances_(allocate<Panel<T>>(kernel.terms.size() * panel_count_ *
                                    round_up(row_count_, kBlockRows))) {
  const FeatureRows x(kernel, points, rows.data(), row_count_);
  for (const SumKernel::Term& term : kernel.terms) {
    Metric metric(kernel, term, x);
    SparseCoordinates<T> sparse(kernel, x, metric);
    const Embedded embedded = metric.embed(x, PackedTerm<T>::kMaxCoordinate);
    PackedTerm<T> packed(metric, embedded, all_rows(row_count_), false);
    auto records = packed.pack_rows(embedded);
    std::vector<T> derivatives;
    for (const Metric::Coordinate& coordinate : metric.coordinates) {
      const Feature& feature = kernel.features[coordinate.feature];
      if (feature.kind != Feature::Kind::wave) continue;
      for (Index i = 0; i < panel_count_ * Lanes<T>::panel; ++i) {
        const double t = i < row_count_ ? x.points(i, feature.column) : NAN;
        derivatives.push_back(std::isnan(t) ? 0 : -t * feature.at(t).derivative * coordinate.scale);
      }
    }
    terms_.push_back(
        {std::move(sparse), std::move(packed), std::move(records), std::move(derivatives)});
  }
}

template <class T>
Index BatchGram<T>::count_rows(Index panel) const {
  return std::min<Index>(row_count_, (panel + 1) * Lanes<T>::panel);
}

template <class T>
Panel<T>* BatchGram<T>::get_distances(Index term, Index panel) const {
  return &distances_[(term * panel_count_ + panel) * round_up(row_count_, kBlockRows)];
}

// One spare vector in each column keeps the columns out of each other's cache sets.
template <class T>
Eigen::MatrixX<T> BatchGram<T>::create_padded_matrix() const {
  return Eigen::MatrixX<T>::Zero(panel_count_ * Lanes<T>::panel + Lanes<T>::width,
                                 round_up(row_count_, kBlockRows));
}

template <class T>
void BatchGram<T>::evaluate(Eigen::MatrixX<T>& gram) {
  for_blocks(panel_count_, 1, [&](Index panel, Index) {
    for (std::size_t t = 0; t < terms_.size(); ++t) {
      const Term& term = terms_[t];
      const auto formula_loop = find_formula_loop<T>(term.packed.metric().formula);
      const T amplitude = kernel_.terms[t].amplitude;
      Panel<T>* const distances = get_distances(t, panel);
      Panel<T> values[kBlockRows];
      for (Index row = 0; row < count_rows(panel); row += kBlockRows)
        term.packed.compute_distances(term.records, row, kBlockRows, panel, distances + row);
      term.sparse.add_measures(panel * Lanes<T>::panel, count_rows(panel), distances);
      for (Index row = 0; row < count_rows(panel); row += kBlockRows) {
        std::copy_n(distances + row, kBlockRows, values);
        if (formula_loop) formula_loop(kBlockRows, values);
        for (Index i = 0; i < kBlockRows; ++i) {
          T* const entries = &gram(panel * Lanes<T>::panel, row + i);
          (Panel<T>::load(entries) + amplitude * values[i]).store(entries);
        }
      }
    }
  });
}

template <class T>
void BatchGram<T>::differentiate_term(Index t, Index panel, const Eigen::MatrixX<T>& all_weights,
                                      Vector& gradient) const {
  const Term& term = terms_[t];
  const Metric& metric = term.packed.metric();
  const Panel<T>* const z = term.packed.get_record(panel);
  const Index first = panel * Lanes<T>::panel, first_id = term.packed.layout().first_id();
  const double amplitude = kernel_.terms[t].amplitude;
  const auto add = [&](Index parameter, const Lanes<T>& sum, double factor = 1) {
    gradient[parameter] += amplitude * factor * total(&sum, 1);
  };
  const auto by_measure = allocate<Panel<T>>(count_rows(panel));
  for (Index row = 0; row < count_rows(panel); row += kContractedRows) {
    const Index count = std::min(kContractedRows, count_rows(panel) - row);
    Panel<T>* const weights = &by_measure[row];
    const auto get_entries = [&](Index j) {
      return &term.records.plain[j * term.records.stride + row];
    };
    for (Index r = 0; r < count; ++r) weights[r] = Panel<T>::load(&all_weights(first, row + r));
    visit_fused_formula(metric.formula, [&](auto type) {
      add(t, apply_derivative<decltype(type), T>(get_distances(t, panel) + row, count, weights));
    });

    Index j = 1;
    const T* derivatives = term.period_derivatives.data();
    for (const Metric::Coordinate& coordinate : metric.coordinates) {
      add(coordinate.parameter,
          contract_coordinate(metric.measure, weights, count, get_entries(j), z[j]));
      if (kernel_.features[coordinate.feature].kind == Feature::Kind::wave) {
        add(kernel_.first_period() + coordinate.feature,
            contract_shift(metric.measure, weights, count, get_entries(j), derivatives + row, z[j],
                           Panel<T>::load(derivatives + first)));
        derivatives += panel_count_ * Lanes<T>::panel;
      }
      ++j;
    }
    j = first_id;
    for (const Metric::LevelColumn& column : metric.level_columns) {
      // By id, after two entries for unknown values: the pairs with exactly one row of that level.
      std::vector<Lanes<T>> sums(2 + column.codes.size(), 0);
      Panel<T> by_landmark = 0;
      const T *const ids = get_entries(j), *const panel_ids = reinterpret_cast<const T*>(&z[j]);
      for (Index r = 0; r < count; ++r) {
        const Panel<T> kept = keep_unequal<T>(weights[r], z[j], ids[r]);
        by_landmark = by_landmark + kept;
        sums[2 + Index(ids[r])] = add_products(sums[2 + Index(ids[r])], kept, 1);
      }
      for (Index lane = 0; lane < Lanes<T>::panel; ++lane) {
        reinterpret_cast<T*>(&sums[2 + Index(panel_ids[lane])])[lane % Lanes<T>::width] +=
            reinterpret_cast<const T*>(&by_landmark)[lane];
      }
      for (const Metric::Indicator& indicator : column.indicators)
        add(indicator.parameter, sums[2 + column.codes.find(indicator.code)], indicator.weight);
      ++j;
    }
    for (const Metric::Category& category : metric.categories) {
      const T* const ids = get_entries(j);
      const auto are_unequal = [&](Index r) { return keep_unequal<T>(1, z[j], ids[r]); };
      add(category.parameter, contract<T>(weights, count, are_unequal), category.weight);
      ++j;
    }
  }
  term.sparse.add_gradient(first, count_rows(panel), by_measure.get(), amplitude, gradient);
}

template <class T>
Vector BatchGram<T>::differentiate(const Eigen::MatrixX<T>& weights) const {
  const auto differentiate_panel = [&](Index panel, Index) {
    Vector gradient = Vector::Zero(kernel_.parameters());
    for (std::size_t t = 0; t < terms_.size(); ++t) differentiate_term(t, panel, weights, gradient);
    return Matrix(gradient);
  };
  Vector gradient = Vector::Zero(kernel_.parameters());
  sum_blocks(panel_count_, 1, differentiate_panel, gradient);
  return gradient;
}

template class BatchGram<float>;
template class BatchGram<double>;

}  // namespace kernpress::fused
