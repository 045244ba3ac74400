// Compiled for the baseline, so that Python can ask which build of the core is safe to import.
// It uses Python's C API, since pybind11 would take seconds to compile for this one function.
#include <Python.h>

#include "cpu_level.hpp"

namespace {

PyObject* highest_level(PyObject*, PyObject*) {
  return PyLong_FromLong(kernpress::cpu::highest_level());
}

PyMethodDef methods[] = {{"highest_level", highest_level, METH_NOARGS, nullptr}, {}};
PyModuleDef definition = {PyModuleDef_HEAD_INIT, "_cpu", nullptr, 0, methods};

}  // namespace

PyMODINIT_FUNC PyInit__cpu() { return PyModuleDef_Init(&definition); }
