#include "array_report.h"

#include <cmath>

#include "base/text.h"
#include "formats/attributes.h"
#include "inspection/read_cost.h"

namespace patchfeed::cli {
namespace {

constexpr size_t kMostClassesPrinted = 128;

std::string_view access_name(Access access) {
  if (access == Access::kInPlace) return "mapped";
  return access == Access::kUnpacked ? "unpacked" : "decoded";
}

// For each of x, y and z, the side of the body that it grows towards, as nibabel's aff2axcodes has it.
std::string orientation_text(const ArrayInfo& info) {
  if (!info.affine || info.frame != Frame::kPatient) return "";
  Affine affine = *info.affine;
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

// By the file's names. The others are as a spec with up to three spatial axes takes them, and '?' marks any beyond.
std::string axes_text(const ArrayInfo& info) {
  std::string letters(info.shape.rank(), '?');
  for (size_t axis = 0; axis < info.axes.size(); ++axis) {
    const auto& [name, kind] = info.axes[axis];
    if (kind == AxisKind::kTime) letters[axis] = 't';
    if (kind == AxisKind::kSpace && (name == "x" || name == "y" || name == "z")) letters[axis] = name[0];
  }
  if (info.channel_axis) letters[*info.channel_axis] = 'c';
  std::string unused = "czyx";
  std::erase_if(unused, [&](char letter) { return letters.find(letter) != std::string::npos; });
  for (size_t axis = letters.size(); axis-- > 0 && !unused.empty();) {
    if (letters[axis] != '?') continue;
    letters[axis] = unused.back();
    unused.pop_back();
  }
  return letters;
}

// With the file's own words, where the letters are not those.
std::string named_axes_text(const ArrayInfo& info) {
  const std::string letters = axes_text(info);
  std::vector<std::string> names;
  bool differs = false;
  for (size_t axis = 0; axis < info.axes.size(); ++axis) {
    names.push_back(info.axes[axis].name.empty() ? "unnamed" : info.axes[axis].name);
    differs |= names.back() != letters.substr(axis, 1);
  }
  return differs ? fmt::format("{} ({})", letters, list_text(names)) : letters;
}

Json axes_json(const ArrayInfo& info) {
  constexpr std::array<const char*, 4> kKinds{"", "space", "time", "channel"};
  Json axes;
  for (const auto& [name, kind] : info.axes) {
    axes.push_back({{"name", text_or_null(name)}, {"kind", text_or_null(kKinds.at(static_cast<size_t>(kind)))}});
  }
  return axes;
}

// Whole numbers stay exact, and JSON has no NaN.
Json nodata_json(const ArrayInfo& info) {
  if (!info.nodata) return {};
  const long double value = *info.nodata;
  if (!std::isfinite(value)) return fmt::format("{}", static_cast<double>(value));
  if (value != std::floor(value) || value < -0x1p63L || value >= 0x1p64L) return static_cast<double>(value);
  return value < 0 ? Json(static_cast<int64_t>(value)) : Json(static_cast<uint64_t>(value));
}

std::string spacing_text(const ArrayInfo& info) {
  std::string spacing;
  for (const double step : info.spacing) {
    spacing += (spacing.empty() ? "" : " x ") + (step > 0 ? fmt::format("{:g}", step) : "?");
  }
  return spacing.empty() || info.unit == 0 ? spacing : spacing + " " + unit_name(info.unit);
}

std::string origin_text(const Affine& affine) {
  return fmt::format("x {:.9g}, y {:.9g}, z {:.9g}", affine[0][3] + 0.0, affine[1][3] + 0.0, affine[2][3] + 0.0);
}

bool differ(const Affine& a, const Affine& b) {
  for (size_t i = 0; i < 12; ++i) {
    if (std::abs(a.at(i / 4).at(i % 4) - b.at(i / 4).at(i % 4)) > 1e-3) return true;
  }
  return false;
}

void print_line(std::string_view key, std::string_view value) {
  if (!value.empty()) fmt::print("  {:<12}{}\n", key, printable(value));
}

void print_place(const ArrayInfo& info) {
  print_line("spacing", spacing_text(info));
  if (const std::string letters = orientation_text(info); !letters.empty()) {
    print_line("orientation", letters + " (last axis first)");
  }
  if (info.affine) print_line("origin", origin_text(*info.affine) + (info.is_placeholder ? " (a placeholder)" : ""));
  if (info.affine && info.other_affine && differ(*info.affine, *info.other_affine)) {
    print_line("qform", "differs from the sform; its origin is " + origin_text(*info.other_affine));
  }
  if (info.frame == Frame::kMap) print_line("crs", info.crs.empty() ? "unknown" : info.crs.substr(0, 100));
  for (const Level& level : info.levels) {
    print_line("level", fmt::format("{} ({})", shape_text(level.shape), level.name.text()));
  }
}

void print_meaning(const ArrayInfo& info) {
  print_line("modality", info.modality);
  if (const Json nodata = nodata_json(info); !nodata.is_null()) {
    print_line("missing", "where it stores " + (nodata.is_string() ? nodata.get<std::string>() : nodata.dump()));
  }
  std::vector<std::string> classes;
  classes.reserve(info.class_names.size());
  for (const auto& [value, name] : info.class_names) classes.push_back(fmt::format("{} {}", value, name));
  for (size_t i = 0; info.class_names.empty() && i < info.segments.size(); ++i) {
    const Segment& segment = info.segments[i];
    classes.push_back(fmt::format("{} {} (layer {})", segment.value, segment.name, segment.layer));
  }
  print_line("label", classes.empty() && info.is_label ? "yes" : list_text(classes));
  for (const std::string& note : info.notes) print_line("note", note);
  if (info.has_shifted_labels) print_line("note", "IMOD's signed bytes; as a label, -128 means 0");
}

Json meaning_json(const ArrayInfo& info) {
  Json json{{"named_axes", axes_json(info)},
            {"unit", text_or_null(unit_name(info.unit))},
            {"frame", info.affine ? Json(frame_name(info.frame)) : Json()},
            {"crs", text_or_null(info.crs)},
            {"other_affine", json_of(info.other_affine)},
            {"placeholder", info.is_placeholder},
            {"levels", Json::array()},
            {"nodata", nodata_json(info)},
            {"label", info.is_label},
            {"class_names", Json::object()},
            {"segments", Json::array()},
            {"modality", text_or_null(info.modality)},
            {"notes", info.notes}};
  for (const auto& [name, shape, scale, offset] : info.levels) {
    json["levels"].push_back({{"path", name.text()}, {"shape", json_of(shape)}, {"scale", scale}, {"offset", offset}});
  }
  for (const auto& [value, name] : info.class_names) json["class_names"][std::to_string(value)] = name;
  for (const auto& [name, layer, value] : info.segments) {
    json["segments"].push_back({{"name", name}, {"layer", layer}, {"value", value}});
  }
  return json;
}

double bin_edge(const ArrayStatistics& statistics, size_t number) {
  return std::lerp(statistics.tally.lowest, statistics.tally.highest,
                   static_cast<double>(number) / static_cast<double>(statistics.histogram.size()));
}

Json statistics_json(const ArrayStatistics& statistics) {
  const ValueTally& tally = statistics.tally;
  Json json{
      {"finite", tally.finite}, {"nans", tally.nans}, {"infinities", tally.infinities}, {"nodata", statistics.nodata}};
  for (const char* key : {"min", "max", "mean", "std", "percentiles", "histogram", "classes"}) json[key] = nullptr;
  if (tally.finite == 0) return json;
  json.update(
      {{"min", tally.lowest}, {"max", tally.highest}, {"mean", statistics.mean}, {"std", statistics.deviation}});
  for (size_t i = 0; i < statistics.percentiles.size(); ++i) {
    json["percentiles"][fmt::format("{:g}", ArrayStatistics::kPercents[i])] = statistics.percentiles[i];
  }
  for (size_t i = 0; i <= statistics.histogram.size(); ++i)
    json["histogram"]["edges"].push_back(bin_edge(statistics, i));
  json["histogram"]["counts"] = statistics.histogram;
  for (const auto& [label, voxels] : statistics.classes()) json["classes"][fmt::format("{:.0f}", label)] = voxels;
  return json;
}

void print_statistics(const ArrayStatistics& statistics) {
  const ValueTally& tally = statistics.tally;
  print_line("not finite", fmt::format("{} NaN, {} infinite", tally.nans, tally.infinities));
  if (statistics.nodata > 0) print_line("nodata", counted(statistics.nodata, "voxel"));
  if (tally.finite == 0) return;
  print_line("range", fmt::format("{:g} to {:g}, mean {:g}, deviation {:g}", tally.lowest, tally.highest,
                                  statistics.mean, statistics.deviation));
  std::vector<std::string> percentiles;
  percentiles.reserve(statistics.percentiles.size());
  for (size_t i = 0; i < statistics.percentiles.size(); ++i) {
    percentiles.push_back(fmt::format("{:g}%: {:g}", ArrayStatistics::kPercents[i], statistics.percentiles[i]));
  }
  print_line("percentiles", list_text(percentiles));

  // For labels, the classes are the histogram.
  const std::map<double, int64_t> classes = statistics.classes();
  const bool by_class = !classes.empty() && classes.size() <= kMostClassesPrinted;
  Table rows;
  const auto add_row = [&](std::string name, int64_t voxels) {
    const double share = static_cast<double>(voxels) / static_cast<double>(tally.finite);
    rows.push_back(
        {std::move(name), std::to_string(voxels), percent_text(share), std::string(std::lround(40 * share), '#')});
  };
  if (by_class) {
    for (const auto& [label, voxels] : classes) add_row(fmt::format("{:.0f}", label), voxels);
  } else {
    for (size_t i = 0; i < statistics.histogram.size(); ++i) {
      add_row(fmt::format("{:.5g}", bin_edge(statistics, i)), statistics.histogram[i]);
    }
  }
  print_line(by_class ? "classes" : "histogram",
             by_class ? std::to_string(classes.size()) : "voxels from each value up to the next");
  print_table(rows, ">>><", "    ");
}

void print_patch(const ArrayInfo& info, const Coords& patch) {
  const double now = read_amplification(info, patch);
  const bool decoded = info.access == Access::kDecoded;
  print_line("patch", fmt::format("{} {} {:.1f} times its bytes{}", shape_text(patch), decoded ? "decodes" : "reads",
                                  now, decoded ? ", until they are cached" : " from a cold disk"));
  const Coords chunks = best_chunks(info, patch);
  const double then = chunk_amplification(info.shape, chunks, patch);
  // A small gain is not worth a second copy.
  print_line("advice", then < 0.75 * now
                           ? fmt::format("convert it with --chunks {} to make that {:.1f}", shape_text(chunks), then)
                           : "leave it as it is");
}

}  // namespace

Json ArrayReport::json() const {
  const std::optional<Scale>& scale = info.encoding.scale;
  Json json{{"path", name},
            {"format", info.format},
            {"shape", json_of(info.shape)},
            {"axes", axes_text(info)},
            {"dtype", name_of(info.encoding.value_dtype())},
            {"stored_dtype", name_of(info.encoding.dtype)},
            {"byte_order", info.encoding.swapped ? "big" : "little"},
            {"slope", scale ? Json(scale->slope) : Json()},
            {"intercept", scale ? Json(scale->intercept) : Json()},
            {"channel_axis", json_of(info.channel_axis)},
            {"spacing", info.spacing.empty() ? Json() : Json(info.spacing)},
            {"orientation", text_or_null(orientation_text(info))},
            {"affine", json_of(info.affine)},
            {"chunks", info.chunk.rank() > 0 ? json_of(info.chunk) : Json()},
            {"codec", text_or_null(info.codec)},
            {"access", access_name(info.access)},
            {"bytes", info.checked_bytes(name)}};
  json.update(meaning_json(info));
  json["absent_chunks"] = chunks ? Json(chunks->absent) : Json();
  if (lacks_grid) json["shape"] = nullptr;
  if (statistics) json["stats"] = statistics_json(*statistics);
  if (patch) {
    const Coords best = best_chunks(info, *patch);
    json["patch"] = {{"size", json_of(*patch)},
                     {"amplification", read_amplification(info, *patch)},
                     {"best_chunks", json_of(best)},
                     {"best_amplification", chunk_amplification(info.shape, best, *patch)}};
  }
  return json;
}

void ArrayReport::print() const {
  fmt::print("{}\n", printable(name));
  print_line("format", info.format);
  if (lacks_grid) {
    print_line("shape", "that of the image which it is drawn on");
    return print_meaning(info);
  }
  print_line("shape", fmt::format("{} ({})", shape_text(info.shape), bytes_text(info.checked_bytes(name))));
  print_line("axes", named_axes_text(info));
  if (info.channel_axis) print_line("channels", fmt::format("axis {}", *info.channel_axis));
  std::string dtype(name_of(info.encoding.dtype));
  if (info.encoding.swapped) dtype += ", big-endian";
  if (const auto& scale = info.encoding.scale) {
    dtype = fmt::format("float32 (stored as {}, times {:g} plus {:g})", dtype, scale->slope, scale->intercept);
  }
  print_line("dtype", dtype);
  print_meaning(info);
  print_place(info);
  if (info.chunk.rank() > 0) print_line("chunks", shape_text(info.chunk));
  if (chunks && chunks->absent > 0) {
    print_line("absent",
               fmt::format("{} of {}, which read as the fill value", chunks->absent, counted(chunks->all, "chunk")));
  }
  print_line("codec", info.codec);
  print_line("access", access_name(info.access));
  if (patch) print_patch(info, *patch);
  if (statistics) print_statistics(*statistics);
}

std::vector<std::string> ArrayReport::row() const {
  std::vector<std::string> cells{name,
                                 lacks_grid ? "" : shape_text(info.shape),
                                 std::string(name_of(info.encoding.value_dtype())),
                                 spacing_text(info),
                                 orientation_text(info),
                                 info.chunk.rank() > 0 ? shape_text(info.chunk) : "",
                                 info.codec,
                                 std::string(access_name(info.access))};
  std::ranges::replace(cells, std::string(), std::string("-"));
  return cells;
}

}  // namespace patchfeed::cli
