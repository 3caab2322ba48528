#pragma once

#include <optional>
#include <string>
#include <vector>

#include "core/schedule.h"
#include "dataset/source_spec.h"
#include "sampling/sampler_spec.h"
#include "transform/placement.h"

namespace patchfeed {

struct FieldSpec {
  std::string name;
  size_t source = 0;
  Coords size;
  std::optional<DType> dtype;
  Pad pad = Pad::kConstant;
  double fill = 0;
  bool squeeze = false;
};

// A spec that has passed every check that needs no file, with names resolved.
struct JobSpec {
  CatalogSpec catalog;
  SamplerSpec sampler;
  std::vector<FieldSpec> fields;  // sorted by name
  int64_t batch = 1;
  uint64_t seed = 0;
  LastBatch last_batch = LastBatch::kShort;
  int64_t rank = 0;
  int64_t world = 1;
};

}  // namespace patchfeed
