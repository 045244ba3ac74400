// Solves with a (sketched) normal matrix plus its penalty. The intercept's row and column are
// eliminated by hand, so that a back end only ever factors s×s matrices.
#pragma once

#include "kernpress/passes/rows.hpp"

namespace kernpress {

class Preconditioner {
 public:
  // The penalty is alpha·gram, or alpha·I if `gram` is null. The normal matrix's diagonal is raised
  // by the share `damping`.
  Preconditioner(const Algebra& algebra, const NormalMatrix& normal, const Square& gram,
                 double alpha, bool intercept, double damping = 0)
      : algebra_(algebra),
        alpha_(alpha),
        s_(normal.border.rows() - 1),
        factor_(factor_semidefinite(
            algebra, normal.matrix, alpha, gram,
            damping * algebra.diagonal(normal.matrix).array() + (gram ? 0 : alpha))),
        coupling_(Vector::Zero(s_)) {
    if (!intercept) return;
    coupling_ = algebra.solve_root(factor_.factor, normal.border.topLeftCorner(s_, 1), false);
    const double corner = normal.border(s_, 0);
    const double pivot = std::max(corner - coupling_.squaredNorm(), 0.0) + factor_.shift * corner;
    intercept_pivot_ = pivot / corner;
    inverse_pivot_ = pivot > 0 ? 1 / pivot : 0;
  }

  double alpha() const { return alpha_; }
  // As fractions of their diagonal entries.
  double min_pivot() const { return factor_.min_pivot; }
  double intercept_pivot() const { return intercept_pivot_; }

  // Whether some pivot is little more than what the factorisation added to the diagonal.
  bool leans_on_shift() const {
    constexpr double kLittleMore = 4;
    return factor_.min_pivot < kLittleMore * factor_.shift;
  }

  // v is (s+1)×k. Without an intercept, the last row of the result is zero.
  Matrix solve(const Matrix& v) const {
    Matrix half = algebra_.solve_root(factor_.factor, v.topRows(s_), false);
    Matrix solution(s_ + 1, v.cols());
    solution.row(s_) = (v.row(s_) - coupling_.transpose().lazyProduct(half)) * inverse_pivot_;
    half -= coupling_.lazyProduct(solution.row(s_));
    solution.topRows(s_) = algebra_.solve_root(factor_.factor, half, true);
    return solution;
  }

  // The Cholesky factor of the matrix that is left once the intercept is eliminated, in O(s²).
  // That matrix is R(I − vvᵀ)Rᵀ, and the middle one has a factor in closed form (Gill, Golub,
  // Murray and Saunders, 1974).
  Matrix reduced_root() const {
    Matrix root = root_of(algebra_, factor_.factor);
    const Vector v = coupling_ * std::sqrt(intercept_pivot_ * inverse_pivot_);
    Vector later = Vector::Zero(s_);  // Σ vᵢ·R.col(i) over i > j
    double rest = intercept_pivot_;   // 1 − Σ vᵢ² over i ≤ j
    for (Index j = s_ - 1; j >= 0; --j) {
      const double before = rest + v[j] * v[j];
      const Vector column = root.col(j);
      root.col(j) = (rest * column - v[j] * later) / std::sqrt(rest * before);
      later += v[j] * column;
      rest = before;
    }
    return root;
  }

 private:
  const Algebra& algebra_;
  double alpha_;
  Index s_;
  ShiftedFactor factor_;
  Vector coupling_;
  double inverse_pivot_ = 0, intercept_pivot_ = 1;
};

}  // namespace kernpress
