#pragma once

#include <optional>

#include "inspection/layout.h"

namespace patchfeed {

// Files or Zarr groups that each hold an image beside its labels, or a plate of images. `pattern` stands for them, and
// matches some that `outer` has seen. Nothing if they hold one array each.
std::optional<Layout> as_containers(Storage& storage, const Layout& outer, const std::string& pattern);

}  // namespace patchfeed
