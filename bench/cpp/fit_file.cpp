// Times one RBF fit for everything.py: kernpress_fit FILE n d s gamma alpha. FILE holds X, y and
// the landmarks as row-major float64. Prints the median seconds, and then the coefficients.
#include <algorithm>
#include <fstream>
#include <iostream>

#include "kernpress/kernels/dense_source.hpp"
#include "kernpress/linalg/local_algebra.hpp"
#include "kernpress/passes/local_rows.hpp"
#include "kernpress/solve/nystrom.hpp"

using namespace kernpress;

int main(int argc, char** argv) {
  if (argc != 7) return std::cerr << "usage: kernpress_fit FILE n d s gamma alpha\n", 2;
  const Index n = std::stol(argv[2]), d = std::stol(argv[3]), s = std::stol(argv[4]);
  RowMatrix<double> x(n, d), y(n, 1), z(s, d);
  std::ifstream file(argv[1], std::ios::binary);
  file.exceptions(std::ios::failbit);
  for (auto* part : {&x, &y, &z})
    file.read(reinterpret_cast<char*>(part->data()), part->size() * sizeof(double));

  const Kernel kernel{"rbf", Vector::Constant(d, std::stod(argv[5]))};
  const Vector alpha = Vector::Constant(1, std::stod(argv[6]));
  const LocalRows rows({std::make_shared<DenseSource>(x, kernel), y.data(), 1});
  SolveOptions options;
  options.intercept = false;
  Solution solution;
  std::vector<double> seconds(7);
  for (double& elapsed : seconds) {
    SolveReport clock;
    solution = clock.timed(
        "fit", [&] { return NystromSolver(rows, LocalAlgebra(), {z}, options).solve(alpha); });
    elapsed = clock.seconds["fit"];
  }
  std::sort(seconds.begin(), seconds.end());
  std::cout.precision(17);
  std::cout << seconds[seconds.size() / 2] << '\n' << solution.coefficients << '\n';
}
