#pragma once

#include "commands.h"
#include "patchfeed/loader.h"

namespace patchfeed::cli {

// Shows the opening's progress.
Loader open_stream(const StreamFlags& flags, const std::string& device = "");
// With this spec in place of the flags' file.
Loader open_stream(const Spec& spec, const StreamFlags& flags, const std::string& device = "");

}  // namespace patchfeed::cli
