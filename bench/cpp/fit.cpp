// Selection and the whole fit, without Python.
#include <benchmark/benchmark.h>

#include "kernpress/landmarks/selection.hpp"
#include "kernpress/linalg/local_algebra.hpp"
#include "kernpress/linalg/parallel.hpp"
#include "kernpress/solve/nystrom.hpp"
#include "problem.hpp"

namespace kernpress::bench {
namespace {

constexpr Index kColumns = 10;
constexpr double kAlpha = 0.1;

void selection(benchmark::State& state, Strategy strategy) {
  const Problem problem(state.range(0), kColumns);
  const Execution execution(static_cast<int>(state.range(2)));
  for (auto _ : state) {
    benchmark::DoNotOptimize(
        select_landmarks(problem.rows(), LocalAlgebra(), state.range(1), {strategy, kAlpha}));
  }
}

void fit(benchmark::State& state) {
  const Problem train(state.range(0), kColumns), test(5000, kColumns, 1);
  const Execution execution(static_cast<int>(state.range(2)));
  const LocalRows rows = train.rows();
  const LocalAlgebra algebra;
  Landmarks landmarks;
  Solution solution;
  for (auto _ : state) {
    const SelectionOptions options{Strategy::guided, kAlpha};
    landmarks = rows.gather(select_landmarks(rows, algebra, state.range(1), options).rows);
    solution = NystromSolver(rows, algebra, landmarks, {}).solve(Vector::Constant(1, kAlpha));
  }
  const Matrix predictions =
      test.rows().predict(landmarks, solution.coefficients, Precision::float64);
  state.counters["test_rmse"] = (predictions - test.y).norm() / std::sqrt(test.y.size());
  state.counters["cg_iterations"] = solution.report.iterations;
}

void sizes(benchmark::internal::Benchmark* cases) {
  cases->ArgNames({"n", "s", "threads"})->ArgsProduct({{32000, 320000}, {2048}, {1, 2}});
  cases->UseRealTime();
}

BENCHMARK_CAPTURE(selection, leverage, Strategy::leverage)->Apply(sizes);
BENCHMARK_CAPTURE(selection, guided, Strategy::guided)->Apply(sizes);
BENCHMARK(fit)->Apply(sizes);

}  // namespace
}  // namespace kernpress::bench
