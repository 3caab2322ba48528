#include <gnu/libc-version.h>
#include <linux/magic.h>
#include <sys/resource.h>
#include <sys/statfs.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <optional>
#include <string>
#include <vector>

#include "base/program.h"
#include "base/system.h"
#include "base/text.h"
#include "cuda/driver_report.h"
#include "formats/format_names.h"
#include "json_output.h"
#include "local.h"
#include "store/remote/authorities.h"
#include "terminal.h"

namespace patchfeed::cli {
namespace {

namespace fs = std::filesystem;

struct Finding {
  std::string name;
  std::string value;
  std::string advice;     // empty if there is nothing to change
  bool is_fault = false;  // no job would run
};

std::string joined(const std::vector<std::string>& parts) {
  std::string text;
  for (const std::string& part : parts) text += (text.empty() ? "" : ", ") + part;
  return text;
}

Finding program(const char* name, const char* file, const char* needed_for) {
  const fs::path path = installed_program(file);
  if (access(path.c_str(), X_OK) == 0) return {name, path};
  return {name, "absent", fmt::format("{} needs {}; install patchfeed again, whole", needed_for, path.native())};
}

Finding optional_program(bool is_built, const char* name, const char* file, const char* needed_for) {
  return is_built ? program(name, file, needed_for) : Finding{name, "left out of this build"};
}

// One that is left out is still recognised, so that it is refused by name.
Finding formats() {
  std::vector<std::string> names = format_names();
  if (HAS_DICOM == 0) std::erase(names, "DICOM");
  if (HAS_BLOSC2 == 0) std::erase(names, "Blosc2");
  return {"formats", joined(names)};
}

Finding daemon_program() {
  Finding found = program("daemon", "patchfeedd", "a loader with no address");
  found.is_fault = !found.advice.empty();
  return found;
}

Finding gpus() {
  const DriverReport driver = report_driver();
  std::vector<std::string> parts{driver.cuda_version.empty() ? "no driver" : "driver for CUDA " + driver.cuda_version};
  for (const DriverReport::Gpu& gpu : driver.gpus) parts.push_back(gpu.name + " with " + bytes_text(gpu.bytes));
  return {"gpu", joined(parts), driver.problem};
}

Finding cpus() {
  const int count = usable_cpus();
  return {"cpus", std::to_string(count),
          count > 1 ? "" : "the daemon and the trainer share one CPU; ask for more, as with srun --cpus-per-task"};
}

// The least of the machine's memory and the limits of this process's cgroup (v1 or v2) and of its ancestors.
int64_t usable_memory() {
  int64_t least = sysconf(_SC_PHYS_PAGES) * page_size();
  std::ifstream groups("/proc/self/cgroup");
  for (std::string id, controllers, group;
       std::getline(groups, id, ':') && std::getline(groups, controllers, ':') && std::getline(groups, group);) {
    if (!controllers.empty() && controllers != "memory") continue;
    const char* file = controllers.empty() ? "memory.max" : "memory.limit_in_bytes";
    for (size_t end = group.size(); end != std::string::npos; end = group.rfind('/')) {
      group.resize(end);
      std::ifstream limit(fmt::format("/sys/fs/cgroup/{}{}/{}", controllers, group, file));
      if (int64_t bytes = 0; limit >> bytes) least = std::min(least, bytes);
    }
  }
  return least;
}

Finding memory(int64_t budget) {
  const int64_t usable = usable_memory();
  return {"memory", fmt::format("{}, for a budget of {}", bytes_text(usable), bytes_text(budget)),
          budget <= usable / 2
              ? ""
              : "the budget leaves the trainer less than half; lower it with memory= or PATCHFEED_MEMORY, or ask for "
                "more, as with srun --mem"};
}

rlimit limit_of(int resource) {
  rlimit limit{};
  getrlimit(resource, &limit);
  return limit;
}

Finding count_limit(const char* name, rlim_t limit, rlim_t wanted, const char* advice) {
  return {name, limit == RLIM_INFINITY ? "unlimited" : std::to_string(limit), limit < wanted ? advice : ""};
}

Finding size_limit(const char* name, int resource, const char* advice) {
  const rlim_t limit = limit_of(resource).rlim_cur;
  if (limit == RLIM_INFINITY) return {name, "unlimited"};
  return {name, bytes_text(static_cast<int64_t>(limit)), advice};
}

// The folder is made when it is first needed, so its nearest ancestor answers for it.
Finding cache(const StorageOptions& options) {
  if (options.cache_size == 0) return {"cache", "off"};
  const fs::path folder = fs::absolute(DiskCache::folder_for(options.cache_dir));
  std::error_code unknown;
  fs::path nearest = folder;
  while (!fs::exists(nearest, unknown) && nearest.has_relative_path()) nearest = nearest.parent_path();
  const std::string remedy = "set PATCHFEED_CACHE_DIR to a folder on a local disk";
  struct statfs system {};
  if (!fs::is_directory(nearest, unknown) || access(nearest.c_str(), W_OK | X_OK) != 0 ||
      statfs(nearest.c_str(), &system) != 0) {
    return {"cache", folder, "it cannot be written, so every run unpacks its data again; " + remedy};
  }
  const auto room = static_cast<int64_t>(system.f_bavail * system.f_frsize);
  Finding found{"cache", fmt::format("{}, with a quota of {} and {} free", folder.native(),
                                     bytes_text(options.cache_size), bytes_text(room))};
  const Roots roots(options.roots);
  if (system.f_type == TMPFS_MAGIC) {
    found.advice = "it lies in memory, outside the budget; " + remedy;
  } else if (!make_file_store(roots)->stat(fs::canonical(nearest)).is_local) {
    found.advice = "it lies on a network file system; " + remedy;
  } else if (room < options.cache_size) {
    found.advice = "the disk has less room than the quota; lower PATCHFEED_CACHE_SIZE, or move PATCHFEED_CACHE_DIR";
  }
  return found;
}

Finding authorities() {
  const remote::Authorities found = remote::find_authorities();
  if (access(found.file.c_str(), R_OK) == 0) return {"authorities", found.file};
  if (!found.file.empty()) {
    return {"authorities", found.file, "it cannot be read; correct or unset the variable that names it"};
  }
  if (std::error_code absent; !fs::is_empty(found.folder, absent) && !absent) return {"authorities", found.folder};
  return {"authorities", "none", "HTTPS needs them; install ca-certificates, or name a bundle in SSL_CERT_FILE"};
}

std::vector<Finding> examine(const StorageOptions& options) {
  return {
      {"release", fmt::format("{}, on glibc {}", release_version(), gnu_get_libc_version())},
      formats(),
      daemon_program(),
      optional_program(HAS_DICOM != 0, "dicom", "patchfeed-dicom", "reading DICOM"),
      optional_program(HAS_OPENSLIDE != 0, "slides", "patchfeed-slide", "reading slides through OpenSlide"),
      gpus(),
      cpus(),
      memory(options.memory),
      // The daemon raises its own limit as far as it may.
      count_limit("open_files", limit_of(RLIMIT_NOFILE).rlim_max, 4096,
                  "many files or streams need more; have the hard limit, ulimit -Hn, raised to 4096"),
      count_limit("processes", limit_of(RLIMIT_NPROC).rlim_cur, 1024,
                  "threads count too; raise it to 1024 with ulimit -u"),
      size_limit(
          "address_space", RLIMIT_AS,
          "mapped files and threads' stacks count, though they take no memory; lift it with ulimit -v unlimited"),
      size_limit("file_size", RLIMIT_FSIZE,
                 "it bounds shared memory and the cache's files too; lift it with ulimit -f unlimited"),
      cache(options),
      authorities(),
  };
}

}  // namespace

int doctor(const DoctorFlags& flags) {
  const std::vector<Finding> findings = examine(storage_options(flags.cache));
  if (flags.json) {
    Json all;
    for (const Finding& found : findings) {
      all[found.name] = {{"value", found.value}, {"advice", text_or_null(found.advice)}};
    }
    print_json(all);
  } else {
    for (const Finding& found : findings) {
      fmt::print("{:<15}{}\n", found.name, printable(found.value));
      if (found.advice.empty()) continue;
      fmt::print("{:<15}{}\n", "",
                 colored(found.is_fault ? Color::kRed : Color::kYellow, "! " + printable(found.advice)));
    }
  }
  return std::ranges::any_of(findings, &Finding::is_fault) ? 1 : 0;
}

}  // namespace patchfeed::cli
