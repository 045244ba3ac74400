#include "kernpress/landmarks/sampling.hpp"

#include <algorithm>
#include <unordered_set>

#include "kernpress/linalg/random.hpp"

namespace kernpress {

Indices sample_distinct(const Rows& rows, const Vector& odds, Index count, std::uint64_t seed) {
  std::vector<std::pair<double, Index>> queue;
  queue.reserve(odds.size());
  for (Index i = 0; i < odds.size(); ++i) {
    if (odds[i] > 0) queue.emplace_back(random_unit(seed, i) / odds[i], i);
  }
  Indices drawn;
  std::unordered_set<std::uint64_t> seen;
  // Only the head of the queue is ordered and hashed; duplicate rows make it grow geometrically.
  auto head = queue.begin();
  for (Index batch = count + count / 4 + 1; head != queue.end(); batch *= 4) {
    const auto end = head + std::min<Index>(batch, queue.end() - head);
    std::nth_element(head, end - 1, queue.end());
    std::sort(head, end);
    Indices candidates;
    for (; head != end; ++head) candidates.push_back(head->second);
    const auto fingerprints = rows.fingerprints(candidates);
    for (std::size_t i = 0; i < candidates.size(); ++i) {
      if (seen.insert(fingerprints[i]).second) drawn.push_back(candidates[i]);
      if (static_cast<Index>(drawn.size()) == count) return drawn;
    }
  }
  return drawn;
}

namespace {

template <class Chances>
Indices keep(const Chances& chances, std::uint64_t seed) {
  Indices kept;
  for (Index i = 0; i < chances.size(); ++i) {
    if (random_unit(seed, i) <= chances[i]) kept.push_back(i);
  }
  return kept;
}

}  // namespace

Indices bernoulli_sample(Index n, double fraction, std::uint64_t seed) {
  return keep(Vector::Constant(n, fraction), seed);
}

Indices bernoulli_sample(const Vector& chances, std::uint64_t seed) { return keep(chances, seed); }

}  // namespace kernpress
