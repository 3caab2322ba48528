#include <nlohmann/json.hpp>

#include "commands.h"
#include "core/error.h"
#include "formats/formats.h"

namespace patchfeed::cli {
namespace {

using Json = nlohmann::ordered_json;

std::string_view access_name(Access access) {
  if (access == Access::kInPlace) return "mapped";
  return access == Access::kUnpacked ? "unpacked" : "decoded";
}

// For each of x, y and z, the side of the body that it grows towards, as nibabel's aff2axcodes has it.
std::string orientation_of(Affine affine) {
  for (size_t column = 0; column < 3; ++column) {
    const double length = std::hypot(affine[0][column], affine[1][column], affine[2][column]);
    for (auto& row : affine) row[column] /= length;
  }
  std::string letters = "???";
  for (size_t column = 0; column < 3; ++column) {
    auto* row = std::ranges::max_element(affine, {}, [&](const auto& r) { return std::abs(r[column]); });
    if (std::abs((*row)[column]) > 0) letters[column] = ((*row)[column] > 0 ? "RAS" : "LPI")[row - affine.data()];
    *row = {};
  }
  return letters;
}

Json to_json(const Coords& coords) { return std::vector(coords.begin(), coords.end()); }

Json describe(const Volume& volume) {
  const ArrayInfo& info = volume.info();
  const std::optional<Scale>& scale = info.encoding.scale;
  return {{"path", volume.name()},
          {"format", info.format},
          {"shape", to_json(info.shape)},
          {"dtype", name_of(info.encoding.value_dtype())},
          {"stored_dtype", name_of(info.encoding.dtype)},
          {"byte_order", info.encoding.swapped ? "big" : "little"},
          {"slope", scale ? Json(scale->slope) : Json()},
          {"intercept", scale ? Json(scale->intercept) : Json()},
          {"channel_axis", info.channel_axis ? Json(*info.channel_axis) : Json()},
          {"spacing", info.spacing.empty() ? Json() : Json(info.spacing)},
          {"orientation", info.affine ? Json(orientation_of(*info.affine)) : Json()},
          {"affine", info.affine ? Json(*info.affine) : Json()},
          {"chunks", info.chunk.rank() > 0 ? to_json(info.chunk) : Json()},
          {"codec", info.codec.empty() ? Json() : Json(info.codec)},
          {"access", access_name(info.access)},
          {"bytes", info.checked_bytes(volume.name())}};
}

void print(const Volume& volume) {
  const ArrayInfo& info = volume.info();
  const auto line = [](std::string_view key, std::string_view value) {
    if (!value.empty()) fmt::print("  {:<12}{}\n", key, printable(value));
  };
  fmt::print("{}\n", printable(volume.name()));
  line("format", info.format);
  line("shape", fmt::format("{} ({})", shape_text(info.shape), bytes_text(info.checked_bytes(volume.name()))));
  if (info.channel_axis) line("channels", fmt::format("axis {}", *info.channel_axis));
  std::string dtype(name_of(info.encoding.dtype));
  if (info.encoding.swapped) dtype += ", big-endian";
  if (const auto& scale = info.encoding.scale) {
    dtype = fmt::format("float32 (stored as {}, times {:g} plus {:g})", dtype, scale->slope, scale->intercept);
  }
  line("dtype", dtype);
  std::string spacing;
  for (const double step : info.spacing) {
    spacing += (spacing.empty() ? "" : " x ") + (step > 0 ? fmt::format("{:g}", step) : "?");
  }
  line("spacing", spacing);
  if (info.affine) line("orientation", orientation_of(*info.affine) + " (last axis first)");
  if (info.chunk.rank() > 0) line("chunks", shape_text(info.chunk));
  line("codec", info.codec);
  line("access", access_name(info.access));
}

}  // namespace

void inspect(const InspectFlags& flags) {
  Storage storage({});
  const ArrayName name = ArrayName::parse(flags.path);
  const std::vector<std::string> inners =
      name.inner.empty() ? list_arrays(storage, name.file) : std::vector{name.inner};
  Json arrays = Json::array();
  for (const std::string& inner : inners) {
    const std::unique_ptr<Volume> volume = open_volume(storage, {name.file, inner});
    if (flags.json) {
      arrays.push_back(describe(*volume));
    } else {
      print(*volume);
    }
  }
  if (flags.json) fmt::print("{}\n", Json{{"arrays", arrays}}.dump(2, ' ', true, Json::error_handler_t::replace));
  if (inners.empty() && !flags.json) fmt::print("{}: holds no array\n", printable(name.file));
}

}  // namespace patchfeed::cli
