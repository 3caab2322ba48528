#pragma once

#include <string>

#include "core/box.h"
#include "patchfeed/dtype.h"

namespace patchfeed {

// The bytes before the elements of a native-endian, C-order NPY file. Its length depends on the rank alone, so a
// writer can fill in the shape last. NumPy has no bfloat16; its bits are written as uint16.
std::string npy_header(DType dtype, const Coords& shape);

}  // namespace patchfeed
