#include "interpreter.h"

#include <Python.h>
#include <cxxabi.h>
#include <unistd.h>

#include "patchfeed/error.h"

namespace patchfeed::python {

void without_gil(const std::function<void()>& work) {
  std::exception_ptr failure;
  PyThreadState* const state = PyEval_SaveThread();
  try {
    work();
  } catch (const std::exception&) {
    failure = std::current_exception();
  }
  try {
    PyEval_RestoreThread(state);
  } catch (const abi::__forced_unwind&) {
    // The interpreter is exiting and ends its daemon threads. Unwinding through nanobind would abort the process.
    while (true) pause();
  }
  if (failure) std::rethrow_exception(failure);
}

void translate_error(const std::exception_ptr& exception, void* /*unused*/) {
  try {
    std::rethrow_exception(exception);
  } catch (const Error& error) {
    // Whichever call fails leaves its own exception set.
    PyObject* const errors = PyImport_ImportModule("patchfeed._errors");
    if (errors == nullptr) return;
    PyObject* const instance =
        PyObject_CallMethod(errors, "error_of", "iy", static_cast<int>(error.code()), error.what());
    if (instance != nullptr) PyErr_SetObject(PyExceptionInstance_Class(instance), instance);
    Py_XDECREF(instance);
    Py_DECREF(errors);
  }
}

}  // namespace patchfeed::python
