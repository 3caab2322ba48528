#include "base/system.h"

#include <sched.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstdlib>
#include <ctime>
#include <fstream>
#include <limits>
#include <thread>

#include "base/box.h"
#include "base/error.h"
#include "base/text.h"

namespace patchfeed {
namespace {

constexpr int64_t kNoQuota = std::numeric_limits<int>::max();

int64_t quota_in(const std::string& folder) {
  int64_t quota = 0;
  int64_t period = 0;
  // "max" and -1 mean no quota.
  if (!(std::ifstream(folder + "/cpu.max") >> quota >> period)) {
    std::ifstream(folder + "/cpu.cfs_quota_us") >> quota;
    std::ifstream(folder + "/cpu.cfs_period_us") >> period;
  }
  return quota > 0 && period > 0 ? ceil_div(quota, period) : kNoQuota;
}

int64_t cgroup_cpus(const std::string& root) {
  int64_t cpus = kNoQuota;
  std::ifstream groups(root + "/proc/self/cgroup");
  for (std::string id, controllers, group;
       std::getline(groups, id, ':') && std::getline(groups, controllers, ':') && std::getline(groups, group);) {
    if (!controllers.empty() && ("," + controllers + ",").find(",cpu,") == std::string::npos) continue;
    const std::string mount = root + (controllers.empty() ? "/sys/fs/cgroup" : "/sys/fs/cgroup/cpu");
    // Every ancestor's quota binds too. In a container the mount's top is the container's own group.
    for (size_t end = group.size(); end != std::string::npos; end = group.rfind('/')) {
      group.resize(end);
      cpus = std::min(cpus, quota_in(mount + group));
    }
  }
  return cpus;
}

}  // namespace

Descriptor::~Descriptor() {
  if (number_ >= 0) close(number_);
}

Mapping::Mapping(int64_t size, int protection, int flags, int descriptor, int64_t offset) {
  void* address = mmap(nullptr, size, protection, flags, descriptor, offset);
  if (address != MAP_FAILED) bytes_ = {static_cast<std::byte*>(address), static_cast<size_t>(size)};
}

Mapping Mapping::anonymous(int64_t size) {
  Mapping mapping(size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (!mapping && size > 0) {
    fail(ErrorCode::kResources, "cannot allocate {}: {}; free some memory", bytes_text(size), errno_text());
  }
  return mapping;
}

Mapping::~Mapping() {
  if (!bytes_.empty()) munmap(bytes_.data(), bytes_.size());
}

int64_t read_fully(int descriptor, int64_t offset, std::span<std::byte> out) {
  int64_t done = 0;
  while (done < std::ssize(out)) {
    const ssize_t count = pread(descriptor, out.data() + done, out.size() - done, offset + done);
    if (count == 0) break;
    if (count < 0 && errno != EINTR) return -1;
    done += std::max<ssize_t>(count, 0);
  }
  return done;
}

bool write_fully(int descriptor, int64_t offset, std::span<const std::byte> bytes) {
  for (int64_t done = 0; done < std::ssize(bytes);) {
    const ssize_t count = pwrite(descriptor, bytes.data() + done, bytes.size() - done, offset + done);
    if (count < 0 && errno != EINTR) return false;
    done += std::max<ssize_t>(count, 0);
  }
  return true;
}

int64_t page_size() {
  static const int64_t size = sysconf(_SC_PAGESIZE);
  return size;
}

int64_t coarse_milliseconds() {
  timespec now{};
  clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
  return now.tv_sec * 1000 + now.tv_nsec / 1'000'000;
}

std::string environment(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

int usable_cpus(const std::string& filesystem_root) {
  cpu_set_t allowed;
  const int64_t cpus =
      sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? CPU_COUNT(&allowed) : std::thread::hardware_concurrency();
  return static_cast<int>(std::max<int64_t>(1, std::min(cpus, cgroup_cpus(filesystem_root))));
}

ResidentSet resident_set() {
  ResidentSet result;
  std::ifstream status("/proc/self/status");
  for (std::string word; status >> word;) {
    if (word == "VmHWM:") status >> result.peak;
    if (word == "VmRSS:") status >> result.now;
  }
  return {result.now * kKiB, result.peak * kKiB};
}

const char* release_version() { return PATCHFEED_VERSION; }

}  // namespace patchfeed
