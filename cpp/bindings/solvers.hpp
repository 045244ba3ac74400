// Binds the solvers and the losses that tuning follows.
#pragma once
#include <list>

#include "bindings/call.hpp"
#include "bindings/factors.hpp"
#include "kernpress/landmarks/selection.hpp"
#include "kernpress/learn/likelihood.hpp"
#include "kernpress/solve/all_rows.hpp"
#include "kernpress/solve/exact.hpp"
#include "kernpress/solve/features.hpp"
#include "kernpress/solve/leave_one_out.hpp"
#include "kernpress/solve/local_variance.hpp"
#include "kernpress/solve/loss.hpp"
#include "kernpress/solve/nystrom.hpp"
#include "kernpress/solve/preconditioner.hpp"

namespace kernpress::bindings {

using namespace py::literals;

inline py::tuple to_python(const Solution& solution) {
  const SolveReport& report = solution.report;
  return py::make_tuple(
      solution.coefficients,
      py::dict("solver"_a = report.solver, "precision"_a = to_name(report.precision),
               "whitened"_a = report.whitened, "iterations"_a = report.iterations,
               "residual"_a = report.residual, "converged"_a = report.converged,
               "seconds"_a = report.seconds));
}

inline SolveOptions to_solve_options(py::handle settings) {
  SolveOptions options;
  options.intercept = field<bool>(settings, "intercept");
  options.tolerance = field<double>(settings, "tol");
  options.max_iterations = field<int>(settings, "max_iter");
  const auto precision = field<std::string>(settings, "precision");
  if (precision != "auto") options.precision = to_precision(precision);
  options.seed = field<std::uint64_t>(settings, "seed");
  options.spare_bytes = field<Index>(settings, "spare_bytes");
  if (field<bool>(settings, "direct")) options.buckets = std::numeric_limits<Index>::max();
  return options;
}

inline void bind_solvers(py::module_& module) {
  // Returns the solution, the precisions, and the factor if all outputs share one in host memory.
  module.def("factor_and_solve", [](py::object rows, const Vector& alphas, bool intercept,
                                    Index leave_one_out_count, double float32_tolerance) {
    const Solution solution = on_backend(rows, [&](const Rows& passes, const Algebra& algebra) {
      if (const auto* local = dynamic_cast<const LocalRows*>(&passes); local && float32_tolerance) {
        auto found = solve_exact_in_float32(*local, alphas, intercept, leave_one_out_count,
                                            float32_tolerance);
        if (found) return *found;
      }
      Solution found = solve_exact(passes, algebra, alphas, intercept, leave_one_out_count);
      if (!dynamic_cast<const LocalAlgebra*>(&algebra)) found.factor = nullptr;
      return found;
    });
    const py::object factor = solution.factor ? py::object(to_array(solution.factor)) : py::none();
    return py::make_tuple(to_python(solution), solution.precisions, factor);
  });
  module.def("compute_leave_one_out", [](const Matrix& residuals, const Matrix& freedom,
                                         const Vector& shares, const Matrix& noise) {
    LeaveOneOut result = compute_leave_one_out(residuals, freedom, shares, noise);
    return std::pair(std::move(result.errors), std::move(result.variances));
  });
  // Returns solve(alphas, wider_rows or None), which keeps the solver's matrices between calls.
  module.def("ridge_path", [](py::object rows, py::tuple pair, py::object settings) {
    struct Path {
      std::list<Backend> backends;
      std::optional<NystromSolver> solver;
    };
    const auto path = std::make_shared<Path>();
    const Backend& first = path->backends.emplace_back(rows);
    const SolveOptions options = to_solve_options(settings);
    Landmarks landmarks = to_landmarks(pair);
    first.run(
        [&] { path->solver.emplace(*first.rows, *first.algebra, std::move(landmarks), options); });
    return py::cpp_function([path](const Vector& alphas, py::object wider) {
      const Backend* extended = wider.is_none() ? nullptr : &path->backends.emplace_back(wider);
      return to_python(path->backends.back().run([&] {
        if (extended) path->solver->extend_rows(*extended->rows);
        return path->solver->solve(alphas);
      }));
    });
  });
  // Returns solve(alphas, weights, targets), which gives a solution, its fitted values and
  // log-determinants, and leave_one_out().
  module.def("all_rows_solver", [](py::object rows, py::object local, py::object settings) {
    struct Held {
      Backend backend;
      py::object owner;
      LocalRows local;
      std::optional<AllRowsSolver> solver = std::nullopt;
    };
    const std::shared_ptr<Held> held(new Held{Backend(rows), local, LocalRows(to_table(local))});
    const SolveOptions options = to_solve_options(settings);
    const auto draw = [&near = held->local, seed = options.seed](Index count) {
      return select_landmarks(near, LocalAlgebra(), count, {Strategy::leverage, 0, seed}).rows;
    };
    held->backend.run(
        [&] { held->solver.emplace(*held->backend.rows, held->local, draw, options); });
    const auto solve = [held](const Vector& alphas, const Vector& weights, const Matrix& targets) {
      const Solution solution =
          held->backend.run([&] { return held->solver->solve(alphas, weights, targets); });
      return py::make_tuple(to_python(solution), solution.fitted, solution.log_determinants);
    };
    const auto leave_one_out = [held] {
      return held->backend.run([&] { return held->solver->leave_one_out(); });
    };
    return py::make_tuple(py::cpp_function(solve), py::cpp_function(leave_one_out),
                          py::cpp_function([held] { held->solver->enlarge_cells(); }));
  });
  module.def("local_variances",
             [](py::object rows, py::tuple pair, const Vector& weights, const Vector& alphas,
                const Vector& intercepts, Index neighbours) {
               const Table table = to_table(rows);
               const Landmarks observed = to_landmarks(pair);
               return released(field<int>(rows, "threads"), rows.attr("progress"), [&] {
                 return local_variances(table, observed, weights, alphas, intercepts, neighbours);
               });
             });
  module.def("nearest", [](py::object rows, py::tuple pair, Index count) {
    const Table table = to_table(rows);
    const Landmarks observed = to_landmarks(pair);
    return released(field<int>(rows, "threads"), py::none(), [&] {
      const std::vector<Indices> found = nearest_rows(table, observed, count);
      RowMatrix<Index> indices(table.size(), std::min(count, observed.size()));
      for (Index i = 0; i < indices.rows(); ++i)
        std::copy(found[i].begin(), found[i].end(), &indices(i, 0));
      return indices;
    });
  });
  module.def("feature_moments", [](py::object rows, py::tuple pair, double nugget, Index buckets) {
    const Landmarks landmarks = to_landmarks(pair);
    FeatureMoments moments = on_backend(rows, [&](const Rows& passes, const Algebra& algebra) {
      return feature_moments(passes, algebra, landmarks, nugget, buckets);
    });
    return py::make_tuple(std::move(moments.root), std::move(moments.normal), moments.border,
                          moments.largest_unexplained);
  });
  // The solver's direct step on such moments: the whitened coefficients, and the reduced root.
  module.def("solve_moments", [](ConstMatrixRef normal, const Matrix& border, double alpha,
                                 bool intercept, int threads) {
    if (normal.rows() != normal.cols() || border.rows() != normal.rows() + 1 || !border.cols()) {
      throw py::value_error("the normal matrix must be square, and its border one row taller");
    }
    return released(threads, py::none(), [&] {
      const auto square = std::make_shared<LocalSquare>(normal.rows());
      square->view() = normal;
      const LocalAlgebra algebra;
      const Preconditioner direct(algebra, {square, border}, nullptr, alpha, intercept);
      return std::pair(direct.solve(border.rightCols(border.cols() - 1)), direct.reduced_root());
    });
  });
  module.def("gram_root", [](py::object rows, py::tuple pair) {
    const Landmarks landmarks = to_landmarks(pair);
    return on_backend(rows, [&](const Rows& passes, const Algebra& algebra) {
      const ShiftedFactor found = factor_semidefinite(algebra, passes.gram(landmarks), 0, nullptr,
                                                      Vector::Zero(landmarks.size()));
      return std::pair(root_of(algebra, found.factor), found.shift);
    });
  });
}

inline void bind_losses(py::module_& module) {
  // The scatter and its freedom may be None.
  module.def("likelihoods", [](py::object rows, py::list chosen, double alpha, bool intercept,
                               bool pooled, py::object scatter, py::object freedom,
                               const std::string& precision) {
    const Table table = to_table(rows);
    std::vector<Indices> batches;
    for (py::handle batch : chosen) batches.push_back(to_vector<Index>(batch));
    const Observations given{alpha,
                             intercept,
                             pooled,
                             borrow_per_row(scatter, table.source->rows()),
                             borrow_per_row(freedom, table.source->rows()),
                             to_precision(precision)};
    py::list found;
    for (const Likelihood& each : released(field<int>(rows, "threads"), rows.attr("progress"),
                                           [&] { return likelihoods(table, batches, given); })) {
      found.append(py::make_tuple(each.loss, each.log_alpha_derivative, each.gradient));
    }
    return found;
  });
  module.def("training_loss", [](py::object rows, py::tuple pair, double alpha, bool intercept) {
    const Landmarks landmarks = to_landmarks(pair);
    const Loss loss = on_backend(rows, [&](const Rows& passes, const Algebra& algebra) {
      return training_loss(passes, algebra, landmarks, alpha, intercept);
    });
    return py::make_tuple(loss.value, loss.gradient);
  });
}

}  // namespace kernpress::bindings
