#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <utility>

// The operating system's resources, as values that release themselves.
namespace patchfeed {

class Descriptor {
 public:
  Descriptor() = default;
  explicit Descriptor(int number) : number_(number) {}
  Descriptor(Descriptor&& other) noexcept : number_(other.release()) {}
  Descriptor& operator=(Descriptor&& other) noexcept {
    std::swap(number_, other.number_);
    return *this;
  }
  ~Descriptor();

  [[nodiscard]] int get() const { return number_; }
  int release() { return std::exchange(number_, -1); }
  explicit operator bool() const { return number_ >= 0; }

 private:
  int number_ = -1;
};

class Mapping {
 public:
  Mapping() = default;
  // mmap's arguments. Empty on failure, with errno set.
  Mapping(int64_t size, int protection, int flags, int descriptor, int64_t offset);
  // Zeroed memory that goes back to the kernel when it dies, which malloc's need not. Throws kResources.
  static Mapping anonymous(int64_t size);
  Mapping(Mapping&& other) noexcept : bytes_(std::exchange(other.bytes_, {})) {}
  Mapping& operator=(Mapping&& other) noexcept {
    std::swap(bytes_, other.bytes_);
    return *this;
  }
  ~Mapping();

  [[nodiscard]] std::byte* data() const { return bytes_.data(); }
  [[nodiscard]] int64_t size() const { return std::ssize(bytes_); }
  [[nodiscard]] std::span<std::byte> bytes() const { return bytes_; }
  explicit operator bool() const { return !bytes_.empty(); }

 private:
  std::span<std::byte> bytes_;
};

// Fills `out` from `offset`. Returns the bytes read, fewer only at the file's end, or -1 with errno set.
int64_t read_fully(int descriptor, int64_t offset, std::span<std::byte> out);
// False with errno set.
bool write_fully(int descriptor, int64_t offset, std::span<const std::byte> bytes);

int64_t page_size();
// A cheap monotonic clock that ticks every few milliseconds.
int64_t coarse_milliseconds();
// The variable's value, or empty.
std::string environment(const char* name);

// The CPUs that affinity and the cgroup quota (v1 or v2) allow. `filesystem_root` is prefixed to /proc and /sys.
int usable_cpus(const std::string& filesystem_root = "");

struct ResidentSet {
  int64_t now = 0;   // VmRSS
  int64_t peak = 0;  // VmHWM
};
ResidentSet resident_set();

const char* release_version();

}  // namespace patchfeed
