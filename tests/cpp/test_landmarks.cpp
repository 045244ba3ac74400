#include <set>

#include "kernpress/landmarks/sampling.hpp"
#include "kernpress/landmarks/selection.hpp"
#include "kernpress/linalg/local_algebra.hpp"
#include "kernpress/linalg/parallel.hpp"
#include "reference.hpp"

namespace kernpress::test {

Indices select(const Problem& problem, Index budget, Strategy strategy, std::uint64_t seed = 0) {
  return select_landmarks(problem.rows(), LocalAlgebra(), budget, {strategy, 0.1, seed}).rows;
}

class EveryStrategy : public testing::TestWithParam<Strategy> {};

TEST_P(EveryStrategy, DrawsDistinctRowsOfPositiveWeight) {
  // Rows repeat with period 50, and every copy of the first ten has no weight.
  Problem problem(600, 1);
  for (Index i = 0; i < 600; ++i) {
    problem.x.row(i) = problem.x.row(i % 50);
    if (i % 50 < 10) problem.weights[i] = 0;
  }
  for (Index budget : {1, 39, 40, 41, 1000}) {
    SCOPED_TRACE(budget);
    const Selection selection =
        select_landmarks(problem.rows(), LocalAlgebra(), budget, {GetParam(), 0.1, 0});
    std::set<Index> originals;
    for (Index row : selection.rows) originals.insert(row % 50);
    ASSERT_EQ(static_cast<Index>(selection.rows.size()), std::min<Index>(budget, 40));
    EXPECT_EQ(originals.size(), selection.rows.size());
    EXPECT_GE(*originals.begin(), 10);
    EXPECT_EQ(selection.complete, budget >= 40);
  }
  EXPECT_THROW(select(problem, 0, GetParam()), std::invalid_argument);
}

TEST_P(EveryStrategy, DependsOnTheSeedAndNotOnTheThreadCount) {
  const Problem problem(900, 2);
  const auto select_with = [&](int threads, std::uint64_t seed) {
    const Execution execution(threads);
    return select(problem, 40, GetParam(), seed);
  };
  EXPECT_EQ(select_with(1, 7), select_with(3, 7));
  EXPECT_NE(select_with(1, 7), select_with(1, 8));
}

INSTANTIATE_TEST_SUITE_P(Selection, EveryStrategy,
                         testing::Values(Strategy::uniform, Strategy::leverage, Strategy::guided));

TEST(Leverage, FindsAnIsolatedRow) {
  Problem problem(2000, 1);
  problem.kernel = {"rbf", Vector::Constant(3, 0.2)};
  problem.x(1234, 0) = 50;
  const Indices drawn = select(problem, 100, Strategy::leverage);
  EXPECT_EQ(std::count(drawn.begin(), drawn.end(), 1234), 1);
}

TEST(Thinning, GivesNestedSubsetsOfTheRightSize) {
  const Indices large = bernoulli_sample(10'000, 0.5, 1), small = bernoulli_sample(10'000, 0.1, 1);
  EXPECT_TRUE(std::includes(large.begin(), large.end(), small.begin(), small.end()));
  EXPECT_NEAR(small.size(), 1000, 150);  // five standard deviations
}

}  // namespace kernpress::test
