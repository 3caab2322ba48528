#pragma once

#include <string>

#include "store/remote/cloud.h"

// What is particular to https:// and http://.
namespace patchfeed::remote {

// `url` is as without_secrets() gives it.
Request web_request(const std::string& url, const Headers& headers);

// Where a Location header leads from the URL that was requested. Empty if that is no web server.
std::string redirect_target(const std::string& from, const std::string& location);

// The links of a folder's index page that lead to its children, by their names. `folder` ends in a slash.
Page index_in(const std::string& html, const std::string& folder);

}  // namespace patchfeed::remote
