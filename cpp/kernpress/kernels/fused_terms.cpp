#include "kernpress/kernels/fused_terms.hpp"

namespace kernpress::fused {

template <class T>
FusedTerms<T>::FusedTerms(const SumKernel& kernel, const DensePoints& landmarks)
    : panel_count_(ceil_div(landmarks.rows(), Lanes<T>::panel)) {
  const Indices indices = all_rows(landmarks.rows());
  const FeatureRows z(kernel, landmarks, indices.data(), indices.size());
  for (const SumKernel::Term& term : kernel.terms) {
    if (!is_fusable(kernel, term)) continue;
    const Metric metric(kernel, term, z);
    terms_.emplace_back(metric, metric.embed(z, PackedTerm<T>::kMaxCoordinate), indices);
    amplitudes_.push_back(term.amplitude);
  }
}

template <class T>
void FusedTerms<T>::evaluate(const FeatureRows& rows, const TileOutputs<T>& out, bool adds) const {
  const Index padded = round_up(rows.count, kBlockRows);
  std::vector<typename PackedTerm<T>::Records> records;
  for (const PackedTerm<T>& term : terms_)
    records.push_back(term.pack_rows(term.metric().embed(rows, term.kMaxCoordinate)));
  std::vector<Panel<T>> sums(padded);
  std::vector<Lanes<T>> products(padded, 0);
  Panel<T> values[kBlockRows];
  for (Index panel = 0; panel < panel_count_; ++panel) {
    const Index first = panel * Lanes<T>::panel;
    for (Index i = 0; i < padded; ++i)
      sums[i] = adds ? Panel<T>::load(out.strip + i * out.stride + first) : 0;
    for (std::size_t t = 0; t < terms_.size(); ++t) {
      const Panel<T> scales = terms_[t].get_scales(panel);
      const T amplitude = amplitudes_[t];
      for (Index row = 0; row < padded; row += kBlockRows) {
        terms_[t].evaluate(records[t], row, kBlockRows, panel, values);
        for (Index i = 0; i < kBlockRows; ++i)
          sums[row + i] = sums[row + i] + amplitude * (scales * values[i]);
      }
    }
    for (Index i = 0; out.strip && i < padded; ++i)
      sums[i].store(out.strip + i * out.stride + first);
    for (Index i = 0; out.coefficients && i < rows.count; ++i)
      products[i] = add_products(products[i], sums[i], Panel<T>::load(out.coefficients + first));
  }
  for (Index i = 0; out.coefficients && i < rows.count; ++i)
    out.products[i] = total(&products[i], 1);
}

template class FusedTerms<float>;
template class FusedTerms<double>;

}  // namespace kernpress::fused
