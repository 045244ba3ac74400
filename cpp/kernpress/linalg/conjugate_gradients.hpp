// Preconditioned conjugate gradients for least squares: minimises f(x) = xᵀAx − 2bᵀx + c ≥ 0,
// for each column of x separately, with one product per iteration for all of them.
#pragma once

#include <functional>

#include "kernpress/linalg/types.hpp"

namespace kernpress {

using LinearMap = std::function<Matrix(const Matrix&)>;

struct Iterate {
  Matrix x;          // (size×k)
  Matrix residual;   // b − Ax
  Vector objective;  // f(x), per column, less any part that is not to count
};

struct CgOptions {
  // rᵀP⁻¹r estimates f(x) − min f. A column is done when that is at most tolerance²·(f(x) + floor).
  double tolerance;
  Vector floor;
  int max_iterations;
  // Whether the last step may be taken on a forecast, which leaves all but `x` one step behind.
  bool may_foresee = false;
  // If set, it replaces that estimate: given each iterate and its P⁻¹r, it returns what to compare
  // with the tolerance, per column.
  std::function<Eigen::ArrayXd(const Iterate&, const Matrix&)> distance = {};
};

enum class CgStatus {
  converged,
  // f fell so far that the rounding in the updated residual matters: recompute it and call again.
  stale,
  limit,
  // Rounding has made A look indefinite.
  breakdown,
};

struct CgSummary {
  CgStatus status;
  int iterations;
  double residual;  // the largest √(rᵀP⁻¹r / (f + floor)), to be compared with the tolerance
  double first_residual;
};

CgSummary conjugate_gradients(const LinearMap& apply, const LinearMap& precondition,
                              const CgOptions& options, Iterate& iterate);

}  // namespace kernpress
