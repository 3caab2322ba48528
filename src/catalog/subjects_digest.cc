#include "catalog/subjects_digest.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "catalog/discovery.h"
#include "catalog/site.h"

namespace patchfeed {
namespace {

// The shapes that a digest goes by.
struct Shapes {
  Coords subject;
  std::vector<Coords> companions;  // by source, and of rank 0 for the others

  [[nodiscard]] Box region(const CatalogSpec& spec) const {
    return spec.region.rank() > 0 ? intersect(Box::whole(subject), spec.region) : Box::whole(subject);
  }
};

// On its spatial axes in its own order, with the padding that its file has.
Coords padded_shape(const SourceArray& array) {
  const Coords& declared = array.volume().info().declared_shape;
  Coords shape = array.own_shape();
  for (int axis = 0; axis < shape.rank() && declared.rank() == array.volume().info().shape.rank(); ++axis) {
    if (array.spatial_axes()[axis] >= 0) shape[axis] = declared[static_cast<int>(array.spatial_axes()[axis])];
  }
  return shape;
}

Shapes shapes_of(const CatalogSpec& spec, const Subject& subject, bool with_padding) {
  Shapes shapes{subject.shape, std::vector<Coords>(spec.sources.size())};
  for (size_t i = 0; i < spec.sources.size(); ++i) {
    if (!spec.sources[i].is_companion) continue;
    const SourceArray& array = subject.sources[i].arrays.front();
    shapes.companions[i] = with_padding ? padded_shape(array) : array.spatial_shape();
  }
  const SourceArray& reference = reference_of(spec, subject);
  const Coords padded = padded_shape(reference);
  if (!with_padding || padded == reference.own_shape()) return shapes;
  const VoxelMap::Vector lengths = voxel_lengths(reference, spec.sources[reference_source(spec.sources)], spec);
  for (int axis = 0; axis < padded.rank(); ++axis) {
    const int own = subject.grid.source_axis[axis];
    auto length = static_cast<double>(padded[own]);
    if (!spec.spacing.empty() && lengths[own] > 0) length = length * lengths[own] / subject.voxel[axis];
    shapes.subject[axis] = static_cast<int64_t>(std::clamp(std::nearbyint(length), 1.0, 0x1p60));
  }
  return shapes;
}

// Under `whole`, a channel axis that only the file names.
bool has_own_channels(const CatalogSpec& spec, const Subject& subject, size_t number, const SourceArray& array) {
  const SourceSpec& source = spec.sources[number];
  return spec.every_axis_is_spatial && !source.is_companion && source.axes.empty() && source.channels.empty() &&
         array.volume().info().channel_axis && subject.shape == array.own_shape();
}

// The first release took the geometry from the first image by name, even one with `aligned: true`.
bool has_other_reference(const CatalogSpec& spec, const Subject& subject) {
  const auto precedence = [](const SourceSpec& one) {
    return std::pair(one.is_companion, one.is_label && one.states_kind);
  };
  const auto first = std::ranges::min_element(spec.sources, {}, precedence);
  if (!first->is_aligned()) return false;
  const SourceArray& former = subject.sources[first - spec.sources.begin()].arrays.front();
  const SourceArray& reference = reference_of(spec, subject);
  const auto letters = [](const SourceArray& array) {
    return orientation_of(array.volume().info().affine.value_or(Affine{}));
  };
  // It refused a reference whose header lacked what the spec needed.
  return (!spec.orientation.empty() && !letters(former).empty() && letters(former) != letters(reference)) ||
         (!spec.spacing.empty() && !former.own_spacing().empty() && former.own_spacing() != reference.own_spacing());
}

// It knows an array by what its file declares, so that state outlives a correction of what files mean: the dtype before
// any packing, and under `whole` the shape with its channel axis.
void add_subject(Digest& digest, const CatalogSpec& spec, const Subject& subject, const Shapes& shapes) {
  const SourceArray& reference = reference_of(spec, subject);
  const bool is_as_stored = has_own_channels(spec, subject, reference_source(spec.sources), reference);
  digest.add(is_named_by_id(spec.sources) ? subject.id : "");
  digest.add(shape_text(is_as_stored ? reference.volume().info().shape : shapes.subject));
  if (subject.sampled != subject.region)
    digest.add("within").add(shape_text(subject.sampled.start)).add(shape_text(subject.sampled.size));
  if (const Box region = shapes.region(spec); region.size != shapes.subject)
    digest.add(shape_text(region.start)).add(shape_text(region.size));
  if (spec.cut.anchor != Anchor::kExtent) digest.add("anchor").add(static_cast<int64_t>(spec.cut.anchor));
  if (spec.cut.crops()) digest.add("crop").add(std::ssize(spec.cut.stored)).add(std::ssize(spec.cut.resampled));
  if (!subject.numbers.empty()) digest.add(std::as_bytes(std::span(subject.numbers)));
  for (size_t i = 0; i < subject.sources.size(); ++i) {
    digest.add(spec.sources[i].name);
    if (!spec.sources[i].offset.empty()) digest.add("offset").add(std::as_bytes(std::span(spec.sources[i].offset)));
    if (!spec.sources[i].clip.empty()) digest.add("clip").add(std::as_bytes(std::span(spec.sources[i].clip)));
    if (const std::optional<double>& above = spec.sources[i].above) digest.add(fmt::format("above {:a}", *above));
    if (subject.sources[i].is_absent) digest.add("absent");
    for (const auto& [name, label] : spec.sources[i].classes) digest.add(name).add(label);
    for (const auto& [color, label] : spec.sources[i].colors) digest.add(color).add(label);
    if (spec.sources[i].is_companion) digest.add(shape_text(shapes.companions[i]));
    for (const SourceArray& array : subject.sources[i].arrays) {
      const ArrayInfo& info = array.volume().info();
      digest.add(has_own_channels(spec, subject, i, array) ? 1 : array.extent().size[0]);
      digest.add(name_of(info.declared_dtype.value_or(info.encoding.value_dtype())));
    }
  }
}

}  // namespace

void SubjectsDigest::add(const CatalogSpec& spec, const Subject& subject) {
  const Shapes shapes = shapes_of(spec, subject, false);
  const Shapes padded = shapes_of(spec, subject, true);
  add_subject(now, spec, subject, shapes);
  add_subject(former, spec, subject, padded);

  const SourceArray& reference = reference_of(spec, subject);
  const bool is_stretched = !spec.spacing.empty() && padded_shape(reference) != reference.own_shape();
  if (is_stretched || padded.region(spec) != shapes.region(spec) || padded.companions != shapes.companions)
    changes |= kPadding;
  if (has_own_channels(spec, subject, reference_source(spec.sources), reference)) changes |= kChannels;
  if (has_other_reference(spec, subject)) {
    changes |= kReference;
    now.add("other reference");
  }
}

}  // namespace patchfeed
