// Ridge regression on the span of s landmarks: minimises ‖√Ω(Ca + b − y)‖² + alpha·aᵀWa.
//
// One pass forms the normal matrix of a sketch of the rows. Its LDLᵀ factor gives the starting
// point and the preconditioner for conjugate gradients (KRILL: Díaz, Epperly, Frangella, Tropp and
// Webber, 2023). With a bucket for each row that is the direct solve, and the iteration only
// confirms it. Normal equations square the condition number, so where that would lose the answer
// the features are first whitened by W's factor, in float64.
//
// plan.hpp chooses the route and lists the fallbacks, and normal_equations.hpp holds the matrices.
#pragma once

#include <memory>

#include "kernpress/passes/rows.hpp"
#include "kernpress/solve/solution.hpp"

namespace kernpress {

class NystromSolver {
 public:
  // Borrows `rows` and `algebra`. Holds at most three s×s matrices, and what the rows cache.
  NystromSolver(const Rows& rows, const Algebra& algebra, Landmarks landmarks,
                const SolveOptions& options);
  NystromSolver(NystromSolver&&) noexcept;
  ~NystromSolver();

  // One alpha per output. Later calls walk a ridge path: they reuse the normal matrix, and start
  // from the last solution.
  Solution solve(const Vector& alphas);

  // From now on solve for `rows`, which have a few more rows, or other targets and like weights.
  // The normal matrix of the present ones goes on serving as the preconditioner.
  void extend_rows(const Rows& rows);

 private:
  class Path;
  std::unique_ptr<Path> path_;
};

}  // namespace kernpress
