#pragma once

#include <string>
#include <vector>

namespace patchfeed {

struct DaemonFlags {
  std::string listen;
  std::vector<std::string> roots;
  std::string memory = "1GiB";
  std::string cache_dir;
  std::string cache_size = "20GiB";
  std::string io = "auto";
  std::string page_cache = "keep";
  int threads = 0;
  bool insecure = false;
  bool is_private = false;
};

// Serves until SIGTERM or SIGINT, or until a private daemon's parent ends, and returns the exit status. Call it
// before any thread starts.
int run_daemon(const DaemonFlags& flags);

}  // namespace patchfeed
