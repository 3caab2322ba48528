#include "server/job_from_spec.h"

#include <cctype>
#include <numeric>

#include "core/error.h"
#include "core/text.h"
#include "wire/messages.h"
#include "wire/schema.h"

namespace patchfeed {
namespace {

constexpr int kMaxSpatialRank = 4;
constexpr size_t kMaxNames = 256;
constexpr size_t kMaxNameLength = 128;
constexpr int64_t kMaxBatch = int64_t{1} << 24;
constexpr int64_t kMaxWorld = int64_t{1} << 24;
constexpr int64_t kMaxLength = int64_t{1} << 40;

using Numbers = google::protobuf::RepeatedField<int64_t>;

[[noreturn]] void refuse(const std::string& key, const std::string& fault) {
  fail(ErrorCode::kSpec, "{}: {}", key, fault);
}

int64_t in_range(int64_t value, int64_t largest, const std::string& key) {
  if (value < 1 || value > largest) refuse(key, fmt::format("is {}; give a number from 1 to {}", value, largest));
  return value;
}

Coords lengths(const Numbers& numbers, int rank, const std::string& key) {
  if (numbers.size() != rank) {
    refuse(key, fmt::format("has {} axes, but the first field's size has {}; give all the same", numbers.size(), rank));
  }
  Coords coords;
  for (const int64_t number : numbers) coords.push_back(in_range(number, kMaxLength, key));
  return coords;
}

template <typename Map>
std::vector<std::string> sorted_names(const Map& map, const std::string& key) {
  if (map.empty() || map.size() > kMaxNames)
    refuse(key, fmt::format("has {} entries; give 1 to {}", map.size(), kMaxNames));
  std::vector<std::string> names;
  for (const auto& entry : map) names.push_back(entry.first);
  std::ranges::sort(names);
  return names;
}

size_t source_number(const std::vector<std::string>& sources, const std::string& name, const std::string& key) {
  const auto found = std::ranges::find(sources, name);
  if (found == sources.end()) {
    refuse(key, fmt::format("{}; use one of {}", name.empty() ? "missing" : "there is no source '" + name + "'",
                            list_text(sources)));
  }
  return found - sources.begin();
}

RawLayout raw_from(const v1::Raw& raw, const std::string& key) {
  if (raw.shape().empty() || raw.shape_size() > kMaxRank)
    refuse(key + ".shape", "give 1 to 8 lengths, slowest axis first");
  const std::optional<DType> dtype = dtype_named(raw.dtype());
  if (!dtype) refuse(key + ".dtype", "missing; give the elements' type, such as uint16");
  if (raw.offset() < 0) refuse(key + ".offset", "is negative; give the bytes before the first element");
  return {lengths(raw.shape(), raw.shape_size(), key + ".shape"), {*dtype, raw.byte_order() == "big"}, raw.offset()};
}

SourceSpec source_from(const std::string& name, const v1::Source& source) {
  const std::string key = "sources." + name;
  if (source.path().empty()) refuse(key + ".path", "missing; name the file, with {id} where subjects differ");
  for (const std::string& path : source.path()) {
    if (!path.starts_with('/') && !path.starts_with("root://")) {
      refuse(key + ".path", fmt::format("'{}' is neither absolute nor under root://; give the whole path", path));
    }
  }
  std::string axes = source.axes();
  for (char& letter : axes) letter = static_cast<char>(std::tolower(letter & 0xff));
  if (!std::ranges::all_of(axes, [&](char c) { return c >= 'a' && c <= 'z' && std::ranges::count(axes, c) == 1; })) {
    refuse(key + ".axes", "give each axis a letter of its own, c for the channel, as in zyxc");
  }
  SourceSpec spec{name, {source.path().begin(), source.path().end()}, source.kind() == "label", axes};
  if (source.has_raw()) spec.raw = raw_from(source.raw(), key + ".raw");
  return spec;
}

void check_field_name(const std::string& name) {
  const auto is_letter = [](char c) { return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z'); };
  const auto is_allowed = [&](char c) { return is_letter(c) || (c >= '0' && c <= '9') || c == '_'; };
  if (name.empty() || name.size() > kMaxNameLength || !is_letter(name[0]) || !std::ranges::all_of(name, is_allowed)) {
    refuse("fields." + name, "a name is a letter, then letters, digits or _, 128 at most; rename the field");
  }
  if (name == "subject" || name == "center" || name == "index" || name == "valid") {
    refuse("fields." + name, "every batch has a tensor of this name already; rename the field");
  }
}

FieldSpec field_from(const std::string& name, const v1::Field& field, const std::vector<std::string>& sources,
                     int rank) {
  check_field_name(name);
  const std::string key = "fields." + name;
  if (field.size().empty() || field.size_size() > kMaxSpatialRank) {
    refuse(key + ".size", "give the voxels on each of 1 to 4 spatial axes, as in [64, 64, 64]");
  }
  FieldSpec spec{name, source_number(sources, field.source(), key + ".source"),
                 lengths(field.size(), rank, key + ".size"), dtype_named(field.dtype())};
  if (field.pad() == "edge") spec.pad = Pad::kEdge;
  if (field.pad() == "reflect") spec.pad = Pad::kReflect;
  if (spec.pad != Pad::kConstant && field.fill() != 0) refuse(key + ".fill", "is for pad: constant only; remove one");
  spec.fill = field.fill();
  spec.squeeze = field.squeeze();
  return spec;
}

Locality locality_from(const v1::Sampler& sampler, int rank) {
  if (sampler.has_shuffle() && !sampler.shuffle())
    refuse("sampler.locality", "is a way to shuffle; remove it or shuffle");
  Locality locality{in_range(sampler.locality().window(), kMaxBatch, "sampler.locality.window")};
  if (sampler.locality().block().empty()) return locality;
  if (!sampler.mask().empty()) refuse("sampler.locality.block", "does not go with mask; remove it, to draw by subject");
  locality.block = lengths(sampler.locality().block(), rank, "sampler.locality.block");
  return locality;
}

Coords overlap_from(const Numbers& numbers, const Coords& window) {
  Coords overlap = Coords::filled(window.rank(), 0);
  if (numbers.size() > 1 && numbers.size() != window.rank()) {
    refuse("sampler.overlap", fmt::format("has {} axes; give one number, or {}", numbers.size(), window.rank()));
  }
  for (int axis = 0; axis < window.rank() && !numbers.empty(); ++axis) {
    overlap[axis] = numbers[numbers.size() == 1 ? 0 : axis];
    // One number suits slices too.
    if (numbers.size() == 1 && window[axis] == 1 && window.product() > 1 && overlap[axis] > 0) overlap[axis] = 0;
    if (overlap[axis] < 0 || overlap[axis] >= window[axis]) {
      refuse("sampler.overlap", fmt::format("is {} on axis {}; give voxels from 0 to {}, less than the window",
                                            overlap[axis], axis, window[axis] - 1));
    }
  }
  return overlap;
}

Box region_from(const v1::Sampler& sampler, int rank) {
  if (!sampler.region().empty() && sampler.region_size() != rank) {
    refuse("sampler.region", fmt::format("has {} axes; give [low, high] for each of {}", sampler.region_size(), rank));
  }
  Box region;
  for (const v1::Range& range : sampler.region()) {
    const int64_t high = range.has_high() ? std::min(range.high(), kMaxCount) : kMaxCount;
    if (range.low() < 0 || range.low() >= high) {
      refuse("sampler.region",
             fmt::format("axis {} has no voxels, or starts below 0; give 0 <= low < high", region.rank()));
    }
    region.start.push_back(range.low());
    region.size.push_back(high - range.low());
  }
  return region;
}

void apply_shard(const v1::StreamSpec& stream, SamplerSpec& spec) {
  const v1::Sampler& sampler = stream.sampler();
  if (!stream.shard().empty() && !sampler.shard().empty()) refuse("shard", "is also under sampler; remove one");
  const std::string shard = stream.shard() + sampler.shard();
  if (shard == "none") spec.shard = Shard::kNone;
  if (shard.empty() || shard == "none") return;
  spec.shard = shard == "block" ? Shard::kBlock : Shard::kSubject;
  if (spec.kind != "grid" && (shard == "block" || spec.kind != "dense")) {
    refuse("shard", fmt::format("{} does not go with sampler kind {}; remove it, or use grid", shard, spec.kind));
  }
  if (sampler.shuffle() || sampler.has_locality())
    refuse("shard", "keeps samples in order; remove shuffle and locality");
  spec.shuffle = false;
}

SamplerSpec sampler_from(const v1::Sampler& sampler, const std::vector<FieldSpec>& fields,
                         const std::vector<std::string>& sources, int rank) {
  if (sampler.kind().empty()) refuse("sampler.kind", "missing; write for example sampler: {kind: dense}");
  const auto only_for = [&](const std::vector<std::string>& kinds, const char* key, bool given) {
    if (given && std::ranges::count(kinds, sampler.kind()) == 0)
      refuse(child_key("sampler", key), fmt::format("is for kind {} only; remove it", list_text(kinds)));
  };
  only_for({"dense"}, "stride", !sampler.stride().empty());
  only_for({"dense"}, "shuffle", sampler.has_shuffle());
  only_for({"uniform"}, "samples", sampler.has_samples());
  only_for({"dense", "uniform"}, "locality", sampler.has_locality());
  only_for({"grid"}, "overlap", !sampler.overlap().empty());

  SamplerSpec spec{sampler.kind(), Coords::filled(rank, 1), Coords::filled(rank, 1)};
  for (const FieldSpec& field : fields) {
    for (int axis = 0; axis < rank; ++axis) spec.window[axis] = std::max(spec.window[axis], field.size[axis]);
  }
  if (!sampler.size().empty()) spec.window = lengths(sampler.size(), rank, "sampler.size");
  if (sampler.size().empty() && sampler.kind() == "grid" &&
      std::ranges::any_of(fields, [&](const FieldSpec& field) { return field.size != spec.window; })) {
    refuse("sampler.size", "missing, and the fields' sizes differ; give the window");
  }
  spec.overlap = overlap_from(sampler.overlap(), spec.window);
  if (sampler.stride_size() == 1)
    spec.stride = Coords::filled(rank, in_range(sampler.stride(0), kMaxLength, "sampler.stride"));
  if (sampler.stride_size() > 1) spec.stride = lengths(sampler.stride(), rank, "sampler.stride");
  spec.shuffle = !sampler.has_shuffle() || sampler.shuffle();
  if (sampler.kind() == "uniform") {
    if (!sampler.has_samples()) refuse("sampler.samples", "missing; give the number of samples in an epoch");
    spec.samples = in_range(sampler.samples(), kMaxCount, "sampler.samples");
  }
  if (!sampler.mask().empty()) spec.mask = source_number(sources, sampler.mask(), "sampler.mask");
  if (sampler.has_locality()) spec.locality = locality_from(sampler, rank);
  return spec;
}

std::vector<int> transpose_from(const Numbers& axes, int rank) {
  std::vector<int64_t> identity(rank);
  std::iota(identity.begin(), identity.end(), 0);
  if (!axes.empty() && !std::is_permutation(axes.begin(), axes.end(), identity.begin(), identity.end())) {
    refuse("transpose", fmt::format("give each of the spatial axes 0 to {} once", rank - 1));
  }
  return {axes.begin(), axes.end()};
}

}  // namespace

JobSpec job_from_spec(const v1::Open& open) {
  check_known(open);
  const v1::StreamSpec& spec = open.spec();
  JobSpec job{.seed = spec.seed(), .rank = open.rank(), .world = open.world() == 0 ? 1 : open.world()};
  if (job.rank < 0 || job.rank >= job.world || job.world > kMaxWorld) {
    fail(ErrorCode::kUsage, "rank {} of world {}: give a rank from 0 to world - 1", job.rank, job.world);
  }

  const std::vector<std::string> sources = sorted_names(spec.sources(), "sources");
  for (const std::string& name : sources) job.catalog.sources.push_back(source_from(name, spec.sources().at(name)));
  const std::vector<std::string> fields = sorted_names(spec.fields(), "fields");
  const int rank = spec.fields().at(fields.front()).size_size();
  for (const std::string& name : fields) job.fields.push_back(field_from(name, spec.fields().at(name), sources, rank));
  job.catalog.spatial_rank = rank;
  job.catalog.transpose = transpose_from(spec.transpose(), rank);
  job.sampler = sampler_from(spec.sampler(), job.fields, sources, rank);
  job.catalog.region = region_from(spec.sampler(), rank);
  apply_shard(spec, job.sampler);

  if (spec.has_batch()) job.batch = in_range(spec.batch(), kMaxBatch, "batch");
  const bool in_step = job.world > 1 && job.sampler.shard == Shard::kRows;
  job.last_batch = in_step ? LastBatch::kPad : LastBatch::kShort;
  if (!spec.last_batch().empty()) job.last_batch = last_batch_named(spec.last_batch());
  if (job.last_batch == LastBatch::kShort && in_step) {
    refuse("last_batch", "short would give the ranks unequal steps; use pad or drop");
  }
  return job;
}

}  // namespace patchfeed
