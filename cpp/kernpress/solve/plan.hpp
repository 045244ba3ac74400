// How a Nyström problem is to be solved. A plan is a value, computed from the problem alone and so
// the same on every machine. Nothing edits one: each of a few fallbacks gives a new plan.
#pragma once

#include <memory>
#include <optional>

#include "kernpress/passes/rows.hpp"
#include "kernpress/solve/decay.hpp"
#include "kernpress/solve/solution.hpp"

namespace kernpress {

// The solver's own error may add this share to the variance of the fit, which noise in the targets
// puts at about (effective dimension)/n of the objective.
constexpr double kShareOfVariance = 0.2;

struct RidgeProblem {
  const Rows* rows;
  const Algebra& algebra;
  const SolveOptions options;
  bool cached = false;         // whether the rows read kernel values back instead of computing them
  double total_weight = 0;     // Σw
  Vector target_squares = {};  // Σw·y², per output
};

// What one call of the solver asks for.
struct Request {
  double min_alpha;  // needs the largest sketch
  Index solves;      // one for each distinct alpha
};

// The landmarks whose coefficients are solved for, and what is known of their Gram matrix W.
struct Basis {
  std::shared_ptr<const Landmarks> landmarks;
  // Their positions among the given landmarks, then the intercept's. Other coefficients stay zero.
  Indices kept;
  std::optional<Decay> decay;
  bool needs_whitening;

  Index size() const { return landmarks->size(); }
};

struct Plan {
  std::shared_ptr<const Basis> basis;
  Index buckets;        // rows of the sketch; n gives the direct solve
  Precision precision;  // of the kernel values; always float64 if whitened
  bool whitened;
  // Whether float64 was chosen only because it spares a direct solve the pass that checks it.
  bool float64_for_speed = false;
};

// In order of cost.
enum class Fallback {
  float64,        // float32's rounding is over the tolerance, or has stalled the iteration
  larger_sketch,  // the iteration is slow
  whiten,         // the normal equations have lost the answer, even in float64
};

// Also returns the basis's Gram matrix. Charges its time to `report`.
std::pair<std::shared_ptr<const Basis>, Square> choose_basis(
    const RidgeProblem& problem, std::shared_ptr<const Landmarks> landmarks, double alpha,
    SolveReport& report);

// Whether the most accurate route (direct, in float64) is cheap enough to take without comparing.
bool is_small(Index n, Index s);

// That route. `gram_pivot` is the least pivot of W, as a fraction of its diagonal entry.
Plan small_plan(const RidgeProblem& problem, std::shared_ptr<const Basis> basis, double gram_pivot);

// Direct or iterative, whichever counts fewer flops.
Plan quickest_plan(const RidgeProblem& problem, std::shared_ptr<const Basis> basis,
                   const Request& request);

Plan fall_back(const RidgeProblem& problem, const Plan& plan, const Request& request,
               Fallback fallback);

// The same sketch, of whitened features.
Plan with_whitening(const Plan& plan);

// For when rows are added, after which the normal matrix is only a preconditioner.
Plan with_more_rows(const Plan& plan);

// A plan with a new sketch, if a ridge path has reached alphas too small for the present one.
std::optional<Plan> resize_for_path(const RidgeProblem& problem, const Plan& plan,
                                    const Request& request);

}  // namespace kernpress
