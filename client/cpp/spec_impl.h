#pragma once

#include "patchfeed/spec.h"
#include "patchfeed/v1/spec.pb.h"

namespace patchfeed {

struct Spec::Impl {
  v1::StreamSpec message;
};

}  // namespace patchfeed
