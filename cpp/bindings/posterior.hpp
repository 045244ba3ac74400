// Binds the posteriors. Their state lives in NumPy arrays, which each call borrows.
#pragma once

#include "bindings/factors.hpp"
#include "kernpress/posterior/landmark_posterior.hpp"
#include "kernpress/posterior/row_posterior.hpp"

namespace kernpress::bindings {

// From a kernpress.backends.passes.RowSystem.
inline RowPosterior to_row_posterior(py::handle system) {
  return {to_cholesky_factor(system.attr("factor")), field<Vector>(system, "whitened_ones"),
          field<bool>(system, "intercept")};
}

// From a RowSystem or a LandmarkSystem.
inline std::unique_ptr<Posterior> to_posterior(py::handle system) {
  if (!py::hasattr(system, "prior_root")) {
    return std::make_unique<RowPosterior>(to_row_posterior(system));
  }
  const py::object root = system.attr("prior_root");
  const Index size = py::len(root);
  return std::make_unique<LandmarkPosterior>(
      Eigen::Map<const Vector>(borrow_per_row(root, size), size),
      borrow_matrix(system.attr("factor")), field<double>(system, "ridge"),
      field<Vector>(system, "sums"), field<bool>(system, "intercept"));
}

// Runs work(table, landmarks) without the GIL.
template <class Work>
auto run_on_table(py::handle rows, py::handle pair, const Work& work) {
  const Table table = to_table(rows);
  const Landmarks landmarks = to_landmarks(pair);
  return released(field<int>(rows, "threads"), py::none(), [&] { return work(table, landmarks); });
}

inline void bind_posteriors(py::module_& module) {
  // Returns E, O and the variance parts.
  module.def("compute_covariance_factors", [](py::object rows, py::tuple pair, py::object system) {
    const auto posterior = to_posterior(system);
    return run_on_table(rows, pair, [&](const Table& table, const Landmarks& landmarks) {
      CovarianceFactors factors = posterior->compute_covariance_factors(table, landmarks);
      Matrix parts = compute_variance_parts(table, factors);
      return std::tuple(std::move(factors.explained), std::move(factors.parametric),
                        std::move(parts));
    });
  });
  module.def("compute_variance_parts", [](py::object rows, py::tuple pair, py::object system) {
    const auto posterior = to_posterior(system);
    return run_on_table(rows, pair, [&](const Table& table, const Landmarks& landmarks) {
      return compute_variance_parts(table, landmarks, *posterior);
    });
  });
  module.def("compute_log_determinant", [](py::object system, int threads) {
    const auto posterior = to_posterior(system);
    return released(threads, py::none(), [&] { return posterior->compute_log_determinant(); });
  });
  module.def("solve_system", [](py::object system, const Matrix& sides, int threads) {
    const auto posterior = to_posterior(system);
    return released(threads, py::none(), [&] { return posterior->solve(sides); });
  });
  module.def("compute_quadratic_forms", [](py::object system, const Matrix& sides) {
    return to_row_posterior(system).compute_quadratic_forms(sides);
  });
  module.def("compute_precisions", [](py::object system, py::object given, int threads) {
    const RowPosterior posterior = to_row_posterior(system);
    const Indices indices = to_vector<Index>(given);
    return released(threads, py::none(), [&] { return posterior.compute_precisions(indices); });
  });
  module.def("factor_normal_matrix",
             [](PackedRef normal, const Vector& sums, bool intercept, double alpha, int threads) {
               const NormalFactor result = released(threads, py::none(), [&] {
                 return factor_normal_matrix(normal, sums, intercept, alpha);
               });
               return std::pair(to_array(result.factor), result.ridge);
             });
  // Returns the new cross, corner and sides.
  module.def("add_rows_to_factor", [](py::object rows, py::tuple pair, py::object given,
                                      const Matrix& sides, double alpha) {
    const CholeskyFactor factor = to_cholesky_factor(given);
    return run_on_table(rows, pair, [&](const Table& table, const Landmarks& landmarks) {
      RowUpdate update = add_rows_to_factor(factor, sides, alpha, table, landmarks);
      return std::tuple(std::move(update.extension.cross), std::move(update.extension.corner),
                        std::move(update.sides));
    });
  });
  module.def("add_rows_to_normal_equations", [](py::object rows, py::tuple pair,
                                                PackedRef prior_root, PackedRef normal,
                                                const Vector& sums) {
    return run_on_table(rows, pair, [&](const Table& table, const Landmarks& landmarks) {
      NormalUpdate update =
          add_rows_to_normal_equations(prior_root, normal, sums, table, landmarks);
      return std::tuple(std::move(update.normal), std::move(update.sums), std::move(update.sides));
    });
  });
}

}  // namespace kernpress::bindings
