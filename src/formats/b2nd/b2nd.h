#pragma once

#include "formats/format.h"

namespace patchfeed {

// An array in a contiguous Blosc2 frame, as python-blosc2 and nnU-Net write it.
extern const Format kB2ndFormat;

}  // namespace patchfeed
