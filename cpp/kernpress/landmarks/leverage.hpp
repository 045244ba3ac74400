// Ridge leverage scores, diag(K(K + ridge·I)⁻¹) with K scaled by the roots of the weights,
// estimated by recursive sampling (Musco and Musco, 2017) in O(n·m²).
//
// Nested subsets of the rows grow to the whole. Row i of each is scored against m landmarks S drawn
// from the one before with chances p, as  wᵢ·(Kᵢᵢ − K_iS(K_SS + ridge·diag(p/w))⁻¹K_Si) / ridge.
// The ridge is the one at which the scores add up to what m landmarks can cover.
#pragma once

#include <optional>

#include "kernpress/passes/rows.hpp"

namespace kernpress {

struct Leverage {
  Vector scores;  // (n), in [0, 1]
  double ridge;
};

Leverage estimate_leverage(const Rows& rows, const Algebra& algebra, Index m, std::uint64_t seed);

// Upper bounds on the scores at a given ridge, which all hold with probability 1 − delta: Musco and
// Musco's Algorithm 2, with its halvings and constants. Nothing, if a level needs over
// `max_landmarks` landmarks.
std::optional<Vector> bound_leverage(const Rows& rows, const Algebra& algebra, double ridge,
                                     double delta, Index max_landmarks, std::uint64_t seed);

// Independent chances, from such bounds, at which the sample's Nyström approximation is within the
// ridge of the kernel matrix with probability 1 − delta (their Theorem 3).
Vector sufficient_chances(const Vector& bounds, double delta);

// Each row's weight times the variance that `landmarks` leave unexplained: the diagonal of the
// kernel matrix less its Nyström approximation.
Vector unexplained(const Rows& rows, const Algebra& algebra, const Landmarks& landmarks);

// The same, for the rows of highest score; zero for the rest.
Vector unexplained_at_highest(const Rows& rows, const Algebra& algebra, const Vector& scores,
                              const Indices& landmarks);

}  // namespace kernpress
