// A kernpress.model.kernel.Sum as the core's. It needs the GIL.
#pragma once

#include <pybind11/eigen.h>
#include <pybind11/stl.h>

#include "kernpress/kernels/sum_kernel.hpp"

namespace kernpress::bindings {

// From the sum's `layout`.
inline std::shared_ptr<SumKernel> to_sum_kernel(const pybind11::tuple& layout) {
  using Integers = Eigen::VectorX<Index>;
  const auto indices = [](const Integers& v) { return Indices(v.data(), v.data() + v.size()); };
  const auto sum = std::make_shared<SumKernel>();
  const auto [kinds, columns, ends, numbers] =
      layout[0].cast<std::tuple<Integers, Integers, Integers, Vector>>();
  for (Index j = 0, at = 0; j < kinds.size(); at = ends[j++]) {
    sum->features.push_back(
        {Feature::Kind(kinds[j]), columns[j], numbers.segment(at, ends[j] - at)});
  }
  for (pybind11::handle each : layout[1]) {
    const auto [name, gamma, degree, coef0, depth, features] =
        each.cast<std::tuple<std::string, Vector, int, double, int, Integers>>();
    sum->factors.push_back({{name, gamma, {degree, coef0, depth}}, indices(features)});
  }
  for (pybind11::handle each : layout[2]) {
    const auto [amplitude, factors] = each.cast<std::pair<double, Indices>>();
    sum->terms.push_back({amplitude, factors});
  }
  return sum;
}

}  // namespace kernpress::bindings
