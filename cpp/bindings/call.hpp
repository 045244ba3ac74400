// How a Python call enters the core.
#pragma once

#include "bindings/python_backend.hpp"
#include "kernpress/linalg/local_algebra.hpp"
#include "kernpress/linalg/parallel.hpp"
#include "kernpress/passes/local_rows.hpp"

namespace kernpress::bindings {

// Runs `work` on that many threads, without the GIL, and lets Ctrl-C cancel it. A `progress`
// other than None is ticked meanwhile.
template <class Work>
auto released(int threads, py::handle progress, const Work& work) {
  const py::gil_scoped_release release;
  const Execution execution(threads, [&] {
    const py::gil_scoped_acquire gil;
    if (PyErr_CheckSignals() != 0) throw py::error_already_set();
    if (!progress.is_none()) progress.attr("tick")();
  });
  return work();
}

// A back end's two halves. Rows that bring their own `algebra` are implemented in Python, and
// those that bring `near` only run their passes there. Rows with `passes()` leave it to that
// object.
struct Backend {
  explicit Backend(const py::object& given) : owner(given) {
    const py::object object = py::hasattr(given, "passes") ? given.attr("passes")() : given;
    if (py::hasattr(object, "algebra")) {
      rows = std::make_unique<PythonRows>(PythonObject(object));
      algebra = std::make_unique<PythonAlgebra>(PythonObject(object.attr("algebra")));
      return;
    }
    algebra = std::make_unique<LocalAlgebra>();
    if (py::hasattr(object, "near")) {
      rows = std::make_unique<RemoteRows>(PythonObject(object), to_table(object.attr("near")));
    } else {
      rows = std::make_unique<LocalRows>(to_table(object));
    }
  }

  template <class Work>
  auto run(const Work& work) const {
    return released(field<int>(owner, "threads"), py::getattr(owner, "progress", py::none()), work);
  }

  py::object owner;
  std::unique_ptr<Rows> rows;
  std::unique_ptr<Algebra> algebra;
};

// Runs work(rows, algebra) without the GIL.
template <class Work>
auto on_backend(const py::object& rows, const Work& work) {
  const Backend backend(rows);
  return backend.run([&] { return work(*backend.rows, *backend.algebra); });
}

}  // namespace kernpress::bindings
