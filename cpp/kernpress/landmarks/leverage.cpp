#include "kernpress/landmarks/leverage.hpp"

#include <algorithm>

#include "kernpress/landmarks/sampling.hpp"
#include "kernpress/linalg/random.hpp"

namespace kernpress {
namespace {

// Each subset is this many times the one before: all together cost a third more than the last.
constexpr double kGrowth = 4;
// Landmarks per unit of effective dimension.
constexpr double kOversampling = 3;
constexpr Index kCandidatesPerLandmark = 16;
// What is left of a row's variance is a difference, and noise below this fraction.
constexpr double kVarianceNoise = 1e-15;

// Landmarks with the factor of their regularised Gram matrix. Empty at first.
struct Dictionary {
  Landmarks landmarks;
  Square factor;
};

// Each row's weight times the variance that the dictionary leaves unexplained.
Vector unexplained(const Rows& rows, const Dictionary& dictionary) {
  Vector variance = rows.diagonal();
  if (dictionary.factor) {
    variance = (variance - rows.whitened_norms(dictionary.landmarks, dictionary.factor))
                   .cwiseMax(kVarianceNoise * variance);
  }
  variance.array() *= rows.weights().array();
  return variance;
}

Leverage score(const Rows& rows, const Dictionary& dictionary, Index m) {
  Vector variance = unexplained(rows, dictionary);
  const double ridge = kOversampling * variance.sum() / m;
  if (!std::isfinite(ridge)) throw_overflow();
  if (ridge > 0) variance = (variance / ridge).cwiseMin(1.0);
  return {std::move(variance), ridge};
}

Indices highest(const Vector& scores, Index count) {
  Indices rows = all_rows(scores.size());
  count = std::min(count, scores.size());
  std::nth_element(rows.begin(), rows.begin() + count - 1, rows.end(),
                   [&](Index a, Index b) { return scores[a] > scores[b]; });
  return {rows.begin(), rows.begin() + count};
}

Dictionary make_dictionary(const Rows& rows, const Algebra& algebra, Landmarks landmarks,
                           const Vector& ridge) {
  Square factor = factor_semidefinite(algebra, rows.gram(landmarks), 0, nullptr, ridge).factor;
  return {std::move(landmarks), std::move(factor)};
}

Dictionary draw_dictionary(const Rows& rows, const Algebra& algebra, const Leverage& leverage,
                           Index m, std::uint64_t seed) {
  const Indices drawn = sample_distinct(rows, leverage.scores, m, seed);
  if (drawn.empty()) return {};
  const Vector chances = (kOversampling * leverage.scores(drawn)).cwiseMin(1.0);
  const Vector ridge = leverage.ridge * chances.cwiseQuotient(rows.weights()(drawn));
  return make_dictionary(rows, algebra, rows.gather(drawn), ridge);
}

}  // namespace

Leverage estimate_leverage(const Rows& rows, const Algebra& algebra, Index m, std::uint64_t seed) {
  const auto fraction = [](int level) { return std::pow(kGrowth, -level); };
  int level = 1;
  while (rows.size() * fraction(level) > kGrowth * m) ++level;
  Dictionary dictionary;
  for (; level > 0; --level) {
    const auto part = rows.subset(bernoulli_sample(rows.size(), fraction(level), seed));
    dictionary =
        draw_dictionary(*part, algebra, score(*part, dictionary, m), m, random_bits(~seed, level));
  }
  return score(rows, dictionary, m);
}

Vector sufficient_chances(const Vector& bounds, double delta) {
  return (16 * std::log(std::max(bounds.sum(), 1.0) / delta) * bounds).cwiseMin(1.0);
}

std::optional<Vector> bound_leverage(const Rows& rows, const Algebra& algebra, double ridge,
                                     double delta, Index max_landmarks, std::uint64_t seed) {
  // A sample of a random half understates the whole, so scores against it overstate. Each level
  // spends half of what is left of delta on making that sample good to within the factor 3/2.
  const Indices half = bernoulli_sample(rows.size(), 0.5, seed);
  const auto part = rows.subset(half);
  Vector chances = Vector::Ones(part->size());
  if (rows.size() > 192 * std::log(2 / delta)) {
    const auto inner =
        bound_leverage(*part, algebra, ridge, delta / 2, max_landmarks, random_bits(~seed, 0));
    if (!inner) return std::nullopt;
    chances = sufficient_chances(*inner, delta / 2);
  }
  const Indices drawn = bernoulli_sample(chances, random_bits(~seed, 1));
  if (static_cast<Index>(drawn.size()) > max_landmarks) return std::nullopt;
  Dictionary dictionary;
  if (!drawn.empty()) {
    const Vector ridges = ridge * chances(drawn).cwiseQuotient(part->weights()(drawn));
    dictionary = make_dictionary(*part, algebra, part->gather(drawn), ridges);
  }
  return (1.5 / ridge * unexplained(rows, dictionary)).cwiseMin(1.0);
}

Vector unexplained(const Rows& rows, const Algebra& algebra, const Landmarks& landmarks) {
  return unexplained(rows,
                     make_dictionary(rows, algebra, landmarks, Vector::Zero(landmarks.size())));
}

Vector unexplained_at_highest(const Rows& rows, const Algebra& algebra, const Vector& scores,
                              const Indices& landmarks) {
  const Index count = static_cast<Index>(landmarks.size());
  const Indices candidates = highest(scores, kCandidatesPerLandmark * count);
  Vector variance = Vector::Zero(rows.size());
  variance(candidates) = unexplained(*rows.subset(candidates), algebra, rows.gather(landmarks));
  return variance;
}

}  // namespace kernpress
