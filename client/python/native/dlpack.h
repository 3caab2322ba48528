#pragma once

#include <nanobind/nanobind.h>

#include <cstdint>

#include "patchfeed/batch.h"

namespace patchfeed::python {

// A DLPack capsule of `rows` rows of the tensor from `first_row`, in the form of version 1.0 or the one before.
// Its deleter touches no Python object, so it may run without the GIL and after the interpreter has exited.
nanobind::object dlpack_capsule(const Tensor& tensor, int64_t first_row, int64_t rows, bool versioned);

// Copies the tensor of an unused DLPack capsule of the form before 1.0 to the host, behind the work of the legacy
// default stream. Returns the bytes from its lowest element to its highest, where among them its first element lies,
// its shape, its strides in bytes, and DLPack's code and bits for its type.
nanobind::tuple read_capsule(nanobind::handle capsule);

}  // namespace patchfeed::python
