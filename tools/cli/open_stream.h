#pragma once

#include "commands.h"
#include "patchfeed/loader.h"

namespace patchfeed::cli {

// Shows the opening's progress.
Loader open_stream(const StreamFlags& flags, const std::string& device = "");

}  // namespace patchfeed::cli
