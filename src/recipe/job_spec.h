#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/schedule.h"
#include "catalog/source_spec.h"
#include "kernels/placement.h"
#include "recipe/augment_spec.h"
#include "recipe/normalize_spec.h"
#include "sampling/sampler_spec.h"

namespace patchfeed {

// Saved state holds these numbers.
enum class Interpolation { kAuto, kNearest, kLinear, kCubic, kVote };

struct OutputSpec;

struct FieldSpec {
  std::string name;
  size_t source = 0;
  Coords size;  // of rank 0 for all of a subject or companion
  std::optional<DType> dtype;
  Pad pad = Pad::kConstant;
  long double fill = 0;  // holds every 64-bit label
  bool squeeze = false;
  bool inside = false;
  std::vector<double> scale;  // one for each axis, or empty
  std::optional<NormalizeSpec> normalize;
  bool intensity = true;  // takes part in the augmentation's intensity changes
  Interpolation interpolation = Interpolation::kAuto;
  bool geometry = false;
  std::vector<Relabel> swap;  // both ways, sorted by `from`

  Coords crop;                           // a box around the centre, beyond which all is outside; of rank 0 for none
  bool fills_first = false;              // the intensity steps change the fill too
  std::optional<size_t> mask;            // the source outside whose non-zero voxels the fill is put last
  std::vector<int64_t> masked_channels;  // empty for all
  bool is_perturbed = false;             // a label that the morphology and drop_component steps change

  int64_t view = 0;
  // What is made of its patch; null for nothing. A target has its own dtype, and leaves `dtype` empty.
  std::shared_ptr<const OutputSpec> outputs;
};

struct ColumnSpec {
  std::string name;
  std::string heading;
  DType dtype = DType::kFloat64;
};

inline bool is_field_name(const std::string& name) {
  const auto is_letter = [](char c) { return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z'); };
  const auto is_allowed = [&](char c) { return is_letter(c) || (c >= '0' && c <= '9') || c == '_'; };
  return !name.empty() && name.size() <= 128 && is_letter(name[0]) && std::ranges::all_of(name, is_allowed);
}

// A spec that has passed every check that needs no file, with names resolved.
struct JobSpec {
  CatalogSpec catalog;
  SamplerSpec sampler;
  std::vector<FieldSpec> fields;  // sorted by name
  std::vector<ColumnSpec> columns;
  AugmentSpec augment;
  int64_t batch = 1;
  uint64_t seed = 0;
  LastBatch last_batch = LastBatch::kShort;
  int64_t rank = 0;
  int64_t world = 1;

  std::string part;            // empty unless it was chosen, or the spec has `parts`
  bool repeats_epoch = false;  // every epoch has the samples of the first
  // The part `train`, where that is not this stream. Statistics over the dataset come from it.
  std::optional<CatalogSpec> training;
  // Where the stream has no such statistics, the reason.
  std::string lacks_training;
  // No deal keeps this held-out part apart from `training`, so their subjects have to be compared.
  bool may_leak = false;

  // A server has up to 8 GPUs, whose ranks probably share the daemon.
  [[nodiscard]] int64_t neighbours() const { return std::min<int64_t>(world, 8); }
};

}  // namespace patchfeed
