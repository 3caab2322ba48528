#pragma once

#include <span>
#include <vector>

#include "kernels/resampler.h"
#include "recipe/field.h"

namespace patchfeed {

// What one thread needs to make any of a stream's fields. A part that no field needs is empty.
struct Workspace {
  Resampler::Workspace resampler;
  std::span<float> work;  // one channel of a field, or its three colours
  std::span<float> spare;
  std::span<std::byte> mask;

  // The resampler's part, as it lies in another thread's scratch.
  [[nodiscard]] Resampler::Workspace resampler_in(std::span<std::byte> scratch) const {
    const auto controls = reinterpret_cast<std::byte*>(resampler.controls.data()) - resampler.block;
    return {scratch.data(), {reinterpret_cast<float*>(scratch.data() + controls), resampler.controls.size()}};
  }
};

// Where a stream's Workspace lies in a worker's scratch. Immutable.
class WorkspaceLayout {
 public:
  WorkspaceLayout(const std::vector<Field>& fields, const JobSpec& spec);

  [[nodiscard]] int64_t bytes() const { return block_ + controls_ + work_ + spare_ + mask_; }
  [[nodiscard]] Workspace place_in(std::span<std::byte> scratch) const;

 private:
  void make_room(const Field& field, const JobSpec& spec);

  // In bytes.
  int64_t block_ = 0;
  int64_t controls_ = 0;
  int64_t work_ = 0;
  int64_t spare_ = 0;
  int64_t mask_ = 0;
};

}  // namespace patchfeed
