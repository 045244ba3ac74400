// The loops of a default fit on one thread, against the processor's measured peak. Each vector
// operation on a feature counts as a multiply-add, and the formulas are not counted.
#include "kernpress/kernels/sum_source.hpp"
#include "kernpress/learn/likelihood.hpp"
#include "kernpress/linalg/parallel.hpp"
#include "kernpress/predict/predictor.hpp"
#include "peak.hpp"
#include "problem.hpp"

namespace kernpress::bench {
namespace {

constexpr Index kRowCount = 4096, kBatchRowCount = 224;

// matern52 + laplacian, on every column.
std::shared_ptr<const SumKernel> create_sum(Index d) {
  const auto sum = std::make_shared<SumKernel>();
  for (Index j = 0; j < d; ++j) sum->features.push_back({Feature::Kind::column, j, {}});
  for (const char* name : {"matern52", "laplacian"}) {
    sum->terms.push_back({0.5, {Index(sum->factors.size())}});
    sum->factors.push_back({{name, Vector::Constant(d, 1.0 / d)}, all_rows(d)});
  }
  return sum;
}

// An expanded square takes one operation for each feature, and a product of minima two.
double count_value_flops(double entries, Index d) { return 2 * entries * 3 * d; }

void sum_likelihood(benchmark::State& state) {
  const Index d = state.range(0), n = kBatchRowCount;
  const Problem problem(n, d);
  const Table table{std::make_shared<SumSource>(problem.x, create_sum(d)), problem.y.data(), 1};
  const Observations given{0.1, true, false, nullptr, nullptr, Precision::float32};
  const Execution execution(1);
  for (auto _ : state) benchmark::DoNotOptimize(likelihoods(table, {all_rows(n)}, given));
  // The distances take 2 + 3 operations for each pair and feature, and their derivatives 3 + 3.
  report_share_of_peak<float>(state, n * n * (n + 11 * d));
}

void sum_gram_product(benchmark::State& state) {
  const Index d = state.range(0);
  const Problem problem(kRowCount, d);
  const LocalRows rows({std::make_shared<SumSource>(problem.x, create_sum(d))});
  const Matrix v = problem.y;
  const Execution execution(1);
  for (auto _ : state) benchmark::DoNotOptimize(rows.gram_product(v, Precision::float32));
  report_share_of_peak<float>(state, count_value_flops(kRowCount * kRowCount / 2, d));
}

void sum_prediction(benchmark::State& state) {
  const Index d = state.range(0);
  const Problem problem(kRowCount, d);
  const SumPredictor predictor(create_sum(d), problem.x, Matrix::Ones(kRowCount + 1, 1),
                               Precision::float32);
  const Execution execution(1);
  for (auto _ : state) benchmark::DoNotOptimize(predictor.predict(problem.x));
  report_share_of_peak<float>(state, count_value_flops(kRowCount * kRowCount, d));
}

BENCHMARK(sum_likelihood)->ArgName("d")->Arg(8)->Arg(32)->Arg(90);
BENCHMARK(sum_gram_product)->ArgName("d")->Arg(8)->Arg(32)->Arg(90);
BENCHMARK(sum_prediction)->ArgName("d")->Arg(8)->Arg(32)->Arg(90);

}  // namespace
}  // namespace kernpress::bench
