#include "kernpress/passes/products.hpp"

#include "kernpress/linalg/parallel.hpp"
#include "kernpress/passes/strip.hpp"

namespace kernpress {
namespace {

// One output needs no strip, and this many packed rows stay in L1 beside a panel.
constexpr Index kDotRows = 8 * kBlockRows;

// The columns of K in one sweep of its lower triangle. Packed, they stay in L2 beside a strip.
constexpr Index kGramColumns = 1152;
// Each sweep prepares its rows anew. For very wide ones that costs more than leaving L2 does.
constexpr Index kVeryWideGramColumns = 3 * kGramColumns;

void require_coefficients(const Landmarks& landmarks, const Matrix& coefficients) {
  if (coefficients.rows() == landmarks.size() + 1) return;
  throw std::invalid_argument("coefficients must have " + std::to_string(landmarks.size() + 1) +
                              " rows (landmarks and intercept), got " +
                              std::to_string(coefficients.rows()));
}

}  // namespace

template <class T>
void kernel_matrix(const Table& table, const Landmarks& landmarks, T* values_out, Index stride) {
  const Index s = landmarks.size();
  const auto tiles = table.source->tiles(landmarks, T{});
  Eigen::Map<RowMatrix<T>, Eigen::Unaligned, Eigen::OuterStride<>> out(
      values_out, table.size(), s, Eigen::OuterStride<>(stride));
  for_blocks(table.size(), Strip<T>::task_rows(*tiles, s), [&](Index start, Index size) {
    Strip<T> strip(*tiles, s);
    strip.sweep(table.source_rows(start, size), [&](Index offset, Index count) {
      out.middleRows(start + offset, count) = strip.values(s);
    });
  });
}

template void kernel_matrix(const Table&, const Landmarks&, float*, Index);
template void kernel_matrix(const Table&, const Landmarks&, double*, Index);

Matrix predict(const Table& table, const Landmarks& landmarks, const Matrix& coefficients,
               Precision precision) {
  require_coefficients(landmarks, coefficients);
  return with_scalar(precision, [&](auto scalar) {
    using T = decltype(scalar);
    const Index s = landmarks.size();
    const auto tiles = table.source->tiles(landmarks, scalar);
    const auto packed = Strip<T>::pack(coefficients, s);
    const Index batch = std::max(kDotRows, tiles->min_rows());
    Matrix predictions(table.size(), coefficients.cols());
    for_blocks(table.size(), Strip<T>::task_rows(*tiles, s), [&](Index start, Index size) {
      const Indices rows = table.source_rows(start, size);
      if (packed.cols() == 1) {
        for (Index at = 0; at < size; at += batch) {
          tiles->evaluate(&rows[at], std::min(batch, size - at),
                          {nullptr, 0, packed.data(), &predictions(start + at, 0)});
        }
      } else {
        Strip<T> strip(*tiles, s);
        strip.sweep(rows, packed, [&](Index offset, const auto& products) {
          predictions.middleRows(start + offset, products.rows()) = products;
        });
      }
      predictions.middleRows(start, size).rowwise() += coefficients.row(s);
    });
    return predictions;
  });
}

Matrix gram_product(const Table& table, const Matrix& v, Precision precision) {
  const Index n = table.size(), k = v.cols();
  const Index width =
      table.source->entry_cost() > kVeryWideCost ? kVeryWideGramColumns : kGramColumns;
  Matrix product = Matrix::Zero(n, k);
  with_scalar(precision, [&](auto scalar) {
    using T = decltype(scalar);
    const Eigen::MatrixX<T> rounded = v.cast<T>();
    for (Index first = 0; first < n; first += width) {
      const Index s = std::min(width, n - first);
      const Landmarks columns = table.source->gather(table.source_rows(first, s));
      const auto tiles = table.tiles<T>(columns, first);
      const auto packed = Strip<T>::pack(v.middleRows(first, s), s);
      // Below the diagonal block, each value also stands for its mirror image.
      const auto term = [&](Index start, Index size) {
        Matrix sum = Matrix::Zero(packed.rows(), k);
        Strip<T> strip(*tiles, s);
        const Index top = first + start;
        strip.sweep(table.source_rows(top, size), packed, [&](Index offset, const auto& products) {
          product.middleRows(top + offset, products.rows()) += products;
          if (start >= s) strip.accumulate(rounded.middleRows(top + offset, products.rows()), sum);
        });
        return sum;
      };
      Matrix mirrored = Matrix::Zero(packed.rows(), k);
      sum_blocks(n - first, kGramColumns / (tiles->min_rows() > kDotRows ? 3 : 6), term, mirrored);
      product.middleRows(first, s) += mirrored.topRows(s);
    }
  });
  return product;
}

NormalProduct normal_product(const Table& table, const Landmarks& landmarks,
                             const Matrix& coefficients, const Indices& outputs,
                             Precision precision) {
  require_coefficients(landmarks, coefficients);
  return with_scalar(precision, [&](auto scalar) {
    using T = decltype(scalar);
    const Index s = landmarks.size(), k = coefficients.cols();
    const auto tiles = table.tiles<T>(landmarks);
    const auto packed = Strip<T>::pack(coefficients, s);
    // Three more sums ride below the padded product.
    const Index intercept = Strip<T>::padded(s), squares = intercept + 1, roots = intercept + 2;
    Matrix total = Matrix::Zero(intercept + Lanes<double>::panel, k);

    const auto term = [&](Index start, Index size) {
      const Indices rows = table.source_rows(start, size);
      Matrix sum = Matrix::Zero(total.rows(), k);
      Strip<T> strip(*tiles, s);
      Eigen::MatrixX<T> weighted(strip.max_rows(), k);
      Eigen::ArrayXXd all_errors(strip.max_rows(), k);
      const Eigen::ArrayXd all_weights =
          Eigen::ArrayXd::NullaryExpr(size, [&](Index i) { return table.weight(rows[i]); });
      strip.sweep(rows, packed, [&](Index offset, const auto& u) {
        const Index count = u.rows();
        const auto weights = all_weights.segment(offset, count);
        auto errors = all_errors.topRows(count);
        errors = u.rowwise() + coefficients.row(s);
        for (Index i = 0; !outputs.empty() && i < count; ++i) {
          const auto target = table.target(rows[offset + i]);
          for (Index j = 0; j < k; ++j) errors(i, j) -= target[outputs[j]];
        }
        for (Index j = 0; j < k; ++j) {
          auto column = weighted.col(j).head(count);
          column = (weights * errors.col(j)).template cast<T>();
          sum(intercept, j) += column.template cast<double>().sum();
          sum(squares, j) += (weights * errors.col(j).square()).sum();
          sum(roots, j) += (weights * errors.col(j).abs().sqrt()).sum();
        }
        strip.accumulate(weighted.topRows(count), sum);
      });
      return sum;
    };
    // Each task's sum is added by one thread, so more outputs want fewer tasks.
    const Index task = Strip<T>::task_rows(*tiles, s);
    sum_blocks(table.size(),
               task * std::clamp<Index>(std::min(k / 4, table.size() / task / 16), 1, 8), term,
               total);

    total.row(s) = total.row(intercept);
    return NormalProduct{total.topRows(s + 1), total.row(squares).transpose(),
                         total.row(roots).transpose()};
  });
}

}  // namespace kernpress
