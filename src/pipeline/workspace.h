#pragma once

#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "pipeline/field.h"
#include "transform/resampler.h"

namespace patchfeed {

// What one thread needs to make any of a stream's fields. A part that no field needs is empty.
struct Workspace {
  Resampler::Workspace resampler;
  std::span<float> work;  // one channel of a field
  std::span<float> spare;
  std::span<std::byte> mask;
};

// A Workspace for each thread that may fill a batch, reserved from the start. Thread-safe.
class WorkspacePool {
 public:
  // Throws kResources.
  WorkspacePool(Budget& budget, const std::vector<Field>& fields, const JobSpec& spec, int threads);

  // Goes back to the pool when it dies.
  using Lease = std::unique_ptr<const Workspace, std::function<void(const Workspace*)>>;
  // Never waits.
  [[nodiscard]] Lease take() const;

 private:
  Budget::Share share_;
  Mapping memory_;
  std::vector<Workspace> all_;
  mutable std::vector<const Workspace*> free_;
  mutable std::mutex mutex_;
};

}  // namespace patchfeed
