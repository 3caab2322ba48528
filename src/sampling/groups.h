#pragma once

#include <array>
#include <mutex>
#include <vector>

#include "sampling/sampler.h"

namespace patchfeed {

// The batches of `whole` under `max_voxels`: subjects of like size, as docs/order.md defines them. Thread-safe.
class Groups {
 public:
  // Needs headers only. Throws kData if one subject alone is over the limit.
  Groups(const Catalog& catalog, const SamplerSpec& spec, uint64_t seed, Budget& budget);

  struct Group {
    int64_t first_index = 0;  // its first subject's place in the epoch
    std::vector<int64_t> subjects;
  };

  [[nodiscard]] int64_t size() const { return std::ssize(starts_) - 1; }
  [[nodiscard]] Group at(int64_t epoch, int64_t nth) const;
  // Of the groups' sizes, which `batch` may limit.
  [[nodiscard]] Digest digest() const { return Digest().add(std::as_bytes(std::span(starts_))); }

 private:
  [[nodiscard]] int64_t group_at(int64_t epoch, int64_t nth) const;
  [[nodiscard]] int64_t first_index(int64_t epoch, int64_t nth) const;

  bool shuffle_;
  uint64_t seed_;
  Budget::Share share_;
  std::vector<int64_t> by_size_;
  std::vector<int64_t> starts_;      // of the groups in by_size_, then its end
  std::vector<int64_t> run_starts_;  // the same for runs of equal shapes
  // Each group's first index. Two epochs, since prefetching straddles the end of one.
  mutable std::array<std::pair<int64_t, std::vector<int64_t>>, 2> recent_;
  mutable std::mutex mutex_;
};

}  // namespace patchfeed
