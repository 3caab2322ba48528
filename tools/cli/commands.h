#pragma once

#include <cstdint>
#include <string>
#include <vector>

// The commands, apart from their flags: main.cc alone includes the slow-to-compile parser. Faults are thrown.
// Those that return a number go on after faults, and return the exit status.
namespace patchfeed::cli {

struct CacheFlags {
  std::string memory;
  std::string cache_dir;
  std::string cache_size;
};

struct ConvertFlags {
  std::string array;
  std::string out;
  std::string chunks;
  std::string codec;
  int level = 1;
  bool force = false;
  bool json = false;
  CacheFlags cache;
};
void convert(const ConvertFlags& flags);

struct InspectFlags {
  std::vector<std::string> paths;
  bool stats = false;
  std::string patch;
  bool json = false;
  CacheFlags cache;
};
int inspect(const InspectFlags& flags);

struct InitFlags {
  std::string folder;
  std::string out;
  std::string label;
  bool force = false;
  bool json = false;
};
void init(const InitFlags& flags);

struct CheckFlags {
  std::string spec;
  std::string part;
  bool headers = false;
  bool json = false;
  std::vector<std::string> roots;
  CacheFlags cache;
};
int check(const CheckFlags& flags);

struct PlanFlags {
  std::string spec;
  std::string part;
  int64_t world = 1;
  int64_t streams = 0;  // 0: one for each rank
  int threads = 0;
  int prefetch = 0;
  std::string transport = "auto";
  int64_t samples = 0;
  bool json = false;
  std::vector<std::string> roots;
  CacheFlags cache;
};
void plan(const PlanFlags& flags);

struct SchemaFlags {
  bool json = false;  // it prints nothing else
};
void schema(const SchemaFlags& flags);

struct DoctorFlags {
  bool json = false;
  CacheFlags cache;
};
int doctor(const DoctorFlags& flags);

struct RunFlags {
  std::vector<std::string> command;
  CacheFlags cache;
};
// Exits with the command's status.
[[noreturn]] void run_command(const RunFlags& flags);

struct CacheCommandFlags {
  std::vector<std::string> paths;
  std::string part;
  bool json = false;
  CacheFlags cache;
};
void cache_list(const CacheCommandFlags& flags);
void cache_warm(const CacheCommandFlags& flags);
void cache_clear(const CacheCommandFlags& flags);

struct StreamFlags {
  std::string spec;
  std::string part;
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
  bool json = false;
};
void dump(const DumpFlags& flags);

struct PreviewFlags {
  static constexpr int64_t kMostSamples = 256;

  StreamFlags stream;
  std::string out;
  int64_t epoch = 0;
  int64_t start = -1;   // -1: not given
  int64_t samples = 0;  // 0: not given
  std::vector<std::string> fields;
  int size = 192;
  bool force = false;
  bool json = false;
};
void preview(const PreviewFlags& flags);

struct TopFlags {
  std::string address;
  double interval = 1;
  bool once = false;
  bool json = false;
};
void top(const TopFlags& flags);

struct StatsFlags {
  std::string spec;
  std::string part;
  std::string out;
  std::string kind;
  std::string mask;
  bool json = false;
  std::vector<std::string> roots;
  CacheFlags cache;
};
void stats(const StatsFlags& flags);

struct SplitFlags {
  std::string spec;
  std::string part;
  std::string out;
  std::string stratify;
  bool by_id = false;
  bool force = false;
  bool json = false;
  std::vector<std::string> roots;
  CacheFlags cache;
};
void pin_split(const SplitFlags& flags);

struct BenchFlags {
  StreamFlags stream;
  double seconds = 10;
  std::string device;
  bool json = false;
};
void bench(const BenchFlags& flags);

}  // namespace patchfeed::cli
