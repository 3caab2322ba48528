#pragma once

#include <nanobind/nanobind.h>

namespace patchfeed::python {

// Runs Python's signal handlers from code that has released the GIL, and throws what they raise.
inline void answer_signals() {
  const nanobind::gil_scoped_acquire gil;
  if (PyErr_CheckSignals() != 0) throw nanobind::python_error();
}

}  // namespace patchfeed::python
