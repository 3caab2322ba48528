#pragma once

#include <cstdint>
#include <string>

// The commands, apart from their flags: main.cc alone includes the slow-to-compile parser. Faults are thrown.
namespace patchfeed::cli {

struct CacheFlags {
  std::string memory;
  std::string cache_dir;
  std::string cache_size;
};

struct ConvertFlags {
  std::string array;
  std::string out;
  bool force = false;
  CacheFlags cache;
};
void convert(const ConvertFlags& flags);

struct InspectFlags {
  std::string path;
  bool json = false;
};
void inspect(const InspectFlags& flags);

}  // namespace patchfeed::cli
