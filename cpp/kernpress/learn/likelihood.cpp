#include "kernpress/learn/likelihood.hpp"

#include "kernpress/kernels/sum_block.hpp"
#include "kernpress/kernels/sum_source.hpp"
#include "kernpress/learn/batch_gram.hpp"
#include "kernpress/linalg/inverse.hpp"
#include "kernpress/linalg/ldlt.hpp"
#include "kernpress/linalg/local_algebra.hpp"
#include "kernpress/linalg/lower_product.hpp"
#include "kernpress/linalg/parallel.hpp"
#include "kernpress/passes/products.hpp"
#include "kernpress/solve/loss.hpp"

namespace kernpress {
namespace {

// Rows of a batch whose factors' values are computed, kept and differentiated together.
constexpr Index kKeptRows = 16 * kBlockRows;

// With less noise than this fraction of a row's variance, float32 would distort the gradient by
// over about 1%.
constexpr double kMinNoiseForFloat32 = 2e-4;

// The terms of the likelihood that depend on the targets. With A = K + diag(noise) and P = A⁻¹
// less the intercept's part, a = Py, and the loss's derivative in A is ½(kP − Σ aaᵀ/scale).
struct TargetFit {
  Likelihood likelihood;  // so far without the derivative through A
  Matrix update;          // (n×(k + 1)): that derivative is ½(kA⁻¹ − update·updateᵀ)
};

Vector compute_noise(const Table& table, const Indices& rows, const Observations& observations) {
  Vector noise(rows.size());
  for (Index i = 0; i < noise.size(); ++i) noise[i] = observations.alpha / table.weight(rows[i]);
  return noise;
}

TargetFit fit_targets(const Table& table, const Indices& rows, const Observations& observations,
                      ConstMatrixRef factor) {
  const Index n = rows.size(), k = table.outputs;
  Matrix whitened = Matrix::Ones(n, k + 1);
  Vector scatter = Vector::Zero(k);
  double freedom = 0, log_determinant = 0;
  for (Index i = 0; i < n; ++i) {
    whitened.row(i).head(k) = table.target(rows[i]);
    log_determinant += std::log(factor(i, i));
    if (!observations.scatter) continue;
    scatter += Eigen::Map<const Vector>(observations.scatter + rows[i] * k, k) / observations.alpha;
    freedom += observations.freedom[rows[i]];
  }
  log_determinant += freedom * std::log(observations.alpha);
  solve_root(factor, whitened);
  const double length = whitened.col(k).norm();
  whitened.col(k) *= observations.intercept / length;
  for (Index j = 0; j < k; ++j)
    whitened.col(j) -= whitened.col(k).dot(whitened.col(j)) * whitened.col(k);
  if (observations.intercept) log_determinant += 2 * std::log(length);

  const double count = n - observations.intercept + freedom;
  Vector scales(k);
  for (Index j = 0; j < k; ++j) {
    const double sum_of_squares =
        std::max(whitened.col(j).squaredNorm() + scatter[j], kMinSumOfSquares);
    scales[j] = sum_of_squares / std::max(count, 1.0);
  }
  // With one scale, an easy output cannot outweigh the rest.
  if (observations.pooled) scales.setConstant(scales.mean());
  solve_root_transposed(factor, whitened);
  whitened.col(k) *= std::sqrt(k);
  Likelihood likelihood{0.5 * k * log_determinant, 0.5 * k * freedom, {}};
  for (Index j = 0; j < k; ++j) {
    whitened.col(j) /= std::sqrt(scales[j]);
    likelihood.loss += 0.5 * count * std::log(scales[j]);
    likelihood.log_alpha_derivative -= 0.5 * scatter[j] / scales[j];
  }
  return {likelihood, std::move(whitened)};
}

// Returns the likelihood but for its gradient in the kernel. Overwrites the zero matrix `weights`
// with the loss's derivatives in the entries of K's lower triangle.
template <class T>
Likelihood differentiate_likelihood(const Table& table, const Indices& rows,
                                    const Observations& observations, ConstRefOf<T> factor,
                                    Eigen::MatrixX<T>& weights) {
  const Index n = rows.size();
  TargetFit fit = fit_targets(table, rows, observations, factor.template cast<double>());
  const Eigen::MatrixX<T> update = fit.update.cast<T>();
  InverseRoot<T>(factor).add_inverse(table.outputs, weights.topLeftCorner(n, n));
  LowerProduct<T>().add(-1, update, update, weights.topLeftCorner(n, n));
  const Vector noise = compute_noise(table, rows, observations);
  for (Index j = 0; j < n; ++j) {
    std::fill_n(&weights(0, j), j, T{0});
    fit.likelihood.log_alpha_derivative += (weights(j, j) /= 2) * noise[j];
  }
  return fit.likelihood;
}

// The same from the lower triangle of K, which rounding may have left indefinite.
Likelihood differentiate_likelihood(const Table& table, const Indices& rows,
                                    const Observations& observations, const Square& gram,
                                    Matrix& weights) {
  const Vector noise = compute_noise(table, rows, observations);
  const Square factor = factor_semidefinite(LocalAlgebra(), gram, 0, nullptr, noise).factor;
  return differentiate_likelihood<double>(table, rows, observations, LocalSquare::of(factor),
                                          weights);
}

// Returns nothing if float32 is not precise enough for this batch.
std::optional<Likelihood> compute_fused_likelihood_in_float32(const Table& table,
                                                              const SumSource& source,
                                                              const Indices& rows,
                                                              const Observations& observations) {
  const Index n = rows.size();
  const Vector noise = compute_noise(table, rows, observations);
  fused::BatchGram<float> batch(source.kernel(), source.points(), rows);
  Eigen::MatrixXf factor = batch.create_padded_matrix(), weights = factor;
  batch.evaluate(factor);
  for (Index i = 0; i < n; ++i) {
    if (!(noise[i] >= kMinNoiseForFloat32 * factor(i, i))) return std::nullopt;
    factor(i, i) += noise[i];
  }
  if (!factor_ldlt<float>(factor.topLeftCorner(n, n))) return std::nullopt;
  Likelihood likelihood = differentiate_likelihood<float>(table, rows, observations,
                                                          factor.topLeftCorner(n, n), weights);
  likelihood.gradient = batch.differentiate(weights);
  if (!likelihood.gradient.allFinite()) return std::nullopt;
  return likelihood;
}

Likelihood compute_fused_likelihood(const Table& table, const SumSource& source,
                                    const Indices& rows, const Observations& observations) {
  if (observations.precision == Precision::float32) {
    if (auto likelihood = compute_fused_likelihood_in_float32(table, source, rows, observations))
      return *likelihood;
  }
  const Index n = rows.size();
  fused::BatchGram<double> batch(source.kernel(), source.points(), rows);
  Matrix matrix = batch.create_padded_matrix();
  batch.evaluate(matrix);
  const auto gram = std::make_shared<LocalSquare>(n);
  gram->view() = matrix.topLeftCorner(n, n);
  matrix.setZero();
  Likelihood likelihood = differentiate_likelihood(table, rows, observations, gram, matrix);
  likelihood.gradient = batch.differentiate(matrix);
  return likelihood;
}

Likelihood compute_sum_likelihood(const Table& table, const SumSource& source, const Indices& rows,
                                  const Observations& observations) {
  const SumKernel& kernel = source.kernel();
  const Index n = rows.size(), width = round_up(n, Lanes<double>::panel);
  const Mapped z(kernel, source.gather(rows).points);
  // Kept from call to call, since fresh memory would be faulted in anew at every step.
  thread_local std::vector<SumBlock<double>> kept;
  std::vector<SumBlock<double>>& blocks = kept;
  blocks.resize(ceil_div(n, kKeptRows));
  const auto gram = std::make_shared<LocalSquare>(n, width - n, kBlockRows);
  auto whole = gram->whole();
  for_blocks(n, kKeptRows, [&](Index start, Index size) {
    SumBlock<double>& block = blocks[start / kKeptRows];
    block.load(kernel, z, z.points.middleRows(start, size));
    block.evaluate(kernel.terms, &whole(0, start), whole.outerStride());
  });

  Matrix weights = Matrix::Zero(n, n);
  Likelihood likelihood = differentiate_likelihood(table, rows, observations, gram, weights);
  const FactorGradients factors = factor_gradients(kernel, z);
  const auto term = [&](Index start, Index size) {
    RowMatrix<double> by_column, symmetric = weights.middleRows(start, size);
    symmetric += weights.middleCols(start, size).transpose();
    return Matrix(blocks[start / kKeptRows].differentiate(factors, symmetric, by_column));
  };
  likelihood.gradient = Vector::Zero(kernel.parameters());
  sum_blocks(n, kKeptRows, term, likelihood.gradient);
  return likelihood;
}

Likelihood compute_formula_likelihood(const Table& table, const Indices& rows,
                                      const Observations& observations) {
  const Landmarks landmarks = table.source->gather(rows);
  const auto gram = std::make_shared<LocalSquare>(landmarks.size());
  auto view = gram->view();
  kernel_matrix(Table{table.source->over(landmarks)}, landmarks, view.data(), view.outerStride());
  Matrix weights = Matrix::Zero(rows.size(), rows.size());
  return differentiate_likelihood(table, rows, observations, gram, weights);
}

}  // namespace

std::vector<Likelihood> likelihoods(const Table& table, const std::vector<Indices>& batches,
                                    const Observations& observations) {
  std::vector<Likelihood> results(batches.size());
  const auto* sum = dynamic_cast<const SumSource*>(table.source.get());
  bool is_fused = sum;
  for (std::size_t t = 0; is_fused && t < sum->kernel().terms.size(); ++t)
    is_fused = fused::is_fusable(sum->kernel(), sum->kernel().terms[t]);
  for_blocks(batches.size(), 1, [&](Index b, Index) {
    results[b] = sum ? (is_fused ? compute_fused_likelihood : compute_sum_likelihood)(
                           table, *sum, batches[b], observations)
                     : compute_formula_likelihood(table, batches[b], observations);
  });
  return results;
}

Likelihood compute_mixture_likelihood(const Table& table, const float* grams,
                                      const Vector& amplitudes, const Observations& observations) {
  const Index n = table.source->rows(), terms = amplitudes.size();
  const auto get_lower_column = [&](Index t, Index j) {
    return Eigen::Map<const Eigen::VectorXf>(grams + (t * n + j) * n + j, n - j).cast<double>();
  };
  const auto gram = std::make_shared<LocalSquare>(n);
  auto view = gram->view();
  for_blocks(n, kKeptRows, [&](Index start, Index size) {
    for (Index j = start; j < start + size; ++j) {
      view.col(j).setZero();
      for (Index t = 0; t < terms; ++t)
        view.col(j).tail(n - j) += amplitudes[t] * get_lower_column(t, j);
    }
  });
  Matrix weights = Matrix::Zero(n, n);
  Likelihood likelihood = differentiate_likelihood(table, all_rows(n), observations, gram, weights);
  const auto contract = [&](Index start, Index size) {
    Matrix sums = Matrix::Zero(terms, 1);
    for (Index j = start; j < start + size; ++j) {
      for (Index t = 0; t < terms; ++t)
        sums(t) += amplitudes[t] * weights.col(j).tail(n - j).dot(get_lower_column(t, j));
    }
    return sums;
  };
  likelihood.gradient = Vector::Zero(terms);
  sum_blocks(n, kKeptRows, contract, likelihood.gradient);
  return likelihood;
}

}  // namespace kernpress
