#pragma once

#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <utility>

#include "formats/volume.h"

namespace patchfeed {

// A volume whose every element follows from the same element of another, which does all the I/O.
class DerivedVolume : public Volume {
 public:
  [[nodiscard]] const Digest& version() const final {
    const Digest& stored = stored_->version();
    if (rule_.empty()) return stored;
    const std::lock_guard lock(mutex_);
    if (!whole_version_) whole_version_ = Digest(stored).add(rule_);
    return *whole_version_;
  }

  bool prepare(Heartbeat heartbeat) final { return stored_->prepare(heartbeat); }
  void plan(const Box& box, ReadPlan& plan) const final { stored_->plan(box, plan); }
  [[nodiscard]] bool warm(int threads, Heartbeat heartbeat) const final { return stored_->warm(threads, heartbeat); }
  [[nodiscard]] std::optional<ChunkCount> count_chunks(const Box& box, Heartbeat heartbeat) const final {
    return stored_->count_chunks(box, heartbeat);
  }
  [[nodiscard]] int64_t mappable_bytes() const final { return stored_->mappable_bytes(); }
  [[nodiscard]] int64_t working_bytes() const final { return stored_->working_bytes(); }

 protected:
  // `rule` differs where the elements do, and is empty if they are the stored ones.
  DerivedVolume(std::shared_ptr<Volume> stored, ArrayInfo info, std::string rule)
      : Volume(stored->name(), std::move(info), {}), stored_(std::move(stored)), rule_(std::move(rule)) {}

  [[nodiscard]] const Volume& stored() const { return *stored_; }

 private:
  std::shared_ptr<Volume> stored_;
  std::string rule_;
  mutable std::mutex mutex_;
  mutable std::optional<Digest> whole_version_;  // made on demand, since the stored one may be costly
};

}  // namespace patchfeed
