#pragma once

#include <functional>
#include <string>
#include <utility>

#include "base/digest.h"
#include "store/store.h"

namespace patchfeed {

// What a store answered about a path.
struct Look {
  std::string path;
  bool is_listing = false;
  uint64_t content = 0;  // a hash of what a chmod leaves alone
  uint64_t exact = 0;    // a hash of the whole answer
};

// While it lives, it hears of every path that its thread looks at, opens or lists through a FileTable. Whatever was
// worked out from those files holds for as long as the same looks get the same answers.
class LookRecorder {
 public:
  explicit LookRecorder(std::function<void(Look)> sink)
      : sink_(std::move(sink)), outer_(std::exchange(current(), this)) {}
  LookRecorder(const LookRecorder&) = delete;
  LookRecorder& operator=(const LookRecorder&) = delete;
  ~LookRecorder() { current() = outer_; }

  // That of the last file that was remote, or 0.
  [[nodiscard]] uint64_t remote_mount() const { return remote_mount_; }

  static void note(const std::string& path, const std::string& real_path, const FileStatus& status, bool dangles) {
    LookRecorder* const recorder = current();
    if (recorder == nullptr) return;
    Digest content = Digest().add(real_path).add(2 * static_cast<int64_t>(status.kind) + (dangles ? 1 : 0));
    Digest exact = content;
    if (status.kind == FileStatus::Kind::kFile) {
      exact = content.add(status.size).add(status.modified);
      exact.add(status.changed).add(status.is_local ? -1 : static_cast<int64_t>(status.mount));
      if (!status.is_local) recorder->remote_mount_ = status.mount;
    }
    recorder->sink_({path, false, content.low(), exact.low()});
  }

  // `sum` is that of hash_of() over the folder's names, so that their order does not matter.
  static void note_listing(const std::string& folder, uint64_t sum) {
    if (current() != nullptr) current()->sink_({folder, true, sum, sum});
  }
  static uint64_t hash_of(std::string_view name) { return Digest().add(name).low(); }

 private:
  static LookRecorder*& current() {
    thread_local LookRecorder* recorder = nullptr;
    return recorder;
  }

  std::function<void(Look)> sink_;
  LookRecorder* outer_;
  uint64_t remote_mount_ = 0;
};

}  // namespace patchfeed
