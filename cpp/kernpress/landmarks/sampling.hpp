// Drawing rows.
#pragma once

#include "kernpress/passes/rows.hpp"

namespace kernpress {

// Up to `count` rows of distinct content and positive odds, in the order drawn, so that each
// prefix is a sample too. A row's chance is about proportional to its odds until it reaches one
// (priority sampling: Duffield, Lund and Thorup, 2007).
Indices sample_distinct(const Rows& rows, const Vector& odds, Index count, std::uint64_t seed);

// Each of n rows with probability `fraction`. With one seed, smaller fractions give nested subsets.
Indices bernoulli_sample(Index n, double fraction, std::uint64_t seed);

// Each row with its own chance.
Indices bernoulli_sample(const Vector& chances, std::uint64_t seed);

}  // namespace kernpress
