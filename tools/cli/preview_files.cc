#include "preview_files.h"

#include <bit>
#include <cmath>

#include "base/error.h"
#include "base/text.h"
#include "local.h"

namespace patchfeed::cli {

PreviewFiles::PreviewFiles(CatalogSpec& spec, const StreamFlags& flags) : spec_(spec) {
  if (!flags.address.empty()) return;
  // The stream has opened, so it has given the warnings, and left the catalog in the cache.
  struct Quiet final : Reporter {
    void progress(std::string_view /*task*/, int64_t /*done*/, int64_t /*total*/) override {}
    void warn(const std::string& /*message*/) override {}
  } quiet;
  storage_ = std::make_unique<Storage>(storage_options(flags.cache));
  try {
    spec = catalog_.emplace(*storage_, spec, CatalogUse(), reading_threads(), quiet).spec();
  } catch (const Error&) {
    // The environment may name a daemon that sees other files.
    catalog_.reset();
  }
}

// Pictures and slides keep a pixel's colours together. Three bands of bytes on a map are colours too.
bool PreviewFiles::has_colors(int64_t subject, size_t source, std::span<const Patch> channels) const {
  const SourceSpec& stated = spec_.sources[source];
  if (channels.size() < 3 || channels.size() > 4 || stated.is_label || stated.is_companion || stated.paths.size() > 1)
    return false;
  if (!catalog_) return channels.size() == 3 && channels[0].dtype() == DType::kUInt8;
  const std::shared_ptr<const Subject> opened = catalog_->open(subject);
  const SourceArray& array = opened->sources[source].arrays.front();
  const ArrayInfo& info = array.volume().info();
  const int last = info.shape.rank() - 1;
  const bool is_interleaved =
      std::ranges::count(array.spatial_axes(), last) == 0 && info.shape[last] >= 3 && info.shape[last] <= 4;
  const DType dtype = info.declared_dtype.value_or(info.encoding.value_dtype());
  return is_interleaved ? dtype == DType::kUInt8 || dtype == DType::kUInt16
                        : dtype == DType::kUInt8 && info.frame == Frame::kMap;
}

std::string PreviewFiles::class_name(int64_t subject, size_t source, double label) const {
  const SourceSpec& stated = spec_.sources[source];
  if (!stated.remap.empty() || label != std::round(label) || std::abs(label) > 0x1p53) return "";
  const auto value = static_cast<int64_t>(label);
  std::vector<std::string> names;
  for (const auto& [name, own] : stated.classes) {
    if (own == value && name != "*") names.push_back(name);
  }
  if (!stated.classes.empty() || !catalog_) return list_text(names, 3);
  const std::shared_ptr<const Subject> opened = catalog_->open(subject);
  const std::map<int64_t, std::string>& named = opened->sources[source].arrays.front().volume().info().class_names;
  return named.contains(value) ? named.at(value) : "";
}

PatchAxes PreviewFiles::axes_of(int64_t subject, const Tensor& affines, int64_t row) const {
  const auto rank = static_cast<int>(affines.shape()[1]) - 1;
  const std::span numbers = affines.values<const double>().subspan(row * (rank + 1) * (rank + 1));
  Frame frame = spec_.orientation.empty() ? Frame::kPlain : Frame::kPatient;
  int space = rank;  // the affine's first rows
  if (catalog_) {
    const std::shared_ptr<const Subject> opened = catalog_->open(subject);
    const ArrayInfo& info = catalog_->reference(*opened).volume().info();
    if (info.affine && !info.is_placeholder) frame = info.frame;
    space -= std::popcount(opened->time_axes);
  }
  // Each of the world's axes has the side that it leaves, and the one that it points to.
  const std::string_view letters = frame == Frame::kPatient ? "LRPAIS" : frame == Frame::kMap ? "WESN" : "";
  PatchAxes known{.steps = {}};
  for (int axis = std::max(0, rank - 3); axis < rank; ++axis) {
    const auto along = [&](int world) { return numbers[world * (rank + 1) + axis]; };
    double length = 0;
    int most = 0;
    for (int world = 0; world < space; ++world) {
      length = std::hypot(length, along(world));
      if (std::abs(along(world)) > std::abs(along(most))) most = world;
    }
    if (!std::isnormal(length)) continue;
    known.steps[axis + 3 - rank] = length;
    if (2 * most >= std::ssize(letters)) continue;
    std::string& ends = known.ends[axis + 3 - rank] = letters.substr(2 * static_cast<size_t>(most), 2);
    if (along(most) < 0) std::swap(ends[0], ends[1]);
  }
  // A frame of time is drawn as long as a voxel.
  const double longest = std::ranges::max(known.steps);
  std::ranges::replace(known.steps, 0.0, longest > 0 ? longest : 1);
  return known;
}

}  // namespace patchfeed::cli
