// Binds the passes and landmark selection.
#pragma once

#include "bindings/call.hpp"
#include "kernpress/landmarks/greedy.hpp"
#include "kernpress/landmarks/leverage.hpp"
#include "kernpress/landmarks/selection.hpp"
#include "kernpress/passes/box_volumes.hpp"
#include "kernpress/passes/features.hpp"
#include "kernpress/passes/gradients.hpp"
#include "kernpress/passes/products.hpp"
#include "kernpress/passes/strip.hpp"

namespace kernpress::bindings {

inline Matrix predict_on(const py::object& rows, const Landmarks& landmarks,
                         const Matrix& coefficients, const std::string& precision) {
  return on_backend(rows, [&](const Rows& passes, const Algebra&) {
    return passes.predict(landmarks, coefficients, to_precision(precision));
  });
}

inline void bind_passes(py::module_& module) {
  module.def("compute_log_box_volumes", [](const Eigen::MatrixXf& points, py::handle probes,
                                           int threads) {
    const Indices indices = to_vector<Index>(probes);
    return released(threads, py::none(), [&] { return compute_log_box_volumes(points, indices); });
  });
  module.def("kernel_matrix", [](py::object rows, py::tuple pair, const std::string& precision) {
    const Table table = to_table(rows);
    const Landmarks landmarks = to_landmarks(pair);
    return with_scalar(to_precision(precision), [&](auto scalar) -> py::array {
      py::array_t<decltype(scalar)> values({table.size(), landmarks.size()});
      auto* data = values.mutable_data();
      released(field<int>(rows, "threads"), py::none(),
               [&] { kernel_matrix(table, landmarks, data, landmarks.size()); });
      return values;
    });
  });
  module.def("predict", [](py::object rows, py::tuple pair, const Matrix& coefficients,
                           const std::string& precision) {
    return predict_on(rows, to_landmarks(pair), coefficients, precision);
  });
  // Returns predict(rows, coefficients, precision), which packs the landmarks only once. The rows
  // must always have the same kernel.
  module.def("predictor", [](py::tuple pair) {
    Landmarks landmarks = to_landmarks(pair);
    landmarks.cache_packing();
    return py::cpp_function([landmarks = std::move(landmarks)](py::object rows,
                                                               const Matrix& coefficients,
                                                               const std::string& precision) {
      return predict_on(rows, landmarks, coefficients, precision);
    });
  });
  module.def("input_gradients", [](py::object rows, py::tuple pair, const Vector& a) {
    const Table table = to_table(rows);
    const Landmarks landmarks = to_landmarks(pair);
    return released(field<int>(rows, "threads"), py::none(),
                    [&] { return input_gradients(table, landmarks, a); });
  });
  // Computed in float64, unless float32 is requested and the root magnifies its rounding
  // little.
  module.def("whitened_features", [](py::object rows, py::tuple pair, Eigen::Ref<const Vector> root,
                                     const std::string& precision) {
    const Table table = to_table(rows);
    const Landmarks landmarks = to_landmarks(pair);
    return with_scalar(to_precision(precision), [&](auto scalar) -> py::array {
      using T = decltype(scalar);
      py::array_t<T> features({table.size(), landmarks.size()});
      Eigen::Map<Eigen::MatrixX<T>> transposed(features.mutable_data(), landmarks.size(),
                                               table.size());
      const auto store = [&](Index start, const auto& block) {
        transposed.middleCols(start, block.cols()) = block.template cast<T>();
      };
      released(field<int>(rows, "threads"), py::none(), [&] {
        const Square square = factor_from_root(root, landmarks.size());
        auto factor = LocalSquare::of(square);
        const auto pivots = factor.diagonal();
        constexpr double kMinPivot = 1e-4, kRange = 1e8;
        const bool is_tame = pivots.minCoeff() > kMinPivot * pivots.maxCoeff() &&
                             std::abs(std::log(pivots.maxCoeff())) < std::log(kRange);
        if (std::is_same_v<T, double> || !is_tame)
          return for_whitened<double>(table, landmarks, factor, store);
        factor.triangularView<Eigen::StrictlyUpper>().setZero();
        for_whitened<float>(table, landmarks, Eigen::MatrixXf(factor.cast<float>()), store);
      });
      return features;
    });
  });
  module.def("diagonal", [](py::object rows) {
    return on_backend(rows, [](const Rows& passes, const Algebra&) { return passes.diagonal(); });
  });
  module.def("entry_cost", [](py::object rows) { return to_source(rows)->entry_cost(); });
  module.def("fingerprints", [](py::object rows) {
    return to_array(on_backend(rows, [](const Rows& passes, const Algebra&) {
      return passes.fingerprints(all_rows(passes.size()));
    }));
  });
}

// For a remote back end's workers.
inline void bind_sums(py::module_& module) {
  module.def("totals", [](py::object rows) {
    return on_backend(rows, [](const Rows& passes, const Algebra&) { return passes.totals(); });
  });
  module.def("normal_product", [](py::object rows, py::tuple pair, const Matrix& coefficients,
                                  py::object columns, const std::string& precision) {
    const Landmarks landmarks = to_landmarks(pair);
    const Indices outputs = to_vector<Index>(columns);
    return on_backend(rows, [&](const Rows& passes, const Algebra&) {
      const NormalProduct sums =
          passes.normal_product(landmarks, coefficients, outputs, to_precision(precision));
      return std::tuple(sums.product, sums.squares, sums.roots);
    });
  });
  module.def(
      "normal_matrix", [](py::object rows, py::tuple pair, Index buckets, std::uint64_t seed,
                          const std::string& precision, const std::optional<Vector>& whitener) {
        const Landmarks landmarks = to_landmarks(pair);
        return on_backend(rows, [&](const Rows& passes, const Algebra&) {
          const Square factor = whitener ? unpack_lower(*whitener, landmarks.size()) : nullptr;
          const NormalMatrix sums =
              passes.normal_matrix(landmarks, {buckets, seed, to_precision(precision), factor});
          return std::tuple(pack_lower(sums.matrix), sums.border, sums.largest_unexplained);
        });
      });
}

inline void bind_landmarks(py::module_& module) {
  module.def("estimate_leverage", [](py::object rows, Index m, std::uint64_t seed) {
    return on_backend(rows, [&](const Rows& passes, const Algebra& algebra) {
      Leverage leverage = estimate_leverage(passes, algebra, m, seed);
      return std::pair(std::move(leverage.scores), leverage.ridge);
    });
  });
  module.def("bound_leverage", [](py::object rows, double ridge, double delta, Index max_landmarks,
                                  std::uint64_t seed) {
    return on_backend(rows, [&](const Rows& passes, const Algebra& algebra) {
      return bound_leverage(passes, algebra, ridge, delta, max_landmarks, seed);
    });
  });
  module.def("sufficient_chances", &sufficient_chances);
  module.def("unexplained", [](py::object rows, py::tuple pair) {
    const Landmarks landmarks = to_landmarks(pair);
    return on_backend(rows, [&](const Rows& passes, const Algebra& algebra) {
      return unexplained(passes, algebra, landmarks);
    });
  });
  module.def("select_forward", [](ConstMatrixRef metric, const Matrix& correlations, Index count,
                                  int threads) {
    return to_array(
        released(threads, py::none(), [&] { return select_forward(metric, correlations, count); }));
  });
  module.def("eliminate_backward",
             [](ConstMatrixRef root, ConstMatrixRef normal, Index count, int threads) {
               return to_array(released(threads, py::none(),
                                        [&] { return eliminate_backward(root, normal, count); }));
             });
  module.def("select_landmarks", [](py::object rows, Index budget, const std::string& strategy,
                                    double alpha, std::uint64_t seed) {
    static const std::map<std::string, Strategy> strategies = {{"uniform", Strategy::uniform},
                                                               {"leverage", Strategy::leverage},
                                                               {"auto", Strategy::guided}};
    const auto [landmarks, complete] =
        on_backend(rows, [&](const Rows& passes, const Algebra& algebra) {
          const Selection selection =
              select_landmarks(passes, algebra, budget, {strategies.at(strategy), alpha, seed});
          return std::pair(passes.gather(selection.rows), selection.complete);
        });
    return py::make_tuple(landmarks.points, to_array(landmarks.rows), complete);
  });
}

}  // namespace kernpress::bindings
