// Binds the Shapley values of product kernels.
#pragma once

#include "bindings/call.hpp"
#include "kernpress/explain/shapley.hpp"

namespace kernpress::bindings {

using ContiguousArray = py::array_t<double, py::array::c_style | py::array::forcecast>;

inline RowMatrixView view_rows(const ContiguousArray& array) {
  return {array.data(), array.shape(0), array.shape(1)};
}

// From a kernpress.backends.shapley.ProductMixture.
inline ProductMixture to_product_mixture(py::handle mixture) {
  const Indices columns = to_vector<Index>(mixture.attr("columns")),
                distances = to_vector<Index>(mixture.attr("distances")),
                is_scaled = to_vector<Index>(mixture.attr("is_scaled"));
  const std::vector<double> gamma = to_vector<double>(mixture.attr("gamma"));
  ProductMixture kernel{0, {}, field<Vector>(mixture, "scales"), field<Vector>(mixture, "weights")};
  for (std::size_t f = 0; f < columns.size(); ++f) {
    kernel.features.push_back(
        {columns[f], ProductMixture::Distance(distances.at(f)), gamma.at(f), is_scaled.at(f) != 0});
    kernel.column_count = std::max(kernel.column_count, columns[f] + 1);
  }
  return kernel;
}

inline void bind_shapley_values(py::module_& module) {
  // `boxed` is a kernpress.backends.shapley.BoxedLandmarks.
  module.def(
      "compute_shapley_values",
      [](py::object mixture, py::object boxed, const ContiguousArray& rows,
         const ContiguousArray& background, int kind, const Vector& nodes, const Vector& weights,
         const std::string& precision, int threads) {
        const ProductMixture kernel = to_product_mixture(mixture);
        const auto read = [&](const char* name) { return field<ContiguousArray>(boxed, name); };
        const ContiguousArray features = read("features"), coefficients = read("coefficients"),
                              lower = read("lower"), upper = read("upper");
        const BoxedLandmarks landmarks{view_rows(features), view_rows(coefficients),
                                       to_vector<Index>(boxed.attr("starts")), view_rows(lower),
                                       view_rows(upper)};
        const RowMatrixView queries = view_rows(rows), references = view_rows(background);
        return released(threads, py::none(), [&] {
          return compute_shapley_values(
              kernel, landmarks, queries, references,
              {ShapleyMethod::Kind(kind), nodes, weights, to_precision(precision)});
        });
      });
}

}  // namespace kernpress::bindings
