#include <atomic>
#include <thread>

#include "kernpress/linalg/parallel.hpp"
#include "reference.hpp"

namespace kernpress::test {

TEST(Parallel, NestedLoopsVisitEveryIndexOnce) {
  const Execution execution(3);
  for (Index count : {0, 1, 7, 100}) {
    std::vector<int> visits(count);
    for_blocks(count, 7, [&](Index start, Index size) {
      for_blocks(size, 1, [&](Index i, Index) { ++visits.at(start + i); });
    });
    EXPECT_EQ(visits, std::vector<int>(count, 1));
  }
}

TEST(Parallel, AnExceptionCancelsTheLoopAndReachesTheCaller) {
  for (int threads : {1, 3}) {
    const Execution execution(threads);
    std::atomic<int> started{0};
    const auto task = [&](Index, Index) {
      ++started;
      throw std::domain_error("task");
    };
    EXPECT_THROW(for_blocks(1000, 1, task), std::domain_error);
    EXPECT_LE(started, threads);
  }
}

TEST(Parallel, PollingRunsOnTheCallingThreadAndCancels) {
  for (int threads : {1, 3}) {
    const Execution execution(threads, [caller = std::this_thread::get_id()] {
      EXPECT_EQ(std::this_thread::get_id(), caller);
      throw std::domain_error("poll");
    });
    std::atomic<int> started{0};
    const auto task = [&](Index, Index) {
      ++started;
      std::this_thread::sleep_for(std::chrono::milliseconds(10));
    };
    EXPECT_THROW(for_blocks(2000, 1, task), std::domain_error);
    EXPECT_LT(started, 2000);
  }
}

TEST(Parallel, SumsAreTakenInTaskOrder) {
  // The larger terms need several waves.
  for (Index rows : {3, 100'000}) {
    const auto term = [&](Index start, Index) { return random_matrix(rows, 1, start); };
    Matrix expected = Matrix::Ones(rows, 1);
    for (Index start = 0; start < 49; start += 2) expected += term(start, 2);
    for (int threads : {1, 2, 3}) {
      const Execution execution(threads);
      Matrix sum = Matrix::Ones(rows, 1);
      sum_blocks(49, 2, term, sum);
      EXPECT_EQ(error(sum, expected), 0) << threads << " threads";
    }
  }
}

}  // namespace kernpress::test
