// The core's only use of OpenMP. Work is cut into tasks by problem size, never by thread count,
// and sums are taken in task order, so results do not depend on the number of threads.
#pragma once

#include <chrono>
#include <functional>

#include "kernpress/linalg/types.hpp"

namespace kernpress {

// OpenMP's current limit, capped by this thread's affinity.
int default_threads();

// While alive, sets how loops started by this thread run. `poll` is called on this thread a few
// times a second, and cancels the work by throwing.
class Execution {
 public:
  explicit Execution(int threads, std::function<void()> poll = {});
  ~Execution();
  Execution(const Execution&) = delete;
  Execution& operator=(const Execution&) = delete;

  int threads() const { return threads_; }
  void poll_if_due();

 private:
  int threads_;
  std::function<void()> poll_;
  std::chrono::steady_clock::time_point last_poll_;
  Execution* outer_;
};

// Runs task(start, size) over [0, count) in blocks. The first exception cancels the remaining
// blocks and is rethrown. Nested loops run serially.
void for_blocks(Index count, Index block, const std::function<void(Index, Index)>& task);

// Adds term(start, size) to `sum` for the same blocks, in order.
void sum_blocks(Index count, Index block, const std::function<Matrix(Index, Index)>& term,
                MatrixRef sum);

}  // namespace kernpress
