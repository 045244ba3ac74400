#include "kernpress/landmarks/greedy.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

#include "kernpress/linalg/cholesky.hpp"
#include "kernpress/linalg/inverse.hpp"
#include "kernpress/linalg/ldlt.hpp"
#include "kernpress/linalg/lower_product.hpp"
#include "kernpress/linalg/parallel.hpp"
#include "kernpress/linalg/products.hpp"
#include "kernpress/linalg/shapes.hpp"

namespace kernpress {
namespace {

// Once orthogonalisation leaves a vector less than this fraction of its squared norm, the rest is
// rounding error. Backward elimination works on an inverse, which has more of it.
constexpr double kMinForwardNorm = 1e-12, kMinBackwardNorm = 1e-10;

// Subtracts row j of left·rightᵀ from column `step` of `out`, using their first `step` columns.
void subtract_earlier_steps(const Matrix& left, const Matrix& right, Index j, Index step,
                            Matrix& out) {
  Matrix weights(step, 1);
  for (Index i = 0; i < step; ++i) weights(i, 0) = left(j, i);
  add_product(-1, right.leftCols(step), weights, out.middleCols(step, 1));
}

// Row j is the unit vector in feature space that is orthogonal to every landmark but j. The
// result is R⁻ᵀ with its rows normalised, and so upper triangular.
Matrix compute_dual_directions(ConstMatrixRef root) {
  const Index s = root.rows();
  Matrix directions = InverseRoot<double>(convert_to_ldlt(root)).to_matrix();
  Vector squared_norms = Vector::Zero(s), diagonal(s);
  for (Index j = 0; j < s; ++j) {
    diagonal[j] = directions(j, j);
    for (Index i = 0; i <= j; ++i) {
      // A unit diagonal keeps the squares within range at any scale of the kernel.
      directions(i, j) /= diagonal[i];
      squared_norms[i] += directions(i, j) * directions(i, j);
    }
  }
  for (Index i = 0; i < s; ++i) diagonal[i] = 1 / std::sqrt(squared_norms[i]);
  for (Index j = 0; j < s; ++j) {
    for (Index i = 0; i <= j; ++i) directions(i, j) *= diagonal[i];
  }
  return directions;
}

}  // namespace

Indices select_forward(ConstMatrixRef metric, Matrix correlations, Index count) {
  const Index s = metric.rows(), k = correlations.cols();
  require_shape("metric", metric, s, s);
  require_shape("correlations", correlations, s, k);
  count = std::clamp<Index>(count, 0, s);
  Matrix gram = Matrix::Zero(s, s);  // MMᵀ, in its lower triangle
  LowerProduct update;
  for (Index start = 0; start < s; start += kTile) {
    const ConstMatrixRef panel = metric.block(start, start, s - start, std::min(kTile, s - start));
    update.add(1, panel, panel, gram.bottomRightCorner(s - start, s - start));
  }

  // A pivoted Cholesky factorisation of MMᵀ. `norms` (squared) and `correlations` are those of each
  // candidate's component that is orthogonal to the selected ones.
  Matrix factor(s, count);
  Vector norms(s), min_norms(s);
  for (Index i = 0; i < s; ++i) norms[i] = gram(i, i), min_norms[i] = kMinForwardNorm * norms[i];
  Indices selected;
  for (Index step = 0; step < count; ++step) {
    Vector squares = Vector::Zero(s);
    for (Index j = 0; j < k; ++j) squares += correlations.col(j).cwiseAbs2();
    Index best = -1;
    double max_gain = -1;
    for (Index i = 0; i < s; ++i) {
      const double gain = squares[i] / norms[i];
      if (norms[i] > min_norms[i] && gain > max_gain) best = i, max_gain = gain;
    }
    if (best < 0) break;
    selected.push_back(best);

    const double length = std::sqrt(norms[best]);
    for (Index i = 0; i < s; ++i) factor(i, step) = gram(std::max(i, best), std::min(i, best));
    subtract_earlier_steps(factor, factor, best, step, factor);
    factor.col(step) /= length;
    for (Index j = 0; j < k; ++j) {
      correlations.col(j) -= (correlations(best, j) / length) * factor.col(step);
    }
    norms -= factor.col(step).cwiseAbs2();
    norms[best] = 0;
  }
  return selected;
}

Indices eliminate_backward(ConstMatrixRef root, ConstMatrixRef normal, Index count) {
  const Index s = root.rows();
  require_shape("normal", normal, s, s);
  count = std::clamp<Index>(count, 0, s);
  // Removing landmark j removes its direction u from the features, and uᵀFᵀFu from the trace.
  const Matrix directions = compute_dual_directions(root);
  Matrix images = Matrix::Zero(s, s);  // directions·normal
  for_blocks(s, kTile, [&](Index start, Index size) {
    add_product(1, directions.block(start, start, size, s - start), normal.bottomRows(s - start),
                images.middleRows(start, size));
  });
  Vector first_losses = Vector::Zero(s);
  for (Index j = 0; j < s; ++j) {
    for (Index i = 0; i <= j; ++i) first_losses[i] += directions(i, j) * images(i, j);
  }
  const Index m = std::min(2 * count, s);
  Indices candidates = all_rows(s);
  std::partial_sort(candidates.begin(), candidates.begin() + m, candidates.end(),
                    [&](Index a, Index b) { return first_losses[a] < first_losses[b]; });

  Matrix u(m, s), image(m, s), overlaps = Matrix::Zero(m, m), moments = Matrix::Zero(m, m);
  for (Index j = 0; j < s; ++j) {
    for (Index i = 0; i < m; ++i) {
      u(i, j) = directions(candidates[i], j);
      image(i, j) = images(candidates[i], j);
    }
  }
  add_product_bt(1, u, u, overlaps);
  add_product_bt(1, image, u, moments);

  // Each removal orthogonalises the other directions against its own. With the columns p and c of
  // that step, `overlaps` falls by ppᵀ and `moments` by pcᵀ + cpᵀ. Only their diagonals are kept
  // up to date, and a step computes the one column that it needs.
  Matrix projections = Matrix::Zero(m, count), corrections = Matrix::Zero(m, count);
  Vector norms(m), losses(m);
  for (Index i = 0; i < m; ++i) norms[i] = overlaps(i, i), losses[i] = moments(i, i);
  Indices removed;
  for (Index step = 0; step < count; ++step) {
    const auto get_loss = [&](Index i) { return losses[i] / std::max(norms[i], kMinBackwardNorm); };
    Index best = 0;
    for (Index i = 1; i < m; ++i) best = get_loss(i) < get_loss(best) ? i : best;
    removed.push_back(candidates[best]);
    if (norms[best] > kMinBackwardNorm) {
      const double length = std::sqrt(norms[best]);
      auto p = projections.col(step), c = corrections.col(step);
      p = overlaps.col(best);
      c = moments.col(best);
      subtract_earlier_steps(projections, projections, best, step, projections);
      subtract_earlier_steps(corrections, projections, best, step, corrections);
      subtract_earlier_steps(projections, corrections, best, step, corrections);
      p /= length;
      c /= length;
      c -= (c[best] / length / 2) * p;
      for (Index i = 0; i < m; ++i) norms[i] -= p[i] * p[i], losses[i] -= 2 * p[i] * c[i];
    }
    losses[best] = std::numeric_limits<double>::infinity();
  }
  return removed;
}

}  // namespace kernpress
