#include "catalog/segment_numbers.h"

#include "base/error.h"
#include "catalog/composed_label.h"

namespace patchfeed {
namespace {

// Beyond this, names stand for objects rather than classes.
constexpr size_t kMostNames = 1024;

std::string place_text(const Segment& segment) {
  return segment.layer == 0 ? std::to_string(segment.value)
                            : fmt::format("{} in layer {}", segment.value, segment.layer);
}

}  // namespace

const SegmentNumbers::Seen* SegmentNumbers::note(Known& known, const Seen& seen) {
  const std::string name = segment_key(seen.segment.name);
  const std::pair number(seen.segment.layer, seen.segment.value);
  if (is_default_name(seen.segment.name) || known.by_name.size() + known.by_number.size() >= 2 * kMostNames)
    return nullptr;
  const Seen& namesake = known.by_name.try_emplace(name, seen).first->second;
  const auto [holder, is_new] = known.by_number.try_emplace(number, seen);
  // One file may give several segments the same name.
  if (!is_new && segment_key(holder->second.segment.name) == name) return nullptr;
  if (namesake.file != seen.file) {
    if (is_new) known.by_number.erase(holder);
    return &namesake;
  }
  return holder->second.file == seen.file ? nullptr : &holder->second;
}

void SegmentNumbers::add(const CatalogSpec& spec, const Subject& subject, ProblemSink sink) {
  for (size_t i = 0; i < subject.sources.size(); ++i) {
    const SourceSpec& source = spec.sources[i];
    if (!source.is_label || !source.classes.empty() || !source.remap.empty()) continue;
    for (size_t nth = 0; nth < subject.sources[i].arrays.size(); ++nth) {
      const Volume& volume = subject.sources[i].arrays[nth].volume();
      for (const Segment& segment : segments_of(volume.info())) {
        const Seen* const earlier = note(known_[{i, nth}], {segment, volume.name()});
        if (earlier == nullptr) continue;
        sink({Problem::Severity::kError, "classes", volume.name(), subject.id,
              fmt::format("{}: its segment '{}' is {}, but in {} '{}' is {}; number them by name with "
                          "sources.{}.classes, as in {{\"{}\": 1}}",
                          volume.name(), segment.name, place_text(segment), earlier->file, earlier->segment.name,
                          place_text(earlier->segment), source.name, segment.name)});
        break;
      }
    }
  }
}

}  // namespace patchfeed
