#pragma once

#include <string>
#include <string_view>

#include "base/function_ref.h"

namespace patchfeed::remote {

// Visits each element as it ends, with its path, such as "/Error/Code", and its text. False if it is not XML.
[[nodiscard]] bool read_xml(std::string_view document, FunctionRef<void(std::string_view, const std::string&)> visit);

}  // namespace patchfeed::remote
