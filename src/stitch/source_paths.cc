#include "stitch/source_paths.h"

#include <filesystem>

#include "base/error.h"
#include "base/stitch_plan.h"
#include "base/url.h"
#include "formats/volume.h"
#include "formats/writing/array_writer.h"
#include "formats/zarr/writer/zarr_folder.h"

namespace patchfeed {
namespace {

namespace fs = std::filesystem;

std::string real_path(const std::string& path) {
  std::error_code ignored;
  return normal_path(is_url(path) ? path : fs::weakly_canonical(fs::absolute(path), ignored).string());
}

}  // namespace

void SourcePaths::add(const std::string& file, const std::string& array, const std::string& mark) {
  files_.insert(real_path(file));
  arrays_.insert(real_path(array));
  if (!mark.empty()) marks_.insert(mark);
}

void SourcePaths::check_spared_by(const std::string& output) const {
  const std::string path = real_path(ArrayName::parse(output).file);
  const bool is_label = output_format(output).is_folder && image_of_label(path);
  for (std::string part = path; part.find('/') != std::string::npos; part.resize(part.rfind('/'))) {
    const bool may_hold_it = is_label && part != path;
    if (arrays_.contains(part) || (!may_hold_it && (files_.contains(part) || marks_.contains(file_mark(part))))) {
      fail(ErrorCode::kUsage, "{}: is source data; choose another name", part);
    }
  }
  if (const auto inner = arrays_.lower_bound(path + "/"); inner != arrays_.end() && inner->starts_with(path + "/")) {
    fail(ErrorCode::kUsage, "{}: holds the source data {}; choose another name", path, *inner);
  }
}

}  // namespace patchfeed
