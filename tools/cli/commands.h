#pragma once

#include <cstdint>
#include <string>
#include <vector>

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

struct RunFlags {
  std::vector<std::string> command;
  CacheFlags cache;
};
// Exits with the command's status.
[[noreturn]] void run_command(const RunFlags& flags);

struct CacheCommandFlags {
  std::vector<std::string> paths;
  bool json = false;
  CacheFlags cache;
};
void cache_list(const CacheCommandFlags& flags);
void cache_warm(const CacheCommandFlags& flags);
void cache_clear(const CacheCommandFlags& flags);

struct StreamFlags {
  std::string spec;
  std::string address;
  std::string transport = "auto";
  int64_t rank = 0;
  int64_t world = 1;
  int prefetch = 0;
  CacheFlags cache;
};

struct DumpFlags {
  StreamFlags stream;
  std::string out;
  int64_t epoch = 0;
  int64_t start = 0;
  int64_t batches = 0;  // 0: to the epoch's end
};
void dump(const DumpFlags& flags);

struct StatsFlags {
  std::string spec;
  std::string out;
  std::string kind;
  std::string mask;
  std::vector<std::string> roots;
  CacheFlags cache;
};
void stats(const StatsFlags& flags);

struct BenchFlags {
  StreamFlags stream;
  double seconds = 10;
  std::string device;
  bool json = false;
};
void bench(const BenchFlags& flags);

}  // namespace patchfeed::cli
