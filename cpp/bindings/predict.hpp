// Binds prediction from a sum kernel.
#pragma once

#include "bindings/call.hpp"
#include "kernpress/predict/predictor.hpp"

namespace kernpress::bindings {

inline void bind_prediction(py::module_& module) {
  // Returns predict(X, threads).
  module.def("create_sum_predictor", [](py::tuple layout, const RowMatrix<double>& landmarks,
                                        const Matrix& coefficients, const std::string& precision) {
    const auto predictor = std::make_shared<const SumPredictor>(
        to_sum_kernel(layout), landmarks, coefficients, to_precision(precision));
    return py::cpp_function([predictor](py::object x, int threads) {
      const DensePoints points = to_points(x);
      return released(threads, py::none(), [&] { return predictor->predict(points); });
    });
  });
}

}  // namespace kernpress::bindings
