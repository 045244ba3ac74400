// The functions that learn and solve text terms.
#pragma once

#include "bindings/call.hpp"
#include "kernpress/learn/likelihood.hpp"
#include "kernpress/text/sparse_ridge.hpp"

namespace kernpress::bindings {

inline void bind_text(py::module_& module) {
  module.def("compute_mixture_likelihood",
             [](py::object rows, py::array_t<float, py::array::c_style> grams, Vector amplitudes,
                double alpha, bool intercept, bool pooled, py::object scatter, py::object freedom) {
               const Table table = to_table(rows);
               const Index n = table.source->rows();
               if (grams.size() != amplitudes.size() * n * n) {
                 throw std::invalid_argument("grams must hold one matrix of " + std::to_string(n) +
                                             " rows and columns for each amplitude");
               }
               const Observations given{alpha, intercept, pooled, borrow_per_row(scatter, n),
                                        borrow_per_row(freedom, n)};
               const float* const values = grams.data();
               const Likelihood found = released(
                   field<int>(rows, "threads"), rows.attr("progress"),
                   [&] { return compute_mixture_likelihood(table, values, amplitudes, given); });
               return py::make_tuple(found.loss, found.log_alpha_derivative, found.gradient);
             });
  module.def("solve_sparse_ridge", [](py::object documents, Matrix targets, Matrix weights,
                                      double alpha, double tol, int max_iterations, int threads) {
    const SparsePoints points = to_sparse(documents);
    return released(threads, py::none(), [&] {
      return solve_sparse_ridge(points, targets, weights, alpha, tol, max_iterations);
    });
  });
}

}  // namespace kernpress::bindings
