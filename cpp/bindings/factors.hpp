// Binds factorisations and triangular solves on NumPy arrays.
#pragma once

#include "bindings/call.hpp"
#include "kernpress/linalg/cholesky.hpp"
#include "kernpress/linalg/inverse.hpp"
#include "kernpress/linalg/ldlt.hpp"
#include "kernpress/linalg/pivoted_cholesky.hpp"
#include "kernpress/linalg/shapes.hpp"

namespace kernpress::bindings {

// A view that keeps the square alive. Its upper triangle is uninitialised.
inline py::array to_array(const Square& square) {
  const auto view = LocalSquare::of(square);
  const py::capsule owner(new Square(square),
                          [](void* held) { delete static_cast<Square*>(held); });
  constexpr Index item = sizeof(double);
  return py::array_t<double>({view.rows(), view.cols()}, {item, item * view.outerStride()},
                             view.data(), owner);
}

// Borrows a column-major array. As an Eigen::Ref argument, pybind11 would copy one whose columns
// are padded.
inline LocalSquare::View borrow_matrix(py::handle object) {
  constexpr Index item = sizeof(double);
  if (py::isinstance<py::array_t<double>>(object)) {
    const auto array = py::reinterpret_borrow<py::array_t<double>>(object);
    if (array.ndim() == 2) {
      const Index rows = array.shape(0), cols = array.shape(1);
      const bool is_empty = array.size() == 0;
      const Index stride = is_empty || cols == 1 ? rows : array.strides(1) / item;
      if (is_empty || ((rows == 1 || array.strides(0) == item) && stride >= rows)) {
        return {const_cast<double*>(array.data()), rows, cols, Eigen::OuterStride<>(stride)};
      }
    }
  }
  throw py::value_error("a matrix must be a column-major 2-D array of float64");
}

// The same, for a matrix that is overwritten.
inline LocalSquare::View borrow_output(const py::array& array) {
  if (!array.writeable()) throw py::value_error("an output matrix must be writeable");
  return borrow_matrix(array);
}

// From a kernpress.model.cholesky.CholeskyFactor, whose arrays it borrows.
inline CholeskyFactor to_cholesky_factor(py::handle factor) {
  return {borrow_matrix(factor.attr("head")), to_vector<Index>(factor.attr("order")),
          borrow_matrix(factor.attr("cross")), borrow_matrix(factor.attr("corner"))};
}

inline void bind_factors(py::module_& module) {
  // Of a positive semidefinite lower triangle, plus a diagonal.
  module.def("factor", [](ConstMatrixRef a, const Vector& ridge, int threads) {
    require_shape("a", a, ridge.size(), ridge.size());
    return to_array(released(threads, py::none(), [&] {
      const auto square = std::make_shared<LocalSquare>(a.rows());
      square->view().triangularView<Eigen::Lower>() = a;
      return factor_semidefinite(LocalAlgebra(), square, 0, nullptr, ridge).factor;
    }));
  });
  module.def("inverse_diagonal", [](py::array given, int threads) {
    const ConstMatrixRef factor = borrow_matrix(given);
    require_shape("factor", factor, factor.rows(), factor.rows());
    return released(threads, py::none(),
                    [&] { return InverseRoot<double>(factor).compute_inverse_diagonal(); });
  });
  module.def("multiply_lower", [](ConstMatrixRef a, ConstMatrixRef b, int threads) {
    return released(threads, py::none(), [&] { return multiply_lower(a, b); });
  });
  module.def("factor_with_pivoting",
             [](ConstMatrixRef a, const Vector& scales, double tolerance, int threads) {
               PivotedCholesky result = released(
                   threads, py::none(), [&] { return factor_with_pivoting(a, scales, tolerance); });
               return std::pair(std::move(result.root), to_array(result.pivots));
             });

  // Each of these overwrites `sides` with the solution.
  module.def("solve_root", [](py::array given, py::array sides, bool transposed, int threads) {
    const ConstMatrixRef factor = borrow_matrix(given);
    const MatrixRef b = borrow_output(sides);
    released(threads, py::none(), [&] { solve_columns(factor, b, transposed); });
  });
  module.def("solve_lower", [](ConstMatrixRef root, py::array sides, bool transposed, int threads) {
    const MatrixRef b = borrow_output(sides);
    released(threads, py::none(), [&] { solve_columns(convert_to_ldlt(root), b, transposed); });
  });
  module.def("solve_cholesky", [](py::object given, py::array sides, bool transposed, int threads) {
    const CholeskyFactor factor = to_cholesky_factor(given);
    const MatrixRef b = borrow_output(sides);
    released(threads, py::none(),
             [&] { transposed ? factor.solve_transposed(b) : factor.solve(b); });
  });
}

}  // namespace kernpress::bindings
