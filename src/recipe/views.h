#pragma once

#include "recipe/augment.h"
#include "recipe/job_spec.h"

namespace patchfeed {

// The augmentation of each view of one sample. `spec` is borrowed.
class Views {
 public:
  Views(const JobSpec& spec, int64_t epoch, int64_t index) : spec_(spec), epoch_(epoch), index_(index) {}

  // Every view but the first draws with a seed of its own.
  [[nodiscard]] Augmentation operator[](int64_t view) const {
    return {spec_.augment, view == 0 ? spec_.seed : nth_word(spec_.seed, view), epoch_, index_};
  }

 private:
  const JobSpec& spec_;
  int64_t epoch_;
  int64_t index_;
};

}  // namespace patchfeed
