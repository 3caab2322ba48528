#pragma once

#include <optional>
#include <vector>

#include "catalog/catalog.h"
#include "kernels/resampler.h"
#include "recipe/job_spec.h"
#include "recipe/normalizer.h"

namespace patchfeed {

// A field with what the data decides about it.
struct Field {
  // Decided for the whole stream, so that a field's values follow one rule in every sample.
  enum class Route {
    kCopy,     // a box of stored values, which Gather copies
    kPick,     // stored values, moved or replaced
    kCompute,  // worked out in float32
  };

  FieldSpec spec;
  std::string source_name;
  DType dtype = DType::kUInt8;
  DType digested_dtype = DType::kUInt8;  // what saved state knows it by; see ArrayInfo::declared_dtype
  bool is_label = false;
  bool is_optional = false;
  bool is_companion = false;
  Route route = Route::kCopy;
  bool changes_intensity = false;
  bool changes_color = false;  // of its first three channels
  // Its source's remap and then its own swap; empty if it has no swap.
  std::vector<Relabel> mirrored_remap;
  std::optional<Normalizer> normalizer;

  Coords shape;  // of one row: channels, then the spec's size; without one, the most of any subject on each axis
  Coords strides;
  int64_t row_bytes = 0;
  int64_t voxels = 0;    // the most in one channel of a row
  int64_t capacity = 0;  // its Resampler's; 0 if it never resamples

  // What its tensor has, which a target makes other than `dtype`, `shape[0]` and the spec's fill.
  DType served_dtype = DType::kUInt8;
  int64_t served_channels = 0;
  long double served_fill = 0;

  // It holds all of a subject's region, or of a companion.
  [[nodiscard]] bool is_whole() const { return spec.size.rank() == 0; }
};

inline Resampler::Order order_of(Interpolation interpolation) {
  return interpolation == Interpolation::kCubic ? Resampler::Order::kCubic : Resampler::Order::kLinear;
}

// Whether the field, which has this source, takes the route kCompute wherever its files lie.
bool is_computed(const FieldSpec& field, const SourceSpec& source, const JobSpec& job);

// Throws kData or kSpec if a field's dtype is undecided, cannot hold its fill or its labels, or its transforms do not
// suit the data.
std::vector<Field> resolve_fields(Storage& storage, const JobSpec& job, const Catalog& catalog);

// Throws kData for a value of `array` that a ValueMap with the field's rules has reported.
[[noreturn]] void fail_inexact(const Field& field, const SourceArray& array);
// The cause and remedy that it gives for an image.
std::string rounding_fault(const std::string& field, const std::string& source);

// Of the keys that shape the fields' tensors, and of those that change their values.
Digest fields_digest(const std::vector<Field>& fields, const CatalogSpec& catalog);
Digest transforms_digest(const std::vector<Field>& fields, const JobSpec& spec);

}  // namespace patchfeed
