#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/error.h"
#include "patchfeed/v1/spec.pb.h"
#include "recipe/job_spec.h"

// The steps of job_from_spec, and the checks that they share. All throw kSpec, naming the key.
namespace patchfeed {

inline constexpr int64_t kMaxBatch = int64_t{1} << 24;
inline constexpr int64_t kMaxLength = int64_t{1} << 40;

using Numbers = google::protobuf::RepeatedField<int64_t>;
using Reals = google::protobuf::RepeatedField<double>;
using Ranges = google::protobuf::RepeatedPtrField<v1::Range>;

[[noreturn]] inline void refuse(const std::string& key, const std::string& fault) {
  fail(ErrorCode::kSpec, "{}: {}", key, fault);
}

int64_t in_range(int64_t value, int64_t largest, const std::string& key);
double between(double value, double low, double high, const std::string& key);
Coords lengths(const Numbers& numbers, int rank, const std::string& key);
// Of rank 0 if there are none. An open end is far beyond any shape.
Box box_from(const Ranges& ranges, int rank, const std::string& key);
Label label_from(const std::string& text, const std::string& key);
std::string checked_path(const std::string& path, const std::string& key);
// Of a source that lies on the subject's grid, unless `any` allows a companion.
size_t source_number(const std::vector<SourceSpec>& sources, const std::string& name, const std::string& key,
                     bool any = false);

// The names that `folds` or `split` gives; none without those.
std::vector<std::string> dealt_parts(const v1::SubjectChoice& choice);
CatalogSpec catalog_of(const v1::StreamSpec& spec);
// The same with the spatial rank, which is 0 for `whole`.
CatalogSpec catalog_from(const v1::StreamSpec& spec, int rank);
SamplerSpec sampler_from(const v1::StreamSpec& stream, const JobSpec& job);
NormalizeSpec normalize_from(const v1::Normalize& normalize, const std::string& key);
// A field's crop, fill_first, mask and perturb.
void add_augment_keys(const v1::Field& field, const CatalogSpec& catalog, FieldSpec& spec);
// Throws kSpec if crops would move fields apart, or a step that changes labels has no field to change.
void check_augment_keys(const JobSpec& job);
AugmentSpec augment_from(const v1::StreamSpec& spec);
// Tells a grid sampler what the steps ask of it.
void add_views(const AugmentSpec& steps, SamplerSpec& sampler);

template <typename Map>
std::vector<std::string> sorted_names(const Map& map, const std::string& key) {
  constexpr size_t kMaxNames = 256;
  if (map.empty() || map.size() > kMaxNames) {
    refuse(key, fmt::format("has {} entries; give 1 to {}", map.size(), kMaxNames));
  }
  std::vector<std::string> names;
  for (const auto& entry : map) names.push_back(entry.first);
  std::ranges::sort(names);
  return names;
}

}  // namespace patchfeed
