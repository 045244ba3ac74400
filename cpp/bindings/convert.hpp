// Python's values as the core's. Everything here needs the GIL.
#pragma once

#include <pybind11/eigen.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include "bindings/sum_kernel.hpp"
#include "kernpress/kernels/callable_source.hpp"
#include "kernpress/kernels/dense_source.hpp"
#include "kernpress/kernels/precomputed_source.hpp"
#include "kernpress/kernels/sparse_source.hpp"
#include "kernpress/kernels/sum_source.hpp"
#include "kernpress/passes/table.hpp"

namespace kernpress::bindings {

namespace py = pybind11;

template <class T>
T field(py::handle object, const char* name) {
  return object.attr(name).cast<T>();
}

inline const char* to_name(Precision precision) {
  return precision == Precision::float32 ? "float32" : "float64";
}

inline Precision to_precision(const std::string& name) {
  return name == "float32" ? Precision::float32 : Precision::float64;
}

template <class T>
py::array_t<T> to_array(const std::vector<T>& values) {
  return py::array_t<T>(static_cast<py::ssize_t>(values.size()), values.data());
}

template <class T>
std::vector<T> to_vector(py::handle values) {
  const auto array = values.cast<py::array_t<T, py::array::c_style | py::array::forcecast>>();
  return {array.data(), array.data() + array.size()};
}

// Shares a Python object with code that does not hold the GIL.
inline std::shared_ptr<const py::object> hold(py::object object) {
  if (object.is_none()) return nullptr;
  return {new py::object(std::move(object)), [](const py::object* held) {
            const py::gil_scoped_acquire gil;
            delete held;
          }};
}

inline bool is_sparse(py::handle x) { return py::hasattr(x, "indptr"); }

// From a SciPy CSR matrix whose format has been checked.
inline SparsePoints to_sparse(py::handle x) {
  constexpr int kForm = py::array::c_style | py::array::forcecast;
  const auto starts = field<py::array_t<std::int64_t, kForm>>(x, "indptr");
  const auto columns = field<py::array_t<std::int64_t, kForm>>(x, "indices");
  const auto values = field<py::array_t<double, kForm>>(x, "data");
  const auto [rows, cols] = field<std::pair<Index, Index>>(x, "shape");
  return {rows,           cols,          starts.data(),
          columns.data(), values.data(), hold(py::make_tuple(starts, columns, values))};
}

// From a (points, rows) pair.
inline Landmarks to_landmarks(py::handle pair) {
  const auto parts = pair.cast<py::tuple>();
  if (!is_sparse(parts[0])) return {parts[0].cast<RowMatrix<double>>(), to_vector<Index>(parts[1])};
  const SparsePoints points = to_sparse(parts[0]);
  return {RowMatrix<double>(points.rows, 0), to_vector<Index>(parts[1]), points};
}

inline Kernel to_kernel(py::handle kernel) {
  return {
      field<std::string>(kernel, "name"),
      field<Vector>(kernel, "gamma"),
      {field<int>(kernel, "degree"), field<double>(kernel, "coef0"), field<int>(kernel, "depth")},
      field<std::optional<Vector>>(kernel, "origin").value_or(Vector())};
}

// Borrows the array, so it must not need converting.
inline DensePoints to_points(py::handle object) {
  const auto borrow = [&](auto scalar) {
    const auto array = py::reinterpret_borrow<py::array_t<decltype(scalar)>>(object);
    const py::ssize_t bytes = sizeof scalar;
    return DensePoints(array.data(), array.shape(0), array.shape(1), array.strides(0) / bytes,
                       array.strides(1) / bytes);
  };
  if (is_sparse(object)) return DensePoints(to_sparse(object));
  if (py::isinstance<py::list>(object)) {
    std::vector<DensePoints> blocks;
    for (py::handle block : object) blocks.push_back(to_points(block));
    return DensePoints(std::move(blocks));
  }
  if (py::isinstance<py::array_t<float>>(object)) return borrow(float{});
  if (py::isinstance<py::array_t<double>>(object)) return borrow(double{});
  throw py::type_error("X must be an array of float32 or float64");
}

inline const double* borrow_per_row(py::handle object, Index rows) {
  using Array = py::array_t<double, py::array::c_style>;
  if (object.is_none()) return nullptr;
  if (!py::isinstance<Array>(object) || py::reinterpret_borrow<Array>(object).shape(0) != rows) {
    throw py::type_error("targets and weights must be contiguous float64, with X's rows");
  }
  return py::reinterpret_borrow<Array>(object).data();
}

inline BlockKernel to_block_kernel(py::object function) {
  return
      [held = hold(std::move(function))](const RowMatrix<double>& x, const RowMatrix<double>& z) {
        const py::gil_scoped_acquire gil;
        const auto values =
            py::array_t<double, py::array::c_style | py::array::forcecast>::ensure((*held)(x, z));
        if (!values || values.ndim() != 2) return RowMatrix<double>();
        return RowMatrix<double>(
            Eigen::Map<const RowMatrix<double>>(values.data(), values.shape(0), values.shape(1)));
      };
}

inline std::shared_ptr<TileSource> to_source(py::handle rows) {
  const py::object x = rows.attr("X"), kernel = rows.attr("kernel");
  const auto name = field<std::string>(kernel, "name");
  if (name == "precomputed") return std::make_shared<PrecomputedSource>(to_points(x));
  if (name == "sum") {
    const auto sum = to_sum_kernel(kernel.attr("layout"));
    for (std::size_t f = 0; f < sum->factors.size(); ++f) {
      if (sum->factors[f].formula.name != "text") continue;
      sum->factors[f].documents = to_sparse(kernel.attr("factors")[py::int_(f)].attr("documents"));
    }
    return std::make_shared<SumSource>(to_points(x), sum);
  }
  if (name == "callable") {
    return std::make_shared<CallableSource>(to_points(x), to_block_kernel(kernel.attr("function")));
  }
  if (py::getattr(rows, "stays_sparse", py::bool_(false)).cast<bool>()) {
    return std::make_shared<SparseSource>(to_sparse(x), to_kernel(kernel));
  }
  return std::make_shared<DenseSource>(to_points(x), to_kernel(kernel));
}

// From a kernpress.backends.local.LocalRows, whose arrays it borrows.
inline Table to_table(py::handle rows) {
  Table table{to_source(rows)};
  table.targets = borrow_per_row(rows.attr("targets"), table.size());
  table.weights = borrow_per_row(rows.attr("weights"), table.size());
  if (table.targets) table.outputs = field<py::array>(rows, "targets").shape(1);
  if (!rows.attr("selection").is_none()) {
    table.selection = std::make_shared<Indices>(to_vector<Index>(rows.attr("selection")));
  }
  return table;
}

}  // namespace kernpress::bindings
