#pragma once

#include <memory>
#include <string>
#include <vector>

#include "cache/storage.h"
#include "catalog/source_spec.h"

// One label made of other arrays, with their axes and place. Where classes overlap, the higher label wins. All throw
// kData.
namespace patchfeed {

// As the label for SourceSpec::kOtherColors: each has that of the nearest colour that is listed.
inline constexpr int64_t kNearestColor = -1;

struct ClassMask {
  std::shared_ptr<Volume> volume;  // whose voxels that are not 0 have the label
  int64_t label = 0;
};
// There is at least one mask.
std::unique_ptr<Volume> label_of_masks(Storage& storage, const SourceSpec& source, const std::string& name,
                                       std::vector<ClassMask> masks);

// By the names that the file gives its segments, and the source's `classes`.
std::unique_ptr<Volume> label_of_segments(Storage& storage, const SourceSpec& source,
                                          const std::shared_ptr<Volume>& volume);

// By the source's `colors`. A read throws kData at a colour that they lack.
std::unique_ptr<Volume> label_of_colors(Storage& storage, const SourceSpec& source,
                                        const std::shared_ptr<Volume>& volume);

// The file's segments, or else its named classes as segments.
std::vector<Segment> segments_of(const ArrayInfo& info);
// The form in which segments' names are compared: without their case, and with any run of marks or spaces as one.
std::string segment_key(std::string_view name);
// Whether it says nothing of the class, as Slicer's "Segment_1".
bool is_default_name(std::string_view name);

}  // namespace patchfeed
