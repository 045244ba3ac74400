// The fused passes on one thread, against the processor's measured peak.
#include <benchmark/benchmark.h>

#include "kernpress/linalg/parallel.hpp"
#include "peak.hpp"
#include "problem.hpp"

namespace kernpress::bench {
namespace {

constexpr Index kRows = 8192, kLandmarks = 2048;

// Times Cᵀ(Cv) if Products is 2, or Cv if it is 1. Only distance and product flops are counted.
template <class T, int Products>
void pass(benchmark::State& state, const std::string& kernel) {
  const Index d = state.range(0), k = state.range(1);
  const Problem problem(kRows, d);
  const LocalRows rows = problem.rows(kernel);
  const Landmarks landmarks = rows.gather(all_rows(kLandmarks));
  const Matrix v = Matrix::Random(kLandmarks + 1, k);
  const Precision precision = Lanes<T>::single ? Precision::float32 : Precision::float64;
  const Execution execution(1);
  for (auto _ : state) {
    if (Products == 2) {
      benchmark::DoNotOptimize(rows.normal_product(landmarks, v, {}, precision));
    } else {
      benchmark::DoNotOptimize(rows.predict(landmarks, v, precision));
    }
  }
  const double entries = kRows * kLandmarks, flops = 2 * entries * (d + Products * k);
  state.counters["entries"] = {entries, benchmark::Counter::kIsIterationInvariantRate};
  report_share_of_peak<T>(state, flops);
}

const bool registered = [] {
  for (const std::string& kernel : kernel_names()) {
    const auto add = [&](const std::string& name, auto function) {
      auto* cases = benchmark::RegisterBenchmark((name + "/" + kernel).c_str(), function, kernel);
      cases->ArgNames({"d", "outputs"})->Args({8, 1});
      if (kernel == "rbf")
        cases->Args({14, 1})->Args({32, 1})->Args({90, 1})->Args({784, 1})->Args({32, 10});
    };
    add("normal_product/float32", pass<float, 2>);
    add("predict/float64", pass<double, 1>);
  }
  return true;
}();

}  // namespace
}  // namespace kernpress::bench
