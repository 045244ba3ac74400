#include "kernpress/text/sparse_ridge.hpp"

#include <stdexcept>

#include "kernpress/linalg/parallel.hpp"

namespace kernpress {
namespace {

// The values of this many problems fill one cache line.
constexpr Index kProblems = 8;

using Pack = Eigen::Array<double, kProblems, 1>;
using Packs = std::vector<Pack>;

Pack dot(const Packs& a, const Packs& b) {
  Pack sum = Pack::Zero();
  for (std::size_t g = 0; g < a.size(); ++g) sum += a[g] * b[g];
  return sum;
}

Pack divide(const Pack& a, const Pack& b) { return (b > 0).select(a / b, 0.0); }

Packs solve_pack(const SparsePoints& documents, const Packs& targets, const Packs& weights,
                 double alpha, double tol, int max_iterations) {
  Packs solution(documents.cols, Pack::Zero()), residual = solution, product = solution;
  for (Index i = 0; i < documents.rows; ++i) {
    const Pack weighted = weights[i] * targets[i];
    documents.for_entries(i, [&](Index g, double value) { residual[g] += value * weighted; });
  }
  Packs direction = residual;
  Pack norms = dot(residual, residual);
  const Pack max_norms = tol * tol * norms;
  for (int step = 0; step < max_iterations && (norms > max_norms).any(); ++step) {
    // product = (XᵀΩX + alpha·I)·direction
    for (Index g = 0; g < documents.cols; ++g) product[g] = alpha * direction[g];
    for (Index i = 0; i < documents.rows; ++i) {
      Pack score = Pack::Zero();
      documents.for_entries(i, [&](Index g, double value) { score += value * direction[g]; });
      score *= weights[i];
      documents.for_entries(i, [&](Index g, double value) { product[g] += value * score; });
    }
    const Pack length = (norms > max_norms).select(divide(norms, dot(direction, product)), 0.0);
    for (Index g = 0; g < documents.cols; ++g) {
      solution[g] += length * direction[g];
      residual[g] -= length * product[g];
    }
    const Pack new_norms = dot(residual, residual), ratio = divide(new_norms, norms);
    for (Index g = 0; g < documents.cols; ++g) direction[g] = residual[g] + ratio * direction[g];
    norms = new_norms;
  }
  return solution;
}

}  // namespace

Matrix solve_sparse_ridge(const SparsePoints& documents, ConstMatrixRef targets,
                          ConstMatrixRef weights, double alpha, double tol, int max_iterations) {
  const Index n = documents.rows;
  if (targets.rows() != n || weights.rows() != n || weights.cols() != targets.cols()) {
    throw std::invalid_argument("targets and weights must have one shape, with the documents' " +
                                std::to_string(n) + " rows");
  }
  Matrix solutions(documents.cols, targets.cols());
  for_blocks(targets.cols(), kProblems, [&](Index start, Index size) {
    Packs own_targets(n, Pack::Zero()), own_weights = own_targets;
    for (Index c = 0; c < size; ++c) {
      for (Index i = 0; i < n; ++i) {
        own_targets[i][c] = targets(i, start + c);
        own_weights[i][c] = weights(i, start + c);
      }
    }
    const Packs solved =
        solve_pack(documents, own_targets, own_weights, alpha, tol, max_iterations);
    for (Index c = 0; c < size; ++c)
      for (Index g = 0; g < documents.cols; ++g) solutions(g, start + c) = solved[g][c];
  });
  return solutions;
}

}  // namespace kernpress
