// A label from the named segments of one file.
#include <algorithm>
#include <map>

#include "base/error.h"
#include "catalog/composed_label.h"
#include "catalog/csv.h"
#include "catalog/label_volume.h"
#include "formats/text_fields.h"

namespace patchfeed {

std::vector<Segment> segments_of(const ArrayInfo& info) {
  std::vector<Segment> segments = info.segments;
  for (const auto& [value, name] : info.class_names) {
    if (info.segments.empty() && value != 0) segments.push_back({name, 0, value});
  }
  return segments;
}

std::string segment_key(std::string_view name) {
  // A sign may be all that tells two names apart, as in CD3+ and CD3-.
  const std::string_view trimmed = trim(name);
  const size_t end = trimmed.find_last_not_of("+-") + 1;
  return plain_name(trimmed.substr(0, end)) + std::string(trimmed.substr(end));
}

bool is_default_name(std::string_view name) {
  const std::string plain = plain_name(name);
  return plain.find_first_not_of("_0123456789", plain.starts_with("segment") ? 7 : 0) == std::string::npos;
}

std::unique_ptr<Volume> label_of_segments(Storage& storage, const SourceSpec& source,
                                          const std::shared_ptr<Volume>& volume) {
  const ArrayInfo& info = volume->info();
  const std::string name = volume->name();
  const std::vector<Segment> segments = segments_of(info);
  if (segments.empty() && !info.is_label) {
    fail(ErrorCode::kData,
         "{}: names no segments, for sources.{}.classes; use remap for its values, or put {{class}} in the path of a "
         "mask for each class",
         name, source.name);
  }
  std::map<std::string, int64_t> labels;
  for (const auto& [own, label] : source.classes) labels.emplace(own == "*" ? own : segment_key(own), label);
  const std::optional<int> axis = channel_axis_of(source, info);
  std::map<int64_t, std::map<int64_t, int64_t>> by_layer;
  for (const Segment& segment : segments) {
    auto found = labels.find(segment_key(segment.name));
    if (found == labels.end()) found = labels.find("*");
    if (found == labels.end()) {
      fail(ErrorCode::kData,
           "{}: has the segment '{}', which sources.{}.classes lacks; add it, or make all others background with "
           "\"*\": 0",
           name, segment.name, source.name);
    }
    if (segment.layer < 0 || segment.layer >= (axis ? info.shape[*axis] : 1)) {
      fail(ErrorCode::kData, "{}: puts the segment '{}' in layer {}, which it lacks; save the file again", name,
           segment.name, segment.layer);
    }
    const auto exact = source.classes.find(segment.name);
    int64_t& label = by_layer[segment.layer][segment.value];
    label = std::max(label, exact == source.classes.end() ? found->second : exact->second);
  }
  std::vector<Layer> layers;
  for (const auto& [channel, by_value] : by_layer) {
    Layer layer{0, channel};
    for (const auto& [value, label] : by_value) {
      if (label != 0) layer.remap.push_back({value, label});
    }
    if (!layer.remap.empty()) layers.push_back(std::move(layer));
  }
  return label_of_layers(storage, source, name, std::vector{volume}, axis, std::move(layers));
}

}  // namespace patchfeed
