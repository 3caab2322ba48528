#pragma once

#include <memory>
#include <mutex>
#include <span>
#include <string>

#include "cache/storage.h"
#include "formats/volume.h"

namespace patchfeed::python {

// On each axis, `count` positions from `start`, `step` apart.
struct Selection {
  Coords start;
  Coords step;
  Coords count;
};

// One array, read in this process in bounded memory. Thread-safe.
class ArrayFile {
 public:
  // Reads headers only. `name` is FILE or FILE:/inner.
  explicit ArrayFile(const std::string& name);

  [[nodiscard]] const ArrayInfo& info() const { return volume_->info(); }
  // Writes the selected values to `out` in C order. Throws kUsage unless they are in the array and fill `out`.
  void read(const Selection& selection, std::span<std::byte> out, Heartbeat heartbeat);

 private:
  Storage storage_;
  std::unique_ptr<Volume> volume_;
  std::mutex preparing_;
  bool prepared_ = false;
};

}  // namespace patchfeed::python
