#include "kernpress/passes/local_rows.hpp"

#include "kernpress/linalg/local_algebra.hpp"
#include "kernpress/linalg/parallel.hpp"
#include "kernpress/passes/features.hpp"
#include "kernpress/passes/fingerprints.hpp"
#include "kernpress/passes/gradients.hpp"
#include "kernpress/passes/products.hpp"

namespace kernpress {
namespace {

// Rows in a task that spends only O(d) on each.
constexpr Index kLightTask = 4096;

}  // namespace

Indices LocalRows::in_source(const Indices& rows) const {
  Indices mapped;
  mapped.reserve(rows.size());
  for (Index row : rows) {
    if (row < 0 || row >= size()) throw std::out_of_range("no row " + std::to_string(row));
    mapped.push_back(table_.source_row(row));
  }
  return mapped;
}

std::unique_ptr<Rows> LocalRows::subset(const Indices& rows) const {
  Table part = table_;
  part.selection = std::make_shared<Indices>(in_source(rows));
  part.store = nullptr;
  return std::make_unique<LocalRows>(part);
}

std::unique_ptr<Rows> LocalRows::with_cache(Index s, Index bytes, bool is_compact) const {
  // In multiply-adds: reading a value back, and the least cost that repays writing it first.
  constexpr double kReadCost = 24, kMinStoredCost = 40;
  // The store takes as much as an s×s matrix and, unless the rows are wide, only a little more.
  const Index allowed = 8 * s * s + (entry_cost_ > kWideCost ? Index{1} << 30 : 24 << 20);
  const Index all = 4 * size() * round_up(s, Lanes<float>::panel);
  const double share = std::min(1.0, 1.0 * allowed / all);
  if (share * (entry_cost_ - kReadCost) < kMinStoredCost - kReadCost) return nullptr;
  auto stored = std::make_unique<LocalRows>(table_);
  stored->table_.store = std::make_shared<Store>(std::min(bytes, allowed), is_compact);
  stored->entry_cost_ -= share * (entry_cost_ - kReadCost);
  return stored;
}

Landmarks LocalRows::gather(const Indices& rows) const {
  return table_.source->gather(in_source(rows));
}

std::vector<std::uint64_t> LocalRows::fingerprints(const Indices& rows) const {
  return kernpress::fingerprints(*table_.source, in_source(rows));
}

Vector LocalRows::weights() const {
  return Vector::NullaryExpr(size(), [&](Index i) { return table_.weight(table_.source_row(i)); });
}

Matrix LocalRows::targets() const {
  Matrix y(size(), outputs());
  for (Index i = 0; i < size(); ++i) y.row(i) = table_.target(table_.source_row(i));
  return y;
}

Vector LocalRows::diagonal() const {
  Vector values(size());
  for_blocks(size(), kLightTask, [&](Index start, Index count) {
    table_.source->diagonal(table_.source_rows(start, count).data(), count, &values[start]);
  });
  return values;
}

Matrix LocalRows::predict(const Landmarks& landmarks, const Matrix& coefficients,
                          Precision precision) const {
  return kernpress::predict(table_, landmarks, coefficients, precision);
}

Matrix LocalRows::gram_product(const Matrix& v, Precision precision) const {
  return kernpress::gram_product(table_, v, precision);
}

Vector LocalRows::whitened_norms(const Landmarks& landmarks, const Square& factor) const {
  return kernpress::whitened_norms(table_, landmarks, factor);
}

std::pair<double, Vector> LocalRows::totals() const {
  double weight = 0;
  Vector squares = Vector::Zero(outputs());
  for (Index i = 0; i < size(); ++i) {
    const Index row = table_.source_row(i);
    weight += table_.weight(row);
    const auto y = table_.target(row);
    for (Index j = 0; j < y.size(); ++j) squares[j] += table_.weight(row) * y[j] * y[j];
  }
  return {weight, squares};
}

NormalMatrix LocalRows::normal_matrix(const Landmarks& landmarks, const Sketch& sketch) const {
  return kernpress::normal_matrix(table_, landmarks, sketch);
}

NormalProduct LocalRows::normal_product(const Landmarks& landmarks, const Matrix& coefficients,
                                        const Indices& outputs, Precision precision) const {
  return kernpress::normal_product(table_, landmarks, coefficients, outputs, precision);
}

Square LocalRows::gram(const Landmarks& landmarks) const {
  const auto square = std::make_shared<LocalSquare>(landmarks.size());
  auto w = square->view();
  kernel_matrix(Table{table_.source->over(landmarks)}, landmarks, w.data(), w.outerStride());
  return square;
}

Vector LocalRows::float32_error(const Landmarks& landmarks, const Matrix& coefficients) const {
  // This many landmarks give the RMS closely enough, and more would cost a good part of a pass.
  constexpr Index kMaxProbes = 256;
  Indices probes(std::min(landmarks.size(), kMaxProbes));
  for (std::size_t i = 0; i < probes.size(); ++i) probes[i] = i * landmarks.size() / probes.size();
  Table own{table_.source->over(landmarks)};
  own.selection = std::make_shared<Indices>(std::move(probes));
  const Matrix error = kernpress::predict(own, landmarks, coefficients, Precision::float32) -
                       kernpress::predict(own, landmarks, coefficients, Precision::float64);
  return error.colwise().norm() / std::sqrt(error.rows());
}

RowMatrix<double> LocalRows::kernel_gradient(const Landmarks& landmarks, const Matrix& left,
                                             const Matrix& right) const {
  return kernpress::kernel_gradient(table_, landmarks, left, right);
}

RowMatrix<double> LocalRows::gram_gradient(const Landmarks& landmarks, const Matrix& g) const {
  return kernpress::gram_gradient(*table_.source, landmarks, g);
}

}  // namespace kernpress
