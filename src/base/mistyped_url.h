#pragma once

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <string_view>

#include "base/error.h"
#include "base/text.h"
#include "base/url.h"

namespace patchfeed {

// A mistyped URL passes for FILE:/inner, with its scheme as the file, perhaps after a spec's folder. A real file or
// folder may have such a name, so call this only for a `file` that has already failed.
inline void refuse_mistyped_url(std::string_view file) {
  constexpr std::array<std::string_view, 10> kOthers{"abfs", "abfss", "azure", "file", "ftp",
                                                     "gcs",  "hdfs",  "s3a",   "sftp", "wasbs"};
  if (is_url(file)) return;
  const std::string scheme(file.substr(file.rfind('/') + 1));
  if (scheme == "root" || is_url(scheme + "://")) {
    fail(ErrorCode::kData, "{0}: no such file; for a URL write {1}://, and keep it out of pathlib, which drops a slash",
         file, scheme);
  }
  if (is_url(lowercase(scheme) + "://") || std::ranges::count(kOthers, lowercase(scheme)) > 0) {
    fail(ErrorCode::kData, "{}: no such file; a URL must start with one of {}", file, fmt::join(kUrlSchemes, ", "));
  }
}

}  // namespace patchfeed
