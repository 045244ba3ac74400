// How fast the kernel's spectrum decays, read off the pivots of half the landmarks. It costs an
// eighth of a factorisation, and only ever decides how to solve.
#pragma once

#include <algorithm>
#include <cmath>

#include "kernpress/passes/rows.hpp"

namespace kernpress {

class Decay {
 public:
  // For at least eight landmarks, in no particular order.
  Decay(const Rows& rows, const Algebra& algebra, const Landmarks& landmarks)
      : s_(landmarks.size()), m_(s_ / 2) {
    const Square gram = rows.gram(landmarks.subset(all_rows(m_)));
    const Vector diagonal = algebra.diagonal(gram);
    const Vector pivots =
        algebra.diagonal(factor_semidefinite(algebra, gram, 0, nullptr, kNugget * diagonal).factor);
    level_ = pivots.tail(m_ / 2).mean();
    power_ = std::max(0.0, std::log2(pivots.segment(m_ / 4, m_ / 4).mean() / level_));
    Vector last = pivots.cwiseQuotient(diagonal).tail(m_ / 8 + 1);
    last = last.array().isFinite().select(last, 0.0);
    std::nth_element(last.begin(), last.begin() + last.size() / 2, last.end());
    unexplained_ = last[last.size() / 2];
  }

  // The share of its variance that a typical point keeps, given half the landmarks.
  double unexplained() const { return unexplained_; }
  // Whether many of W's eigenvalues, once squared by the normal equations, are under the rounding.
  bool is_ill_conditioned() const { return unexplained_ < kRootOfRounding; }
  // Whether the other half of the landmarks add nothing to the span.
  bool is_rank_deficient() const { return unexplained_ < 10 * kNugget; }

  // Σ λ/(λ + ridge) over the eigenvalues of the kernel under the rows' distribution, if the i-th
  // is pivot i over i and pivots follow a power law. On real sets that is up to twice too high.
  double dimension(double ridge) const {
    double sum = 0;
    for (Index i = 1; i <= s_; ++i) {
      sum += 1 / (1 + ridge * i / level_ * std::pow(i / (0.75 * m_), power_));
    }
    return std::isfinite(sum) ? sum : s_;
  }

 private:
  // Enough above rounding that the factorisation succeeds at once.
  static constexpr double kNugget = 1e-12;
  // The normal matrix is rounded at 1e-14 of its diagonal.
  static constexpr double kRootOfRounding = 1e-7;

  Index s_, m_;           // all the landmarks, and the half that is factored
  double level_, power_;  // pivot i is about level·(i / 0.75m)^−power
  double unexplained_;
};

}  // namespace kernpress
