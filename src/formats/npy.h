#pragma once

#include <string>

#include "base/box.h"
#include "formats/dense_volume.h"
#include "patchfeed/dtype.h"

namespace patchfeed {

// The array of the NPY file that `stream` holds, which may be a member of an archive. Throws kData.
std::unique_ptr<Volume> open_npy_stream(Storage& storage, const std::string& name, DenseData stream,
                                        std::string_view format);

// The bytes before the elements of a native-endian, C-order NPY file. Its length depends on the rank alone, so a
// writer can fill in the shape last. NumPy has no bfloat16; its bits are written as uint16.
std::string npy_header(DType dtype, const Coords& shape);

}  // namespace patchfeed
