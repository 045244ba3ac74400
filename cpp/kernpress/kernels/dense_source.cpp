#include "kernpress/kernels/dense_source.hpp"

#include "kernpress/kernels/coordinate_tiles.hpp"
#include "kernpress/kernels/dense_gradients.hpp"
#include "kernpress/kernels/dense_tiles.hpp"

namespace kernpress {

DenseSource::DenseSource(const DensePoints& points, Kernel kernel)
    : points_(points), kernel_(std::move(kernel)) {
  require_columns("gamma", kernel_.gamma.size());
  if (kernel_.origin.size()) require_columns("origin", kernel_.origin.size());
}

void DenseSource::require_columns(const char* name, Index count) const {
  if (count == points_.cols()) return;
  throw std::invalid_argument(std::string(name) + " must have X's " +
                              std::to_string(points_.cols()) + " columns, got " +
                              std::to_string(count));
}

void DenseSource::require_landmarks(const Landmarks& landmarks) const {
  require_columns("landmarks", landmarks.points.cols());
  if (landmarks.size() == 0) throw std::invalid_argument("landmarks must not be empty");
}

double DenseSource::entry_cost() const {
  constexpr double kFormulaCost = 12;
  return points_.cols() + kFormulaCost;
}

template <class T>
std::unique_ptr<Tiles<T>> DenseSource::make_tiles(const Landmarks& landmarks) const {
  require_landmarks(landmarks);
  if (are_unit_vectors(landmarks, kernel_)) {
    return std::make_unique<CoordinateTiles<T>>(points_, kernel_.origin);
  }
  std::optional<DenseLoops<T>> loops;
  visit_formula(kernel_, [&](auto formula) { loops.emplace(formula); });
  using Panels = typename DenseTiles<T>::Panels;
  return std::make_unique<DenseTiles<T>>(
      points_, kernel_, landmarks.packed<Panels>(*loops, kernel_, DensePoints(landmarks.points)));
}

std::unique_ptr<Tiles<float>> DenseSource::tiles(const Landmarks& landmarks, float) const {
  return make_tiles<float>(landmarks);
}

std::unique_ptr<Tiles<double>> DenseSource::tiles(const Landmarks& landmarks, double) const {
  return make_tiles<double>(landmarks);
}

std::unique_ptr<RowGradients> DenseSource::gradients(const Landmarks& landmarks) const {
  require_landmarks(landmarks);
  std::optional<GradientLoops> loops;
  visit_formula(kernel_, [&](auto formula) { loops.emplace(formula); });
  return std::make_unique<DenseGradients>(points_, *loops, kernel_, landmarks.points);
}

void DenseSource::diagonal(const Index* rows, Index count, double* values_out) const {
  std::optional<Weighting> weighting;
  double (*compute_value)(double, const formulas::Shape&) = nullptr;
  visit_formula(kernel_, [&](auto formula) {
    weighting.emplace(formula);
    compute_value = [](double measure, const formulas::Shape& shape) -> double {
      return decltype(formula)::value(Lanes<double>(measure), shape).v[0][0];
    };
  });
  const double at_zero = compute_value(0, kernel_.shape);
  if (is_distance(weighting->measure) || is_absolute(weighting->measure)) {
    std::fill_n(values_out, count, at_zero);
    return;
  }
  const Embedding embedding(*weighting, kernel_, points_);
  Vector scratch(points_.cols()), point(points_.cols());
  for (Index i = 0; i < count; ++i) {
    const double norm = embedding.embed(points_, rows[i], scratch, point.data());
    values_out[i] = weighting->measure == formulas::Measure::squared_chord
                        ? norm * norm * at_zero
                        : compute_value(norm, kernel_.shape);
  }
}

Landmarks DenseSource::gather(const Indices& rows) const {
  return {points_.copy_of(rows.data(), static_cast<Index>(rows.size())), rows};
}

std::shared_ptr<TileSource> DenseSource::over(const Landmarks& landmarks) const {
  return std::make_shared<DenseSource>(landmarks.points, kernel_);
}

}  // namespace kernpress
