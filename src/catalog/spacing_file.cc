#include "catalog/spacing_file.h"

#include <algorithm>
#include <filesystem>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/unicode.h"
#include "formats/derived_volume.h"

namespace patchfeed {
namespace {

constexpr int64_t kMaxBytes = 16 * kKiB;

class RespacedVolume final : public DerivedVolume {
 public:
  RespacedVolume(std::shared_ptr<Volume> volume, const ArrayInfo& info) : DerivedVolume(std::move(volume), info, "") {}

  void read(const Box& box, Reader& reader, PieceSink sink) const override { stored().read(box, reader, sink); }
};

// Null if there is none.
std::shared_ptr<const File> open_beside(Storage& storage, const std::string& file) {
  std::filesystem::path path = file;
  if (path.extension() == ".gz") path.replace_extension();
  const std::string stem = path.replace_extension();
  if (auto own = storage.files.open_if_present(stem + ".json")) return own;
  const size_t channel = stem.find_last_not_of("0123456789");
  const bool has_channel = channel + 5 == stem.size() && stem[channel] == '_';
  return has_channel ? storage.files.open_if_present(stem.substr(0, channel) + ".json") : nullptr;
}

// Empty unless it is a JSON object with a list of lengths under "spacing".
std::vector<double> spacing_in(const File& file) {
  if (file.size() > kMaxBytes) return {};
  const auto json =
      nlohmann::json::parse(decode_text(file.read_text(0, file.size()), file.name()), nullptr, false, true);
  if (!json.is_object() || !json.contains("spacing") || !json["spacing"].is_array()) return {};
  std::vector<double> spacing;
  for (const nlohmann::json& step : json["spacing"]) {
    if (!step.is_number() || step.get<double>() < 1e-15 || step.get<double>() > 1e15) return {};
    spacing.push_back(step.get<double>());
  }
  return spacing;
}

}  // namespace

bool has_spacing_file(Storage& storage, const std::string& file) {
  const std::shared_ptr<const File> beside = open_beside(storage, file);
  return beside && beside->read_text(0, kMaxBytes).find("spacing") != std::string::npos;
}

std::shared_ptr<Volume> with_spacing_file(Storage& storage, const SourceSpec& source, const std::string& file,
                                          std::shared_ptr<Volume> volume) {
  const std::shared_ptr<const File> beside = open_beside(storage, file);
  if (!beside)
    fail(ErrorCode::kData, "{}: has no .json file beside it; add one, or remove sources.{}.spacing_file", file,
         source.name);
  const std::vector<double> steps = spacing_in(*beside);
  ArrayInfo info = volume->info();
  const int rank = info.shape.rank();
  info.spacing.assign(rank, 0);
  size_t left = steps.size();
  for (int axis = rank - 1; axis >= 0 && left > 0; --axis) {
    const bool is_channel = std::ssize(source.axes) == rank ? source.axes[axis] == 'c' : axis == info.channel_axis;
    if (!is_channel) info.spacing[axis] = steps[--left];
  }
  if (steps.empty() || left > 0) {
    fail(ErrorCode::kData,
         R"({}: gives no spacing for shape {}; write a length for each axis, as in {{"spacing": [2, 0.5, 0.5]}})",
         beside->name(), shape_text(info.shape));
  }
  info.unit = 0;
  info.affine.reset();
  info.other_affine.reset();
  info.nifti.reset();
  info.levels.clear();
  return std::make_shared<RespacedVolume>(std::move(volume), info);
}

}  // namespace patchfeed
