#include "base/error.h"
#include "catalog/subject_opener.h"
#include "formats/text_fields.h"
#include "json_output.h"
#include "local.h"
#include "open_stream.h"
#include "patch_planes.h"
#include "terminal.h"

namespace patchfeed::cli {
namespace {

constexpr int64_t kUsualSamples = 8;
constexpr size_t kMostChannels = 4;
constexpr int kGap = 4;
constexpr int kMargin = 10;
constexpr int kSheetWidth = 1280;
constexpr int kLongestCaption = 640;
constexpr Rgb kPaper{28, 30, 34};
constexpr Rgb kInk{240, 240, 240};
constexpr Rgb kFaintInk{160, 165, 175};
constexpr Rgb kAlarmInk{255, 110, 255};

// One channel of a field: its planes side by side, over a caption.
struct Strip {
  std::string field;
  size_t channel = 0;
  std::vector<Plane> planes;
  std::string caption;
  bool is_finite = true;
  int missing_axes = 0;  // of the planes' three, how many the field lacks; -1 if it has four

  [[nodiscard]] int width() const {
    int sum = -kGap;
    for (const Plane& plane : planes) sum += plane.picture.width() + kGap;
    return std::max(sum, Picture::width_of(caption));
  }
};

// One sample: its strips side by side, under a caption.
struct Cell {
  Json facts;
  std::string caption;
  std::vector<Strip> strips;

  [[nodiscard]] int width() const {
    int sum = -2 * kGap;
    for (const Strip& strip : strips) sum += strip.width() + 2 * kGap;
    return std::max(sum, std::min(Picture::width_of(caption), kLongestCaption));
  }
  [[nodiscard]] int plane_height() const {
    int most = 0;
    for (const Strip& strip : strips) {
      for (const Plane& plane : strip.planes) most = std::max(most, plane.picture.height());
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

class CellMaker {
 public:
  CellMaker(const JobSpec& job, const PreviewFlags& flags) : job_(job), flags_(flags) {
    for (const std::string& name : flags.fields) {
      if (std::ranges::count(job.fields, name, &FieldSpec::name) > 0) continue;
      std::vector<std::string> names(job.fields.size());
      std::ranges::transform(job.fields, names.begin(), &FieldSpec::name);
      fail(ErrorCode::kUsage, "--field: the spec has no field '{}'; name one of {}", name, list_text(names));
    }
    for (const FieldSpec& field : job.fields) {
      if (flags.fields.empty() || std::ranges::count(flags.fields, field.name) > 0) shown_.push_back(&field);
    }
  }

  [[nodiscard]] Cell make(const Loader& loader, const Batch& batch, int64_t step, int64_t row) const {
    const int rank = static_cast<int>(batch["center"].shape()[1]);
    const Coords center(batch["center"].values<const int64_t>().subspan(row * rank, rank));
    const std::string& subject = loader.subjects()[batch["subject"].values<const int64_t>()[row]];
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
      if (const FieldSpec* over = label_over(*field)) label = Patch::of_row(batch, *over, row, job_.sampler.packed)[0];
      const int axes =
          field->size.rank() > 0 ? field->size.rank() : static_cast<int>(batch[field->name + "_shape"].shape()[1]);
      for (size_t channel = 0; channel < std::min(channels.size(), kMostChannels); ++channel) {
        cell.strips.push_back(strip_of(*field, channels, channel, label ? &*label : nullptr, axes));
      }
    }
    return cell;
  }

 private:
  [[nodiscard]] const SourceSpec& source_of(const FieldSpec& field) const { return job_.catalog.sources[field.source]; }
  static bool is_voxel(const FieldSpec& field) { return field.size.rank() > 0 && field.size.product() == 1; }

  // The label field that is drawn over an image's: one of its scale, and if possible of its size.
  [[nodiscard]] const FieldSpec* label_over(const FieldSpec& image) const {
    if (source_of(image).is_label || source_of(image).is_companion || is_voxel(image)) return nullptr;
    const FieldSpec* best = nullptr;
    for (const FieldSpec* field : shown_) {
      const SourceSpec& source = source_of(*field);
      if (!source.is_label || source.is_companion || is_voxel(*field) || field->scale != image.scale) continue;
      if (best == nullptr || (best->size != image.size && field->size == image.size)) best = field;
    }
    return best;
  }

  [[nodiscard]] bool is_overlaid(const FieldSpec& label) const {
    return std::ranges::any_of(shown_, [&](const FieldSpec* image) { return label_over(*image) == &label; });
  }

  [[nodiscard]] Strip strip_of(const FieldSpec& field, const std::vector<Patch>& channels, size_t channel,
                               const Patch* label, int axes) const {
    const Patch& patch = channels[channel];
    const std::string directions = source_of(field).is_companion ? "   " : directions_of(job_.catalog, axes);
    const ValueTally tally = patch.tally();
    Strip strip{field.name,
                channel,
                source_of(field).is_label ? draw_planes(nullptr, &patch, flags_.size, directions)
                                          : draw_planes(&patch, label, flags_.size, directions),
                channels.size() > 1 ? fmt::format("{}[{}]", field.name, channel) : field.name,
                tally.nans + tally.infinities == 0,
                3 - axes};
    if (tally.finite > 0) strip.caption += fmt::format("  {:.4g} to {:.4g}", tally.lowest, tally.highest);
    if (!strip.is_finite) strip.caption += fmt::format("  {} not finite", tally.nans + tally.infinities);
    return strip;
  }

  const JobSpec& job_;
  const PreviewFlags& flags_;
  std::vector<const FieldSpec*> shown_;
};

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
      picture.paste(x, y, plane.picture);
      const bool cuts = plane.axis >= strip.missing_axes;
      cell.facts["planes"].push_back({{"field", strip.field},
                                      {"channel", strip.channel},
                                      {"axis", cuts ? Json(plane.axis - strip.missing_axes) : Json()},
                                      {"position", cuts ? Json(plane.position) : Json()},
                                      {"box", {left + x, top + y, plane.picture.width(), plane.picture.height()}}});
      x += plane.picture.width() + kGap;
    }
    picture.write(strip_x, Picture::kLineHeight + plane_height + kGap, strip.caption,
                  strip.is_finite ? kFaintInk : kAlarmInk);
    strip_x += strip.width() + 2 * kGap;
  }
  return picture;
}

Picture draw_sheet(std::vector<Cell>& cells) {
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
  Picture sheet(columns * step_x, rows * step_y + kMargin, kPaper);
  for (int i = 0; i < count; ++i) {
    const int left = kMargin + i % columns * step_x;
    const int top = kMargin + i / columns * step_y;
    sheet.paste(left, top, draw_cell(cells[i], width, plane_height, left, top));
  }
  return sheet;
}

// Only their files can say that sources with no kind are labels. Where those are out of reach, they are drawn as
// images.
void find_labels(CatalogSpec& catalog, const CacheFlags& flags) {
  if (std::ranges::all_of(catalog.sources, &SourceSpec::states_kind)) return;
  Storage storage(storage_options(flags));
  const auto quiet = [](const Problem&) {};
  attempt({}, quiet, [&] {
    settle_sources(storage, catalog,
                   select_subjects(
                       storage, catalog, [] {}, quiet));
  });
}

}  // namespace

void preview(const PreviewFlags& flags) {
  if (!lowercase(flags.out).ends_with(".png"))
    fail(ErrorCode::kUsage, "{}: preview writes PNG; end the name in .png", flags.out);
  check_replaceable(flags.out, flags.force || Picture::is_own_png(head_of(flags.out).value_or("")));
  JobSpec job = read_job(flags.stream.spec, flags.stream.part, flags.stream.world);
  if (flags.stream.address.empty()) find_labels(job.catalog, flags.stream.cache);
  const CellMaker maker(job, flags);
  Loader loader = open_stream(flags.stream);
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
  const Picture sheet = draw_sheet(cells);
  write_file(flags.out, sheet.png());
  reporter.clear();
  if (!flags.json) return fmt::print("wrote {} to {}\n", counted(std::ssize(cells), "sample"), printable(flags.out));
  Json samples = Json::array();
  for (Cell& cell : cells) samples.push_back(std::move(cell.facts));
  print_json({{"path", flags.out}, {"width", sheet.width()}, {"height", sheet.height()}, {"samples", samples}});
}

}  // namespace patchfeed::cli
