#include "formats/volume.h"

#include "base/error.h"

namespace patchfeed {

ArrayName ArrayName::parse(const std::string& text) {
  const size_t scheme = text.starts_with("root://") ? 7 : 0;
  const size_t colon = text.find(":/", scheme);
  if (colon == std::string::npos) return {text, ""};
  return {text.substr(0, colon), text.substr(colon + 1)};
}

void add_axis(Coords& shape, int64_t length, const std::string& name) {
  if (shape.rank() == kMaxRank) fail(ErrorCode::kData, "{}: has more than {} axes; reshape it", name, kMaxRank);
  shape.push_back(length);
}

void Volume::read_ahead(const Box& box) const {
  ReadPlan needs;
  plan(box, needs);
  for (const Extent& range : needs.ranges) range.file->will_need(range.offset, range.size);
}

int64_t ArrayInfo::checked_bytes(const std::string& name) const {
  const int64_t bytes = checked_product(shape, size_of(encoding.dtype));
  if (bytes < 0) {
    fail(ErrorCode::kData, "{}: its header gives the impossible shape {}; write the file again", name,
         shape_text(shape));
  }
  return bytes;
}

}  // namespace patchfeed
