#pragma once

#include "inspection/roles.h"

namespace patchfeed {

struct AxesChoice {
  int rank = 0;       // of the fields' size
  std::string image;  // a source's `axes`, where the headers say too little or the wrong thing; else empty
  std::string label;
};

// `label` may be null. `channels` is how many the image's one file is said to have, or 0.
AxesChoice choose_axes(const Examined& image, const Examined* label, int64_t channels);

}  // namespace patchfeed
