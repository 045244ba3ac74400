#include "kernpress/kernels/packed_term.hpp"

namespace kernpress::fused {
namespace {

// A partial product of minima is between 2^−(‖z‖₁ + distance) and 2^(‖x‖₁ + ‖z‖₁). These norms keep
// it, and each 4⁻ˣ, in T's range, unless the kernel's value is under T's epsilon.
template <class T>
constexpr double kMaxProductLandmarkNorm = std::is_same_v<T, float> ? 40 : 200;
template <class T>
constexpr double kMaxProductRowNorm = std::is_same_v<T, float> ? 80 : 500;
// An expanded distance is off by about ‖z‖² roundings, and its formula by that times its
// derivative.
constexpr double kMaxExpansionRoundings = 48;

// Converts the entries to product_of_minima's: 2^(Σx − offset − Σ weights), 4⁻ˣ and 4^weight.
void exponentiate(const RecordLayout& layout, double max_norm, Embedded& x) {
  using V = Lanes<double>;
  for (Index i = 0; i < x.norms.size(); ++i) {
    if (!(x.norms[i] > max_norm)) continue;
    x.entries(0, i) = 2 * std::numeric_limits<double>::max_exponent;  // underflows to zero
    for (Index j = 1; j < layout.first_id(); ++j) x.entries(j, i) = 0;
  }
  for (Index i = 0; i < x.norms.size(); i += V::width) {
    V exponent = V::load(&x.entries(0, i));
    for (Index j = 1; j < layout.first_id(); ++j) {
      const V value = V::load(&x.entries(j, i)) * (j <= layout.coordinate_count ? 1 : -1);
      exponent = exponent - value;
      half_power(2 * value).store(&x.entries(j, i));
    }
    half_power(exponent).store(&x.entries(0, i));
  }
}

}  // namespace

template <class T>
double PackedTerm<T>::compute_max_central_norm(const Metric& metric) {
  if (metric.measure == Measure::absolute_distance) return kMaxProductLandmarkNorm<T>;
  double max_norm = -1;
  // The derivative is steepest at zero, where that of matern12 is infinite.
  if (metric.is_stationary() && metric.formula != formulas::Matern12::name) {
    visit_fused_formula(metric.formula, [&](auto type) {
      max_norm = kMaxExpansionRoundings / -type.derivative(Lanes<double>(0), {}).v[0][0];
    });
  }
  return max_norm;
}

template <class T>
PackedTerm<T>::PackedTerm(Metric metric, Embedded z, const Indices& indices, bool allows_central)
    : metric_(std::move(metric)),
      layout_{Index(metric_.coordinates.size()), Index(metric_.level_columns.size()),
              Index(metric_.categories.size())},
      is_central_(ceil_div(indices.size(), kWidth), allows_central),
      records_(panel_count() * layout_.size(), 0),
      scales_(panel_count(), 0) {
  const double max_norm = compute_max_central_norm(metric_);
  for (std::size_t at = 0; at < indices.size(); ++at)
    is_central_[at / kWidth] &= z.norms[indices[at]] <= max_norm;
  for (bool is_central : is_central_) has_panels_[is_central] = true;

  if (metric_.measure == Measure::absolute_distance) {
    select_loops<Form::absolute_differences>(false);
    select_loops<Form::product_of_minima>(true);
  } else if (metric_.is_stationary()) {
    select_loops<Form::squared_differences>(false);
    select_loops<Form::squared_expansion>(true);
  } else {
    select_loops<Form::squared_expansion>(false);
  }
  pack_panels(z, indices, false);
  if (!has_panels_[true]) return;
  if (metric_.measure == Measure::absolute_distance) {
    exponentiate(layout_, max_norm, z);
  } else {
    std::copy_n(z.norms.data(), z.norms.size(), z.entries.data());
  }
  pack_panels(z, indices, true);
}

template <class T>
template <Form form>
void PackedTerm<T>::select_loops(bool is_central) {
  constexpr bool is_product = form == Form::product_of_minima;
  distance_loops_[is_central][false] = accumulate_distances<form, 1, T>;
  distance_loops_[is_central][true] = accumulate_distances<form, kBlockRows, T>;
  for (const Metric::Category& category : metric_.categories) {
    category_weights_[is_central].push_back(is_product ? std::exp2(-category.weight)
                                                       : std::min(category.weight, kMaxCoordinate));
  }
  if (!is_product) formula_loops_[is_central] = find_formula_loop<T>(metric_.formula);
}

template <class T>
void PackedTerm<T>::pack_panels(const Embedded& z, const Indices& indices, bool is_central) {
  const bool is_product = is_central && metric_.measure == Measure::absolute_distance;
  for (Index panel = 0; panel < panel_count(); ++panel) {
    if (is_central_[panel] != is_central) continue;
    const Index* const panel_indices = &indices[panel * kWidth];
    const Index count = std::min<Index>(kWidth, indices.size() - panel * kWidth);
    for (Index j = 0; j < layout_.size(); ++j) {
      T* const lanes = reinterpret_cast<T*>(&records_[panel * layout_.size() + j]);
      const double* const entries = &z.entries(j, 0);
      for (Index lane = 0; lane < count; ++lane) lanes[lane] = entries[panel_indices[lane]];
      if (j < layout_.first_id()) continue;
      // Neither a landmark's unknown value nor the padding equals a row's value.
      std::replace(lanes, lanes + count, T{-1}, T{-2});
      std::fill(lanes + count, lanes + kWidth, T{-2});
    }
    T* const scales = reinterpret_cast<T*>(&scales_[panel]);
    for (Index lane = 0; lane < count; ++lane)
      scales[lane] = is_product ? z.entries(0, panel_indices[lane]) : 1;
  }
}

template <class T>
auto PackedTerm<T>::pack_rows(Embedded x) const -> Records {
  Records records{x.norms.size(), {}, {}};
  double* const entries = x.entries.data();
  if (has_panels_[false]) records.plain.assign(entries, entries + x.entries.size());
  if (!has_panels_[true]) return records;
  if (metric_.measure == Measure::absolute_distance) {
    exponentiate(layout_, kMaxProductRowNorm<T>, x);
  } else {
    std::copy_n(x.norms.data(), records.stride, entries);
    for (Index at = records.stride; at < records.stride * layout_.first_id(); ++at)
      entries[at] *= -2;
  }
  records.central.assign(entries, entries + x.entries.size());
  return records;
}

template class PackedTerm<float>;
template class PackedTerm<double>;

}  // namespace kernpress::fused
