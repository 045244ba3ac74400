#include <utility>

#include "kernpress/kernels/packed_term.hpp"
#include "kernpress/predict/terms.hpp"

namespace kernpress::prediction {
namespace {

// The longest run of panels that is summed in T before the sum continues in float64.
constexpr Index kMaxSummedPanels = 32;

// Preparing the rows for one more part of a term costs about as much as one coordinate of this many
// landmarks, for each coordinate of the term.
constexpr Index kPartCost = 256;

// Moves the coordinates that are zero for most landmarks, such as indicators of missing values, to
// `zero_coordinates` if that saves time. Returns whether each landmark is zero in all that moved.
std::vector<char> extract_zero_coordinates(const Embedded& z, Index s, Metric& metric) {
  const Index d = metric.coordinates.size();
  std::vector<std::pair<Index, Index>> by_count;  // of nonzero values, and the coordinate
  for (Index j = 0; j < d; ++j) {
    const double* const values = &z.entries(1 + j, 0);
    by_count.emplace_back(s - std::count(values, values + s, 0.0), j);
  }
  std::sort(by_count.begin(), by_count.end());
  std::vector<char> is_zero(s, true), best(s, false);
  Index moved_count = 0, max_saving = kPartCost * d;
  for (Index count = 1; count <= d; ++count) {
    for (Index i = 0; i < s; ++i) is_zero[i] &= z.entries(1 + by_count[count - 1].second, i) == 0;
    const Index saving = count * std::count(is_zero.begin(), is_zero.end(), true);
    if (saving > max_saving) max_saving = saving, moved_count = count, best = is_zero;
  }
  const auto coordinates = std::exchange(metric.coordinates, {});
  for (Index at = 0; at < d; ++at) {
    (at < moved_count ? metric.zero_coordinates : metric.coordinates)
        .push_back(coordinates[by_count[at].second]);
  }
  return best;
}

// A stationary term on some of the landmarks.
template <class T>
class StationaryTerm final : public PreparedTerm {
 public:
  StationaryTerm(const Metric& metric, const FeatureRows& landmarks,
                 const Indices& landmark_indices, const Matrix& coefficients)
      : term_(metric, metric.embed(landmarks, PackedTerm<T>::kMaxCoordinate), landmark_indices),
        coefficients_(term_.panel_count() * coefficients.cols(), 0),
        units_(coefficients.cols(), std::numeric_limits<double>::min()) {
    const Index k = coefficients.cols();
    for (Index output = 0; output < k; ++output) {
      for (Index i : landmark_indices)
        units_[output] = std::max(units_[output], std::abs(coefficients(i, output)));
    }
    for (Index at = 0; at < static_cast<Index>(landmark_indices.size()); ++at) {
      const Index i = landmark_indices[at], panel = at / term_.kWidth, lane = at % term_.kWidth;
      const T scale = reinterpret_cast<const T*>(&term_.get_scales(panel))[lane];
      T* const packed = reinterpret_cast<T*>(&coefficients_[panel * k]) + lane;
      for (Index output = 0; output < k; ++output)
        packed[output * term_.kWidth] = coefficients(i, output) / units_[output] * scale;
    }
  }

  void add_scores(const FeatureRows& rows, RowMatrix<double>& scores) const override {
    const Index n = scores.rows(), k = scores.cols();
    std::vector<double> totals(n * k);
    Embedded embedded = term_.metric().embed(rows, term_.kMaxCoordinate);
    for (Index at = 0; at < n * k; ++at) {
      if (std::isnan(embedded.norms[at % n])) totals[at] = NAN;
    }
    const Records x = term_.pack_rows(std::move(embedded));
    const Index panel_count = term_.panel_count();
    std::vector<Lanes<T>> sums(n * k);
    for (Index first = 0; first < panel_count; first += kMaxSummedPanels) {
      std::fill(sums.begin(), sums.end(), 0);
      add_panels(x, n, first, std::min(first + kMaxSummedPanels, panel_count), sums.data());
      for (Index at = 0; at < n * k; ++at) totals[at] += total(&sums[at], 1);
    }
    for (Index i = 0; i < n; ++i) {
      for (Index output = 0; output < k; ++output)
        scores(i, output) += units_[output] * totals[output * n + i];
    }
  }

 private:
  using Records = typename PackedTerm<T>::Records;

  // Adds the products of n records' kernel values with the coefficients to `sums` (k×n).
  void add_panels(const Records& x, Index n, Index first, Index end, Lanes<T>* sums) const {
    const Index k = units_.size();
    Panel<T> values[kBlockRows] = {};
    for (Index panel = first; panel < end; ++panel) {
      const Panel<T>* const a = &coefficients_[panel * k];
      Index row = 0;
      for (; row + kBlockRows <= n; row += kBlockRows) {
        term_.evaluate(x, row, kBlockRows, panel, values);
        add_products<kBlockRows>(values, a, k, n, sums + row);
      }
      for (; row < n; ++row) {
        term_.evaluate(x, row, 1, panel, values);
        add_products<1>(values, a, k, n, sums + row);
      }
    }
  }

  PackedTerm<T> term_;
  std::vector<Panel<T>> coefficients_;  // panel by panel
  std::vector<double> units_;  // each output's largest coefficient, by which they are divided
};

}  // namespace

template <class T>
void prepare_stationary_term(const Metric& metric, const FeatureRows& landmarks,
                             const Matrix& coefficients, PreparedTerms& terms_out) {
  const Embedded z = metric.embed(landmarks, PackedTerm<T>::kMaxCoordinate);
  const double max_norm = PackedTerm<T>::compute_max_central_norm(metric);
  Metric reduced = metric;
  const std::vector<char> is_zero = extract_zero_coordinates(z, landmarks.count, reduced);
  // The central landmarks come first, so that they fill whole panels.
  Indices parts[2];
  for (bool is_central : {true, false}) {
    for (Index i = 0; i < landmarks.count; ++i) {
      if ((z.norms[i] <= max_norm) == is_central) parts[bool(is_zero[i])].push_back(i);
    }
  }
  for (bool is_reduced : {false, true}) {
    if (parts[is_reduced].empty()) continue;
    terms_out.emplace_back(new StationaryTerm<T>(is_reduced ? reduced : metric, landmarks,
                                                 parts[is_reduced], coefficients));
  }
}

template void prepare_stationary_term<float>(const Metric&, const FeatureRows&, const Matrix&,
                                             PreparedTerms&);
template void prepare_stationary_term<double>(const Metric&, const FeatureRows&, const Matrix&,
                                              PreparedTerms&);

}  // namespace kernpress::prediction
