#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "base/function_ref.h"
#include "base/system.h"
#include "patchfeed/error.h"

namespace patchfeed {

struct FileStatus {
  enum class Kind { kAbsent, kFile, kFolder, kOther };

  Kind kind = Kind::kAbsent;
  int64_t size = 0;
  int64_t modified = 0;     // mtime, in nanoseconds
  int64_t changed = 0;      // ctime, in nanoseconds
  uint64_t attributes = 0;  // a hash of the mode, owner and link count, which move ctime and no content
  uint64_t mount = 0;       // files that share it stall together
  bool is_local = false;    // on this machine's own disks or in its memory
};

// A failure that may pass, such as a timeout of a network file system.
class TransientError : public Error {
 public:
  explicit TransientError(const std::string& message) : Error(ErrorCode::kData, message) {}
};

// The one way to the users' data. Any call may block for as long as the storage does, and may throw Error or
// TransientError. Thread-safe.
class Store {
 public:
  // An open file. It outlives the file's name.
  class Handle {
   public:
    virtual ~Handle() = default;

    [[nodiscard]] virtual FileStatus status() const = 0;
    // Fills the buffers in turn. Returns the bytes read, fewer only at the file's end.
    [[nodiscard]] virtual int64_t read(int64_t offset, std::span<const std::span<std::byte>> buffers) const = 0;
    // For mapping and for advice to the kernel. Null if the kernel does not know the file.
    [[nodiscard]] virtual const Descriptor* descriptor() const { return nullptr; }
  };

  virtual ~Store() = default;

  // The real path: with every link resolved. Nothing need be there. Throws kAccess if it may not be read.
  [[nodiscard]] virtual std::string resolve(const std::string& path) const = 0;
  [[nodiscard]] virtual bool is_link(const std::string& path) const = 0;

  // These take real paths.
  [[nodiscard]] virtual FileStatus stat(const std::string& path) const = 0;
  // Visits the names in a folder, in no order.
  virtual void list(const std::string& folder, FunctionRef<void(std::string_view)> visit) const = 0;
  // Null if nothing is there. `name` is for messages.
  [[nodiscard]] virtual std::unique_ptr<Handle> open(const std::string& path, const std::string& name) const = 0;
};

// Calls `attempt` again after each TransientError, with growing pauses, for about three seconds.
void retry_transient(FunctionRef<void()> attempt);

}  // namespace patchfeed
