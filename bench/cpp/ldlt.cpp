// The blocked LDLᵀ beside Eigen's own.
#include "kernpress/linalg/ldlt.hpp"

#include <benchmark/benchmark.h>

#include <Eigen/Cholesky>

#include "kernpress/linalg/parallel.hpp"
#include "peak.hpp"

namespace kernpress::bench {
namespace {

// `factor` overwrites its argument and returns a solver for one right-hand side.
template <class Factor>
void time_factor(benchmark::State& state, const Factor& factor) {
  const Index s = state.range(0);
  Matrix a = Matrix::Random(s, s).selfadjointView<Eigen::Lower>(), work(s, s);
  a.diagonal().array() += s;
  const Execution execution(static_cast<int>(state.range(1)));
  for (auto _ : state) {
    state.PauseTiming();
    work = a;
    state.ResumeTiming();
    const auto solve = factor(work);
    state.PauseTiming();
    state.counters["error"] = (solve(a.col(0)) - Vector::Unit(s, 0)).norm();
    state.ResumeTiming();
  }
  state.counters["flops"] = {s * s * s / 3.0, benchmark::Counter::kIsIterationInvariantRate};
  report_share_of_peak<double>(state, s * s * s / 3.0 / state.range(1));
}

void blocked_ldlt(benchmark::State& state) {
  time_factor(state, [&](Matrix& a) {
    if (!factor_ldlt(a)) state.SkipWithError("not positive definite");
    return [&a](Vector b) {
      solve_root(a, b);
      solve_root_transposed(a, b);
      return b;
    };
  });
}

void eigen_ldlt(benchmark::State& state) {
  time_factor(state, [](Matrix& a) {
    return [ldlt = Eigen::LDLT<MatrixRef>(a)](const Vector& b) { return Vector(ldlt.solve(b)); };
  });
}

BENCHMARK(blocked_ldlt)
    ->ArgNames({"s", "threads"})
    ->ArgsProduct({{512, 2048, 4096}, {1, 2}})
    ->UseRealTime();
BENCHMARK(eigen_ldlt)->ArgNames({"s", "threads"})->Args({4096, 2})->UseRealTime();

}  // namespace
}  // namespace kernpress::bench
