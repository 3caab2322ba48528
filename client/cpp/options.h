#pragma once

#include <optional>
#include <string>

#include "patchfeed/loader.h"

namespace patchfeed {

// `options` checked, with what they leave unset taken from the environment and the defaults, and with paths absolute,
// since they are read again at each reconnection. Throws kUsage.
Options settled(Options options);

// The CUDA device's number, or none for host memory. Throws kUsage or kDevice.
std::optional<int> device_named(const std::string& name);

// Through Options::on_warning, or else to stderr.
void warn(const Options& options, const std::string& message);

}  // namespace patchfeed
