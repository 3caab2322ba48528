#include "array_report.h"

#include <cmath>

#include "base/text.h"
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
  if (!info.affine) return "";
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

// As a spec with up to three spatial axes takes them; '?' marks any beyond the channel.
std::string axes_text(const ArrayInfo& info) {
  std::string unused = info.channel_axis ? "zyx" : "czyx";
  std::string letters(info.shape.rank(), '?');
  for (int axis = info.shape.rank() - 1; axis >= 0; --axis) {
    if (axis == info.channel_axis) {
      letters[axis] = 'c';
    } else if (!unused.empty()) {
      letters[axis] = unused.back();
      unused.pop_back();
    }
  }
  return letters;
}

std::string spacing_text(const ArrayInfo& info) {
  std::string spacing;
  for (const double step : info.spacing) {
    spacing += (spacing.empty() ? "" : " x ") + (step > 0 ? fmt::format("{:g}", step) : "?");
  }
  return spacing;
}

void print_line(std::string_view key, std::string_view value) {
  if (!value.empty()) fmt::print("  {:<12}{}\n", key, printable(value));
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
  if (statistics) json["stats"] = statistics_json(*statistics);
  if (patch) {
    const Coords chunks = best_chunks(info, *patch);
    json["patch"] = {{"size", json_of(*patch)},
                     {"amplification", read_amplification(info, *patch)},
                     {"best_chunks", json_of(chunks)},
                     {"best_amplification", chunk_amplification(info.shape, chunks, *patch)}};
  }
  return json;
}

void ArrayReport::print() const {
  fmt::print("{}\n", printable(name));
  print_line("format", info.format);
  print_line("shape", fmt::format("{} ({})", shape_text(info.shape), bytes_text(info.checked_bytes(name))));
  print_line("axes", axes_text(info));
  if (info.channel_axis) print_line("channels", fmt::format("axis {}", *info.channel_axis));
  std::string dtype(name_of(info.encoding.dtype));
  if (info.encoding.swapped) dtype += ", big-endian";
  if (const auto& scale = info.encoding.scale) {
    dtype = fmt::format("float32 (stored as {}, times {:g} plus {:g})", dtype, scale->slope, scale->intercept);
  }
  print_line("dtype", dtype);
  print_line("spacing", spacing_text(info));
  if (info.affine) print_line("orientation", orientation_text(info) + " (last axis first)");
  if (info.chunk.rank() > 0) print_line("chunks", shape_text(info.chunk));
  print_line("codec", info.codec);
  print_line("access", access_name(info.access));
  if (patch) print_patch(info, *patch);
  if (statistics) print_statistics(*statistics);
}

std::vector<std::string> ArrayReport::row() const {
  std::vector<std::string> cells{name,
                                 shape_text(info.shape),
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
