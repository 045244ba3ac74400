// The processor's measured peak on one thread.
#pragma once

#include <benchmark/benchmark.h>

#include <chrono>

#include "kernpress/linalg/lanes.hpp"

namespace kernpress::bench {

// Flops a second of independent multiply-adds in registers: the best of several tries.
template <class T>
double measure_peak() {
  using V = Lanes<T>;
  constexpr int kChains = 12, kSteps = 2'000'000;
  double best = 0;
  for (int attempt = 0; attempt < 20; ++attempt) {
    volatile T opaque = 0.5;
    const V factor = T{opaque};
    V sums[kChains];
    for (V& sum : sums) sum = T{opaque};
    const auto start = std::chrono::steady_clock::now();
    for (int step = 0; step < kSteps; ++step) {
      KERNPRESS_UNROLL
      for (V& sum : sums) sum = sum * factor + factor;
    }
    V total = 0;
    KERNPRESS_UNROLL
    for (const V& sum : sums) total = total + sum;
    opaque = total.v[0][0];
    const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
    best = std::max(best, 2.0 * V::width * kChains * kSteps / elapsed.count());
  }
  return best;
}

// Reports the `flops` of one iteration as a percentage of the peak in T.
template <class T>
void report_share_of_peak(benchmark::State& state, double flops) {
  static const double peak = measure_peak<T>();
  state.counters["percent_of_peak"] = {100 * flops / peak,
                                       benchmark::Counter::kIsIterationInvariantRate};
  state.counters["peak_flops"] = peak;
}

}  // namespace kernpress::bench
