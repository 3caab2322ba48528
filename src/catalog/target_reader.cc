#include "catalog/target_reader.h"

#include <algorithm>
#include <cstring>
#include <map>

#include "base/error.h"
#include "catalog/mask_scan.h"
#include "kernels/converter.h"

namespace patchfeed {
namespace {

using Kind = TargetSpec::Kind;

// From a stored label to its column plus one, or to 0.
std::vector<Relabel> columns_by_label(std::span<const Relabel> remap, const std::vector<Label>& classes) {
  std::map<Label, Label> columns;
  for (size_t i = 0; i < classes.size(); ++i) columns[classes[i]] = static_cast<Label>(i) + 1;
  for (const Relabel& entry : remap) {
    const auto found = std::ranges::find(classes, entry.to);
    columns[entry.from] = found == classes.end() ? 0 : found - classes.begin() + 1;
  }
  std::vector<Relabel> table;
  table.reserve(columns.size());
  for (const auto& [label, column] : columns) table.push_back({label, column});
  return table;
}

// `flags` gets 1 where any channel is not zero. It has room for twice the voxels.
void read_any_channel(const Source& mask, const Box& box, Voxels voxels, std::byte* flags, Reader& reader) {
  const int64_t count = box.size.product();
  for (int64_t channel = 0; channel < mask.channels(); ++channel) {
    const SourceArray& array = mask.holding(channel);
    const ValueMap to_bool(array.volume().info().encoding, DType::kBool, false, array.rules());
    read_values(array, channel, box, voxels, to_bool, 1, channel == 0 ? flags : flags + count, reader);
    for (int64_t i = 0; channel > 0 && i < count; ++i) flags[i] |= flags[count + i];
  }
}

}  // namespace

TargetReader::TargetReader(TargetSpec spec, const CatalogSpec& catalog) : spec_(std::move(spec)) {
  if (spec_.kind == Kind::kClasses) table_ = columns_by_label(catalog.sources[spec_.source].remap, spec_.classes);
}

int64_t TargetReader::element_size() const {
  return spec_.kind == Kind::kWeights || spec_.kind == Kind::kInstances ? 8 : 1;
}

bool TargetReader::is_signed(const Subject& subject) const {
  return array(subject).volume().info().encoding.value_dtype() != DType::kUInt64;
}

bool TargetReader::is_coarse(const Subject& subject) const {
  const SourceArray& labels = array(subject);
  if (!patchfeed::is_coarse(labels)) return false;
  const VoxelMap map = labels.to_stored();
  const auto shares_grid = [&](const SourceArray& mask) {
    return mask.to_stored().matrix == map.matrix && mask.to_stored().offset == map.offset;
  };
  return std::ranges::all_of(
      spec_.masks, [&](size_t mask) { return std::ranges::all_of(subject.sources[mask].arrays, shares_grid); });
}

Box TargetReader::extent(const Subject& subject, Voxels voxels) const {
  if (voxels == Voxels::kStream) return subject.sampled;
  return spatial_part(array(subject).stored_box(in_channel(0, subject.sampled)));
}

void TargetReader::read(const Subject& subject, const Box& box, Voxels voxels, std::byte* out, std::byte* scratch,
                        Reader& reader) const {
  const SourceArray& labels = array(subject);
  const int64_t size = element_size();
  const bool has_instances = spec_.kind == Kind::kInstances;
  ValueRules rules = labels.rules();
  DType dtype = spec_.kind == Kind::kWeights ? DType::kFloat64 : DType::kBool;
  if (has_instances) dtype = is_signed(subject) ? DType::kInt64 : DType::kUInt64;
  if (spec_.kind == Kind::kClasses) {
    rules = {.nodata = rules.nodata, .remap = table_, .otherwise = 0, .rounds = rules.rounds};
    dtype = DType::kUInt8;
  }
  const ValueMap map(labels.volume().info().encoding, dtype, has_instances, rules);
  if (!read_values(labels, 0, box, voxels, map, size, out, reader) && has_instances) {
    fail(ErrorCode::kData, "{}: holds a label that is no {}; number its instances with whole numbers",
         labels.volume().name(), name_of(dtype));
  }
  if (spec_.hole && voxels == Voxels::kStream) {
    const Box hole = intersect(box, spec_.hole(subject.sampled));
    if (!hole.empty()) fill(MutableView{out, box, c_strides(box.size, size)}.slice(hole), dtype, 0);
  }
  for (const size_t mask : spec_.masks) {
    read_any_channel(subject.sources[mask], box, voxels, scratch, reader);
    for (int64_t i = 0, count = box.size.product(); i < count; ++i) {
      if (scratch[i] != std::byte{0}) continue;
      if (size == 1) out[i] = std::byte{0};
      if (size == 8) std::memset(out + 8 * i, 0, 8);
    }
  }
}

void TargetReader::scan(const Subject& subject, Voxels voxels, Budget& budget, Advance advance,
                        FunctionRef<void(const std::byte*, int64_t)> visit) const {
  const SourceArray& labels = array(subject);
  const int64_t bytes = element_size() + (spec_.masks.empty() ? 0 : kScratchForAVoxel);
  scan_slabs(labels, extent(subject, voxels), bytes, budget, advance, [&](const Box& slab, std::byte* buffer) {
    Reader reader(IoMode::kPread);
    labels.read_ahead(voxels == Voxels::kStored ? in_channel(0, slab) : labels.stored_box(in_channel(0, slab)));
    read(subject, slab, voxels, buffer, buffer + slab.size.product() * element_size(), reader);
    visit(buffer, slab.size.product());
  });
}

SubjectTable::Recipe TargetReader::recipe(std::string kind, std::string task, std::string_view version) const {
  SubjectTable::Recipe recipe{std::move(kind), std::move(task)};
  recipe.settings.add(version).add(static_cast<int64_t>(spec_.kind));
  recipe.settings.add(std::as_bytes(std::span(spec_.classes))).add(std::ssize(spec_.masks));
  if (spec_.hole) recipe.settings.add(spec_.hole_digest);
  recipe.sources = {spec_.source};
  recipe.sources.insert(recipe.sources.end(), spec_.masks.begin(), spec_.masks.end());
  return recipe;
}

}  // namespace patchfeed
