// Rows and algebra implemented by Python objects, method for method. Called without the GIL.
#pragma once

#include "bindings/convert.hpp"
#include "kernpress/linalg/local_algebra.hpp"
#include "kernpress/passes/local_rows.hpp"

namespace kernpress::bindings {

class PythonObject {
 public:
  explicit PythonObject(py::object object) : object_(hold(std::move(object))) {}

  template <class Result, class... Arguments>
  Result call(const char* method, const Arguments&... arguments) const {
    const py::gil_scoped_acquire gil;
    return receive<Result>(object_->attr(method)(send(arguments)...));
  }

 private:
  template <class T>
  static py::object send(const T& value) {
    if constexpr (std::is_same_v<T, Square>) {
      return value ? *static_cast<const py::object*>(value.get()) : py::none();
    } else if constexpr (std::is_same_v<T, Landmarks>) {
      return py::make_tuple(value.points, to_array(value.rows));
    } else if constexpr (std::is_same_v<T, Indices>) {
      return to_array(value);
    } else if constexpr (std::is_same_v<T, Precision>) {
      return py::str(to_name(value));
    } else {
      return py::cast(value);
    }
  }

  template <class T>
  static T receive(py::object value) {
    if constexpr (std::is_same_v<T, Square>) {
      return hold(value);
    } else if constexpr (std::is_same_v<T, PythonObject>) {
      return PythonObject(value);
    } else if constexpr (std::is_same_v<T, Landmarks>) {
      return to_landmarks(value);
    } else if constexpr (std::is_same_v<T, std::vector<std::uint64_t>>) {
      return to_vector<std::uint64_t>(value);
    } else if constexpr (std::is_same_v<T, NormalMatrix>) {
      const auto [matrix, border, largest] = value.cast<std::tuple<py::object, Matrix, double>>();
      return {hold(matrix), border, largest};
    } else {
      return value.cast<T>();
    }
  }

  std::shared_ptr<const py::object> object_;
};

class PythonAlgebra final : public Algebra {
 public:
  explicit PythonAlgebra(PythonObject algebra) : algebra_(std::move(algebra)) {}

  Vector diagonal(const Square& a) const override { return algebra_.call<Vector>("diagonal", a); }
  Matrix lower(const Square& a) const override { return algebra_.call<Matrix>("lower", a); }
  Matrix multiply(const Square& gram, const Matrix& v) const override {
    return algebra_.call<Matrix>("multiply", gram, v);
  }
  Square factor(const Square& a, double weight, const Square& b,
                const Vector& ridge) const override {
    return algebra_.call<Square>("factor", a, weight, b, ridge);
  }
  Matrix solve_root(const Square& factor, const Matrix& v, bool transposed) const override {
    return algebra_.call<Matrix>("solve_root", factor, v, transposed);
  }
  Vector inverse_diagonal(const Square& factor, Index count) const override {
    return algebra_.call<Vector>("inverse_diagonal", factor, count);
  }

 private:
  PythonObject algebra_;
};

class PythonRows : public Rows {
 public:
  explicit PythonRows(PythonObject rows) : rows_(std::move(rows)) {}

  Index size() const override { return rows_.call<Index>("size"); }
  Index outputs() const override { return rows_.call<Index>("outputs"); }
  double entry_cost() const override { return rows_.call<double>("entry_cost"); }

  std::unique_ptr<Rows> subset(const Indices& rows) const override {
    return std::make_unique<PythonRows>(rows_.call<PythonObject>("subset", rows));
  }
  Landmarks gather(const Indices& rows) const override {
    return rows_.call<Landmarks>("gather", rows);
  }
  std::vector<std::uint64_t> fingerprints(const Indices& rows) const override {
    return rows_.call<std::vector<std::uint64_t>>("fingerprints", rows);
  }

  Vector weights() const override { return rows_.call<Vector>("weights"); }
  Matrix targets() const override { return rows_.call<Matrix>("targets"); }
  Vector diagonal() const override { return rows_.call<Vector>("diagonal"); }
  Matrix predict(const Landmarks& landmarks, const Matrix& coefficients,
                 Precision precision) const override {
    return rows_.call<Matrix>("predict", landmarks, coefficients, precision);
  }
  Vector whitened_norms(const Landmarks& landmarks, const Square& factor) const override {
    return rows_.call<Vector>("whitened_norms", landmarks, factor);
  }

  std::pair<double, Vector> totals() const override {
    return rows_.call<std::pair<double, Vector>>("totals");
  }
  NormalMatrix normal_matrix(const Landmarks& landmarks, const Sketch& sketch) const override {
    return rows_.call<NormalMatrix>("normal_matrix", landmarks, sketch.buckets, sketch.seed,
                                    sketch.precision, sketch.whitener);
  }
  NormalProduct normal_product(const Landmarks& landmarks, const Matrix& coefficients,
                               const Indices& outputs, Precision precision) const override {
    const auto [product, squares, roots] = rows_.call<std::tuple<Matrix, Vector, Vector>>(
        "normal_product", landmarks, coefficients, outputs, precision);
    return {product, squares, roots};
  }

  Square gram(const Landmarks& landmarks) const override {
    return rows_.call<Square>("gram", landmarks);
  }
  Vector float32_error(const Landmarks& landmarks, const Matrix& coefficients) const override {
    return rows_.call<Vector>("float32_error", landmarks, coefficients);
  }

 protected:
  PythonObject rows_;
};

// Python's rows beside the core's algebra. Matrices cross as packed lower triangles, and whatever
// needs only the landmarks is done by the local rows `near`, which have the same kernel.
class RemoteRows final : public PythonRows {
 public:
  RemoteRows(PythonObject rows, Table near) : PythonRows(std::move(rows)), near_(std::move(near)) {}

  double entry_cost() const override { return near_.entry_cost(); }
  Square gram(const Landmarks& landmarks) const override { return near_.gram(landmarks); }
  Vector float32_error(const Landmarks& landmarks, const Matrix& coefficients) const override {
    return near_.float32_error(landmarks, coefficients);
  }

  NormalMatrix normal_matrix(const Landmarks& landmarks, const Sketch& sketch) const override {
    const auto whitener =
        sketch.whitener ? std::optional(pack_lower(sketch.whitener)) : std::nullopt;
    const auto [lower, border, largest] = rows_.call<std::tuple<Vector, Matrix, double>>(
        "normal_matrix", landmarks, sketch.buckets, sketch.seed, sketch.precision, whitener);
    return {unpack_lower(lower, landmarks.size()), border, largest};
  }

 private:
  LocalRows near_;
};

}  // namespace kernpress::bindings
