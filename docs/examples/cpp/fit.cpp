// Fits a surface on 200 landmarks, and predicts new points.
#include <iostream>
#include <kernpress/kernels/dense_source.hpp>
#include <kernpress/landmarks/selection.hpp>
#include <kernpress/linalg/local_algebra.hpp>
#include <kernpress/passes/local_rows.hpp>
#include <kernpress/solve/nystrom.hpp>

using namespace kernpress;

Vector surface(const Matrix& x) { return (3 * x.col(0)).array().sin() * x.col(1).array(); }

int main() {
  const Matrix x = Matrix::Random(10000, 2), x_new = Matrix::Random(1000, 2);
  const Vector y = surface(x);
  const Kernel kernel{"rbf", Vector::Constant(2, 2.0)};  // a gamma for each column
  const double alpha = 1e-3;

  // Rows borrow x and y.
  const LocalRows rows({std::make_shared<DenseSource>(x, kernel), y.data(), /*outputs=*/1});
  const LocalAlgebra algebra;
  const Selection selection = select_landmarks(rows, algebra, 200, {Strategy::guided, alpha});
  const Landmarks landmarks = rows.gather(selection.rows);
  NystromSolver solver(rows, algebra, landmarks, SolveOptions());
  const Solution solution = solver.solve(Vector::Constant(1, alpha));

  const LocalRows new_rows({std::make_shared<DenseSource>(x_new, kernel)});
  const Matrix predicted = new_rows.predict(landmarks, solution.coefficients, Precision::float64);
  const double error = (predicted - surface(x_new)).cwiseAbs().maxCoeff();
  std::cout << "largest error on new points: " << error << '\n';
  return solution.report.converged && error < 0.01 ? 0 : 1;
}
