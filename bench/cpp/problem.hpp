// Generated rows for the benchmarks.
#pragma once

#include <random>

#include "kernpress/kernels/dense_source.hpp"
#include "kernpress/passes/local_rows.hpp"

namespace kernpress::bench {

// Gaussian rows, with a smooth target and noise of 0.3.
struct Problem {
  RowMatrix<double> x;
  Vector y;

  Problem(Index n, Index d, unsigned seed = 0) : x(n, d), y(n) {
    std::mt19937 generator(seed);
    std::normal_distribution<double> normal;
    for (Index i = 0; i < n; ++i) {
      for (double& value : x.row(i)) value = normal(generator);
      y[i] = std::sin(x.row(i).sum() / std::sqrt(d)) + 0.3 * normal(generator);
    }
  }

  LocalRows rows(const std::string& name = "rbf") const {
    const Kernel kernel{name, Vector::Constant(x.cols(), 1.0 / x.cols())};
    return LocalRows({std::make_shared<DenseSource>(x, kernel), y.data(), 1});
  }
};

}  // namespace kernpress::bench
