#include "kernpress/linalg/parallel.hpp"

#include <omp.h>

#include <algorithm>
#include <atomic>
#include <exception>

#ifdef __SSE2__
#include <xmmintrin.h>
#endif
// libgomp's pool does not survive a fork, and the child would wait on it forever. LLVM's runtime,
// whose header defines the second macro, sees to its own.
#if !defined(_WIN32) && !defined(KMP_VERSION_MAJOR)
#define KERNPRESS_PAUSE_AT_FORK
#include <pthread.h>
#endif

namespace kernpress {
namespace {

constexpr std::chrono::milliseconds kPollInterval{100};

thread_local Execution* current = nullptr;

#ifdef KERNPRESS_PAUSE_AT_FORK
[[maybe_unused]] const int fork_handler =
    pthread_atfork([] { omp_pause_resource_all(omp_pause_soft); }, nullptr, nullptr);
#endif

// Narrow kernels underflow all the time, and denormal results cost x86 several times the work.
struct FlushDenormals {
#ifdef __SSE2__
  unsigned saved = _MM_GET_FLUSH_ZERO_MODE();
  FlushDenormals() { _MM_SET_FLUSH_ZERO_MODE(_MM_FLUSH_ZERO_ON); }
  ~FlushDenormals() { _MM_SET_FLUSH_ZERO_MODE(saved); }
#endif
};

// Carries the first exception out of a parallel region.
class Failure {
 public:
  template <class Work>
  void attempt(const Work& work) noexcept {
    if (failed_) return;
    try {
      if (current) current->poll_if_due();
      [[maybe_unused]] const FlushDenormals flush;
      work();
    } catch (...) {
      if (!failed_.exchange(true)) error_ = std::current_exception();
    }
  }
  void rethrow() const {
    if (error_) std::rethrow_exception(error_);
  }

 private:
  std::atomic<bool> failed_{false};
  std::exception_ptr error_;
};

int team_size(Index tasks) {
  if (tasks <= 1 || omp_in_parallel()) return 1;
  return current ? current->threads() : default_threads();
}

}  // namespace

int default_threads() { return std::min(omp_get_max_threads(), omp_get_num_procs()); }

Execution::Execution(int threads, std::function<void()> poll)
    : threads_(threads),
      poll_(std::move(poll)),
      last_poll_(std::chrono::steady_clock::now()),
      outer_(current) {
  current = this;
}

Execution::~Execution() { current = outer_; }

void Execution::poll_if_due() {
  const auto now = std::chrono::steady_clock::now();
  if (!poll_ || now - last_poll_ < kPollInterval) return;
  last_poll_ = now;
  poll_();
}

void for_blocks(Index count, Index block, const std::function<void(Index, Index)>& task) {
  Failure failure;
  const auto run = [&](Index start) {
    failure.attempt([&] { task(start, std::min(block, count - start)); });
  };
  const int threads = team_size(ceil_div(count, block));
  if (threads == 1) {
    // Outside any region, so that the loops of a lone task can still use the threads.
    for (Index start = 0; start < count; start += block) run(start);
  } else {
#pragma omp parallel for schedule(dynamic) num_threads(threads)
    for (Index start = 0; start < count; start += block) run(start);
  }
  failure.rethrow();
}

void sum_blocks(Index count, Index block, const std::function<Matrix(Index, Index)>& term,
                MatrixRef sum) {
  // Terms wait in a wave until all are ready; its length changes the memory held, not the sum.
  constexpr Index kWaveBytes = 8 << 20;
  const Index term_bytes = 8 * std::max<Index>(1, sum.size());
  const Index threads = team_size(ceil_div(count, block));
  const Index wave = block * threads * std::max<Index>(1, kWaveBytes / term_bytes / threads);
  for (Index first = 0; first < count; first += wave) {
    const Index size = std::min(wave, count - first);
    std::vector<Matrix> terms(ceil_div(size, block));
    for_blocks(size, block,
               [&](Index start, Index rows) { terms[start / block] = term(first + start, rows); });
    for (const Matrix& ready : terms) sum += ready;
  }
}

}  // namespace kernpress
