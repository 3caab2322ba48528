#include <map>
#include <set>
#include "base/error.h"
#include "formats/text_fields.h"
#include "json_output.h"
#include "local.h"
#include "open_stream.h"
#include "patch_planes.h"
#include "preview_files.h"
#include "recipe/outputs/output_spec.h"
#include "terminal.h"

namespace patchfeed::cli {
namespace {

constexpr int64_t kUsualSamples = 8;
constexpr size_t kMostChannels = 4;
constexpr int kGap = 4;
constexpr int kMargin = 10;
constexpr int kMarkWidth = 10;
constexpr size_t kMostInLegend = 48;
constexpr int kSheetWidth = 1280;
constexpr int kLongestCaption = 640;
constexpr Rgb kPaper{28, 30, 34};
constexpr Rgb kInk{240, 240, 240};
constexpr Rgb kFaintInk{160, 165, 175};
constexpr Rgb kSideInk{255, 205, 90};
constexpr Rgb kAlarmInk{255, 110, 255};

// A plane's side marks lie around it.
int border_of(const Plane& plane) { return std::ranges::all_of(plane.sides, &std::string::empty) ? 0 : kMarkWidth; }

// One channel of a field, or its three colours: its planes side by side, over a caption.
struct Strip {
  std::string field;
  size_t channel = 0;
  std::vector<Plane> planes;
  std::string caption;
  bool is_finite = true;
  int missing_axes = 0;  // of the planes' three, how many the field lacks; -1 if it has four
  bool is_rgb = false;

  [[nodiscard]] int width() const {
    int sum = -kGap;
    for (const Plane& plane : planes) sum += plane.picture.width() + 2 * border_of(plane) + kGap;
    return std::max(sum, Picture::width_of(caption));
  }
};

// One sample: its strips side by side, under a caption.
struct Cell {
  Json facts;
  std::string caption;
  std::vector<Strip> strips;
  std::set<std::pair<double, std::string>> classes;  // those that are drawn, with their names

  [[nodiscard]] int width() const {
    int sum = -2 * kGap;
    for (const Strip& strip : strips) sum += strip.width() + 2 * kGap;
    return std::max(sum, std::min(Picture::width_of(caption), kLongestCaption));
  }
  [[nodiscard]] int plane_height() const {
    int most = 0;
    for (const Strip& strip : strips) {
      for (const Plane& plane : strip.planes) most = std::max(most, plane.picture.height() + 2 * border_of(plane));
    }
    return most;
  }
};

// Where the last three of the stream's axes point, if the spec says.
std::string directions_of(const CatalogSpec& spec, int rank) {
  std::string directions = "   ";
  for (int axis = std::max(0, rank - 3); axis < rank; ++axis) {
    const int from_last = rank - 1 - (spec.transpose.empty() ? axis : spec.transpose[axis]);
    if (from_last < std::ssize(spec.orientation)) directions[axis + 3 - rank] = spec.orientation[from_last];
  }
  return directions;
}

// Whether preview asks for the field's NAME_affine.
bool has_affine(const JobSpec& job, const FieldSpec& field) {
  return !job.catalog.sources[field.source].is_companion &&
         std::ranges::count(job.fields, field.name + "_affine", &FieldSpec::name) == 0;
}

class CellMaker {
 public:
  CellMaker(const JobSpec& job, const PreviewFlags& flags, const PreviewFiles& files)
      : job_(job), flags_(flags), files_(files) {
    for (const FieldSpec& field : job.fields) {
      if (flags.fields.empty() || std::ranges::count(flags.fields, field.name) > 0) shown_.push_back(&field);
    }
  }

  [[nodiscard]] Cell make(const Loader& loader, const Batch& batch, int64_t step, int64_t row) const {
    const int rank = static_cast<int>(batch["center"].shape()[1]);
    const Coords center(batch["center"].values<const int64_t>().subspan(row * rank, rank));
    const int64_t number = batch["subject"].values<const int64_t>()[row];
    const std::string& subject = loader.subjects()[number];
    std::string place = shape_text(center);
    std::ranges::replace(place, 'x', ',');
    Cell cell{{{"step", step},
               {"row", row},
               {"index", batch["index"].values<const int64_t>()[row]},
               {"subject", subject},
               {"center", json_of(center)}},
              fmt::format("{} at {}   step {} row {}", subject, place, step, row)};
    for (const FieldSpec* field : shown_) {
      if (is_overlaid(*field)) continue;
      const std::vector<Patch> channels = Patch::of_row(batch, *field, row, job_.sampler.packed);
      if (is_voxel(*field)) {
        cell.caption += fmt::format("   {} {:g}", field->name, channels[0].values(channels[0].box())[0]);
        continue;
      }
      std::optional<Patch> label;
      const FieldSpec* over = label_over(*field);
      if (over != nullptr) label = Patch::of_row(batch, *over, row, job_.sampler.packed)[0];
      const int axes =
          field->size.rank() > 0 ? field->size.rank() : static_cast<int>(batch[field->name + "_shape"].shape()[1]);
      PatchAxes known;
      if (has_affine(job_, *field)) known = files_.axes_of(number, batch[field->name + "_affine"], row);
      if (!source_of(*field).is_companion) known.directions = directions_of(job_.catalog, axes);
      const size_t colors = files_.has_colors(number, field->source, channels) ? 3 : 1;
      for (size_t channel = 0; channel < std::min(channels.size(), kMostChannels);
           channel += channel == 0 ? colors : 1) {
        cell.strips.push_back(
            strip_of(*field, channels, channel, channel == 0 ? colors : 1, label ? &*label : nullptr, axes, known));
        name_classes(cell, number, over != nullptr ? *over : *field);
      }
    }
    return cell;
  }

 private:
  [[nodiscard]] const SourceSpec& source_of(const FieldSpec& field) const { return job_.catalog.sources[field.source]; }
  static bool is_voxel(const FieldSpec& field) { return field.size.rank() > 0 && field.size.product() == 1; }

  // The label field that is drawn over an image's: one of its scale and view, and if possible of its size.
  [[nodiscard]] const FieldSpec* label_over(const FieldSpec& image) const {
    if (source_of(image).is_label || source_of(image).is_companion || is_voxel(image)) return nullptr;
    const FieldSpec* best = nullptr;
    for (const FieldSpec* field : shown_) {
      const SourceSpec& source = source_of(*field);
      if (!source.is_label || source.is_companion || is_voxel(*field) || field->scale != image.scale) continue;
      if (field->view != image.view || has_target(*field)) continue;
      if (best == nullptr || (best->size != image.size && field->size == image.size)) best = field;
    }
    return best;
  }

  [[nodiscard]] bool is_overlaid(const FieldSpec& label) const {
    return std::ranges::any_of(shown_, [&](const FieldSpec* image) { return label_over(*image) == &label; });
  }

  // Those of the cell's last strip.
  void name_classes(Cell& cell, int64_t subject, const FieldSpec& field) const {
    if (has_target(field)) return;
    for (const Plane& plane : cell.strips.back().planes) {
      for (const double label : plane.labels)
        cell.classes.emplace(label, files_.class_name(subject, field.source, label));
    }
  }

  [[nodiscard]] Strip strip_of(const FieldSpec& field, const std::vector<Patch>& channels, size_t channel, size_t count,
                               const Patch* label, int axes, const PatchAxes& known) const {
    const std::span<const Patch> shown = std::span(channels).subspan(channel, count);
    ValueTally tally;
    for (const Patch& patch : shown) patch.add_to(tally);
    Strip strip{field.name,
                channel,
                source_of(field).is_label ? draw_planes({}, shown.data(), flags_.size, known)
                                          : draw_planes(shown, label, flags_.size, known),
                channels.size() > 1 && count == 1 ? fmt::format("{}[{}]", field.name, channel) : field.name,
                tally.nans + tally.infinities == 0,
                3 - axes,
                count > 1};
    if (tally.finite > 0) strip.caption += fmt::format("  {:.4g} to {:.4g}", tally.lowest, tally.highest);
    if (!strip.is_finite) strip.caption += fmt::format("  {} not finite", tally.nans + tally.infinities);
    return strip;
  }

  const JobSpec& job_;
  const PreviewFlags& flags_;
  const PreviewFiles& files_;
  std::vector<const FieldSpec*> shown_;
};

void draw_sides(Picture& picture, int x, int y, const Plane& plane) {
  constexpr int kLetterHeight = 7;
  const auto& [left, right, top, bottom] = plane.sides;
  const int width = plane.picture.width();
  const int height = plane.picture.height();
  picture.write(x - Picture::width_of(left) - 1, y + (height - kLetterHeight) / 2, left, kSideInk);
  picture.write(x + width + 2, y + (height - kLetterHeight) / 2, right, kSideInk);
  picture.write(x + (width - Picture::width_of(top)) / 2, y - kLetterHeight - 2, top, kSideInk);
  picture.write(x + (width - Picture::width_of(bottom)) / 2, y + height + 2, bottom, kSideInk);
}

// Adds to the cell's facts where each plane went on the sheet, on which the cell's corner is at (`left`, `top`).
Picture draw_cell(Cell& cell, int width, int plane_height, int left, int top) {
  Picture picture(width, plane_height + 2 * Picture::kLineHeight + kGap, kPaper);
  picture.write(0, 0, cell.caption, kInk);
  cell.facts["planes"] = Json::array();
  int strip_x = 0;
  for (const Strip& strip : cell.strips) {
    int x = strip_x;
    for (const Plane& plane : strip.planes) {
      const int y = Picture::kLineHeight + (plane_height - plane.picture.height()) / 2;
      x += border_of(plane);
      picture.paste(x, y, plane.picture);
      draw_sides(picture, x, y, plane);
      const bool cuts = plane.axis >= strip.missing_axes;
      cell.facts["planes"].push_back({{"field", strip.field},
                                      {"channel", strip.channel},
                                      {"rgb", strip.is_rgb},
                                      {"axis", cuts ? Json(plane.axis - strip.missing_axes) : Json()},
                                      {"position", cuts ? Json(plane.position) : Json()},
                                      {"sides", plane.sides},
                                      {"box", {left + x, top + y, plane.picture.width(), plane.picture.height()}}});
      x += plane.picture.width() + border_of(plane) + kGap;
    }
    picture.write(strip_x, Picture::kLineHeight + plane_height + kGap, strip.caption,
                  strip.is_finite ? kFaintInk : kAlarmInk);
    strip_x += strip.width() + 2 * kGap;
  }
  return picture;
}

// A swatch and a name for each class that is drawn, in lines of `width`. It has no height if there are none.
Picture draw_legend(const std::vector<Cell>& cells, int width, Json& facts) {
  std::set<std::pair<double, std::string>> classes;
  for (const Cell& cell : cells) classes.insert(cell.classes.begin(), cell.classes.end());
  constexpr int kSwatch = 9;
  std::vector<std::tuple<int, int, Rgb, std::string>> entries;
  int x = 0;
  int y = 0;
  for (const auto& [label, name] : classes) {
    const bool is_rest = entries.size() == kMostInLegend;
    const std::string text = is_rest ? "and more" : fmt::format("{}{}{}", label, name.empty() ? "" : " ", name);
    const int length = kSwatch + kGap + Picture::width_of(text);
    if (x > 0 && x + length > width) {
      x = 0;
      y += Picture::kLineHeight;
    }
    entries.emplace_back(std::exchange(x, x + length + 3 * kGap), y, is_rest ? kPaper : color_of(label), text);
    if (is_rest) break;
    facts.push_back({{"label", label}, {"name", name.empty() ? Json() : Json(name)}, {"color", color_of(label)}});
  }
  Picture legend(width, entries.empty() ? 0 : y + Picture::kLineHeight + kGap, kPaper);
  for (const auto& [left, top, color, text] : entries) {
    legend.paste(left, top, Picture(kSwatch, kSwatch, color));
    legend.write(left + kSwatch + kGap, top + 1, text, kInk);
  }
  return legend;
}

Picture draw_sheet(std::vector<Cell>& cells, Json& classes) {
  int width = 0;
  int plane_height = 0;
  for (const Cell& cell : cells) {
    width = std::max(width, cell.width());
    plane_height = std::max(plane_height, cell.plane_height());
  }
  const int count = static_cast<int>(cells.size());
  const int step_x = width + 2 * kMargin;
  const int step_y = plane_height + 2 * Picture::kLineHeight + kGap + kMargin;
  const int rows = static_cast<int>(ceil_div(count, std::max(1, kSheetWidth / step_x)));
  const int columns = static_cast<int>(ceil_div(count, rows));
  const Picture legend = draw_legend(cells, columns * step_x - 2 * kMargin, classes);
  Picture sheet(columns * step_x, rows * step_y + kMargin + legend.height(), kPaper);
  sheet.paste(kMargin, rows * step_y + kMargin, legend);
  for (int i = 0; i < count; ++i) {
    const int left = kMargin + i % columns * step_x;
    const int top = kMargin + i / columns * step_y;
    sheet.paste(left, top, draw_cell(cells[i], width, plane_height, left, top));
  }
  return sheet;
}

Loader open_with_geometry(const JobSpec& job, const PreviewFlags& flags) {
  for (const std::string& name : flags.fields) {
    if (std::ranges::count(job.fields, name, &FieldSpec::name) > 0) continue;
    std::vector<std::string> names(job.fields.size());
    std::ranges::transform(job.fields, names.begin(), &FieldSpec::name);
    fail(ErrorCode::kUsage, "--field: the spec has no field '{}'; name one of {}", name, list_text(names));
  }
  std::vector<std::string> placed;
  for (const FieldSpec& field : job.fields) {
    if (has_affine(job, field)) placed.push_back(field.name);
  }
  return open_stream(detail::with_geometry(Spec::from_file(flags.stream.spec), placed), flags.stream);
}

}  // namespace

void preview(const PreviewFlags& flags) {
  if (!lowercase(flags.out).ends_with(".png"))
    fail(ErrorCode::kUsage, "{}: preview writes PNG; end the name in .png", flags.out);
  check_replaceable(flags.out, flags.force || Picture::is_own_png(head_of(flags.out).value_or("")));
  JobSpec job = read_job(flags.stream.spec, flags.stream.part, flags.stream.world);
  Loader loader = open_with_geometry(job, flags);
  const PreviewFiles files(job.catalog, flags.stream);
  const CellMaker maker(job, flags, files);
  int64_t step = std::max<int64_t>(flags.start, 0);
  loader.seek(flags.epoch, step);

  const bool one_batch = flags.start >= 0 && flags.samples == 0;
  const int64_t wanted = flags.samples > 0 ? flags.samples : one_batch ? PreviewFlags::kMostSamples : kUsualSamples;
  std::vector<Cell> cells;
  TerminalReporter reporter;
  for (const Batch& batch : loader) {
    for (int64_t row = 0; row < batch.size() && std::ssize(cells) < wanted; ++row) {
      cells.push_back(maker.make(loader, batch, step, row));
      reporter.progress("drawing", std::ssize(cells), one_batch ? batch.size() : wanted);
    }
    if (one_batch && batch.size() > wanted)
      reporter.warn(fmt::format("shows {} of the batch's {} rows", wanted, batch.size()));
    if (one_batch || std::ssize(cells) == wanted) break;
    ++step;
  }
  Json classes = Json::array();
  const Picture sheet = draw_sheet(cells, classes);
  write_file(flags.out, sheet.png());
  reporter.clear();
  if (!flags.json) return fmt::print("wrote {} to {}\n", counted(std::ssize(cells), "sample"), printable(flags.out));
  Json samples = Json::array();
  for (Cell& cell : cells) samples.push_back(std::move(cell.facts));
  print_json({{"path", flags.out},
              {"width", sheet.width()},
              {"height", sheet.height()},
              {"samples", samples},
              {"classes", classes}});
}

}  // namespace patchfeed::cli
