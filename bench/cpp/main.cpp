#include <benchmark/benchmark.h>

#include <Eigen/Core>

int main(int argc, char** argv) {
  benchmark::AddCustomContext("instruction sets", Eigen::SimdInstructionSetsInUse());
  benchmark::SetDefaultTimeUnit(benchmark::kMillisecond);
  benchmark::Initialize(&argc, argv);
  benchmark::RunSpecifiedBenchmarks();
}
