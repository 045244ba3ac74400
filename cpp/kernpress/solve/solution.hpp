// What the solvers take and give.
#pragma once

#include <chrono>
#include <limits>
#include <map>
#include <optional>
#include <string>

#include "kernpress/kernels/kernel.hpp"
#include "kernpress/linalg/algebra.hpp"

namespace kernpress {

struct SolveOptions {
  bool intercept = true;
  // Stop when the fitted values are within this fraction of √objective of the exact solution's.
  double tolerance = 0.05;
  int max_iterations = 100;
  // Of the tiles. Unset: float32 wherever its error is seen to be under the tolerance.
  std::optional<Precision> precision = std::nullopt;
  // Rows of the sketch. Unset: whichever is quickest. n or more gives the direct solve.
  std::optional<Index> buckets = std::nullopt;
  std::uint64_t seed = 0;
  // Memory beyond the solver's three matrices, in which a back end may keep kernel values.
  Index spare_bytes = std::numeric_limits<Index>::max();
};

struct SolveReport {
  std::string solver;  // "exact", "all", "direct" or "cg"
  Precision precision = Precision::float64;
  bool whitened = false;
  int iterations = 0;
  double residual = 0;
  bool converged = true;
  std::map<std::string, double> seconds = {};

  // Returns work(), and charges its time to `phase`.
  template <class Work>
  auto timed(const char* phase, const Work& work) {
    const auto start = std::chrono::steady_clock::now();
    auto result = work();
    const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
    seconds[phase] += elapsed.count();
    return result;
  }
};

struct Solution {
  Matrix coefficients;  // (s+1)×k, the intercept last
  SolveReport report;
  Matrix precisions = {};        // of the last rows, from an exact solve: see exact.hpp
  Matrix fitted = {};            // the predictions at the rows, from the solver on all of them
  Square factor = {};            // of an exact solve's system, if the outputs share one
  Vector log_determinants = {};  // of each output's system, as the solver on all rows estimates it
};

// Outputs that share an alpha share a factorisation.
inline std::map<double, Indices> group_by_alpha(const Vector& alphas, Index outputs) {
  if (alphas.size() != outputs || !(alphas.array() >= 0).all()) {
    throw std::invalid_argument("alpha must be " + std::to_string(outputs) +
                                " non-negative values, one per output");
  }
  std::map<double, Indices> groups;
  for (Index j = 0; j < outputs; ++j) groups[alphas[j]].push_back(j);
  return groups;
}

}  // namespace kernpress
