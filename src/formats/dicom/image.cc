// Puts the frames of a series in order.

#include <algorithm>
#include <array>

#include "base/error.h"
#include "formats/dicom/frames.h"
#include "formats/dicom/image_volume.h"
#include "formats/dicom/place.h"
#include "formats/dicom/referenced_series.h"
#include "formats/dicom/volumes.h"

namespace patchfeed::dicom {
namespace {

struct Slice {
  StoredFrame stored;
  ValueRule rule;
  FramePlace place;
  int64_t frame = -1;  // in its file, if that has several
  double height = 0;   // along the normal
  // What tells apart the slices at one position, in the order that it counts.
  std::array<double, 3> time{};
  std::array<double, 7> rest{};
};

std::string name_of(const Slice& slice) {
  const std::string& path = slice.stored.bytes.file->name();
  const std::string file = path.substr(path.rfind('/') + 1);
  return slice.frame < 0 ? file : fmt::format("frame {} of {}", slice.frame + 1, file);
}

ValueRule rule_of(const Header& header, const FrameTags& tags, const Pixels& pixels, const ValueTable& table) {
  if (!table.entries.empty()) return {.bits = static_cast<uint8_t>(8 * size_of(table.dtype))};
  ValueRule rule{pixels.bits_stored, pixels.lowest_bit, pixels.is_signed,
                 pixels.colour == Colour::kInvertedGrey && !pixels.is_float};
  if (pixels.samples > 1) return rule;
  const auto number = [&](Tag tag, double otherwise) {
    const DataSet holder = tags.holder(Tag::kValueTransformation, tag);
    const std::optional<double> value = holder.number(tag);
    if (!value && !holder.text(tag).empty()) fail_damaged(*header.file, "its rescale is not a number");
    return value.value_or(otherwise);
  };
  rule.slope = number(Tag::kDoseGridScaling, number(Tag::kRescaleSlope, 1));
  rule.intercept = number(Tag::kRescaleIntercept, 0);
  return rule;
}

void add_order(Slice& slice, const FrameTags& tags) {
  const auto number = [&](Tag tag) { return tags.file.number(tag).value_or(0); };
  const DataSet content = tags.own.first_item(Tag::kFrameContent);
  const auto index = [&](Tag tag, size_t i) -> double { return content.binary<uint32_t>(tag, i).value_or(0); };
  slice.time = {number(Tag::kTemporalPosition) + index(Tag::kTemporalPositionIndex, 0),
                number(Tag::kFrameReferenceTime), number(Tag::kTriggerTime)};
  slice.rest = {number(Tag::kEchoTime), number(Tag::kAcquisitionNumber), number(Tag::kInstanceNumber)};
  for (size_t i = 0; i < 4; ++i) slice.rest[3 + i] = index(Tag::kDimensionIndexValues, i);
}

std::vector<Slice> slices_of(const Probe& probe, std::span<const Header> headers, ValueTable& table) {
  std::vector<Slice> slices;
  for (const Header& header : headers) {
    if (header.data.text(Tag::kImageType).find("MOSAIC") != std::string_view::npos) {
      fail(ErrorCode::kData, "{}: is a Siemens mosaic, which tiles its slices; convert the series with dcm2niix",
           header.file->name());
    }
    std::vector<StoredFrame> frames = frames_of(header, probe.memory);
    const ValueTable own =
        frames[0].pixels.bits_allocated == 1 ? ValueTable() : value_table_of(header, frames[0].pixels);
    if (slices.empty()) table = own;
    if (own != table) {
      fail(ErrorCode::kData, "{}: its palette or table of values differs from that of {}; name the files one by one",
           header.file->name(), name_of(slices[0]));
    }
    for_each_frame(header, std::ssize(frames), [&](int64_t frame, const FrameTags& tags, const FramePlace& place) {
      const ValueRule rule = rule_of(header, tags, frames[frame].pixels, table);
      add_order(slices.emplace_back(Slice{std::move(frames[frame]), rule, place, frames.size() > 1 ? frame : -1}),
                tags);
    });
  }
  return slices;
}

void require_alike(const std::string& name, const std::vector<Slice>& slices) {
  const auto shape_of = [](const Slice& slice) {
    const Pixels& pixels = slice.stored.pixels;
    return Coords{pixels.rows, pixels.columns, pixels.samples, pixels.bits_allocated, pixels.is_float ? 1 : 0};
  };
  // The middle one is the least likely to be the odd one out.
  const Slice& model = slices[slices.size() / 2];
  for (const Slice& slice : slices) {
    const bool has_shape = shape_of(slice) == shape_of(model);
    if (has_shape && slice.place.is_like(model.place)) continue;
    fail(ErrorCode::kData,
         "{}: {} differs from {} in {}, so they are no volume; name one file, or move the odd ones out", name,
         name_of(slice), name_of(model), has_shape ? "orientation or pixel spacing" : "size or bits");
  }
}

// Sorts by position and then by time. Returns how many slices each position has.
int64_t sort_slices(const std::string& name, std::vector<Slice>& slices) {
  const Vector normal = slices[0].place.normal();
  for (Slice& slice : slices) slice.height = dot(slice.place.position.value_or(Vector()), normal);
  std::ranges::stable_sort(slices, {}, &Slice::height);
  const auto key = [](const Slice& slice) { return std::tie(slice.time, slice.rest); };
  std::span<Slice> fewest;
  std::span<Slice> most;
  for (auto first = slices.begin(); first != slices.end();) {
    const auto end =
        std::find_if(first, slices.end(), [&](const Slice& s) { return s.height > first->height + kSamePlace; });
    const std::span<Slice> here(std::exchange(first, end), end);
    std::ranges::stable_sort(here, {}, key);
    if (const auto twin = std::ranges::adjacent_find(here, {}, key); twin != here.end()) {
      fail(ErrorCode::kData, "{}: a slice is repeated: {} and {} have the same position; remove one", name,
           name_of(twin[0]), name_of(twin[1]));
    }
    if (fewest.empty() || here.size() < fewest.size()) fewest = here;
    if (here.size() > most.size()) most = here;
  }
  if (fewest.size() != most.size()) {
    fail(ErrorCode::kData,
         "{}: a slice is repeated or missing: {} and {} are among {} at one position, but the position of {} has {}; "
         "remove "
         "the repeats, or restore what is missing",
         name, name_of(most[0]), name_of(most[1]), most.size(), name_of(fewest[0]), fewest.size());
  }
  return std::ssize(most);
}

[[noreturn]] void fail_uneven(const std::string& name, const std::vector<Slice>& slices, int64_t repeats) {
  std::vector<double> gaps;
  for (size_t i = repeats; i < slices.size(); i += repeats)
    gaps.push_back(slices[i].height - slices[i - repeats].height);
  std::vector<double> sorted = gaps;
  std::ranges::sort(sorted);
  const double usual = sorted.empty() ? 0 : sorted[(sorted.size() - 1) / 2];
  const auto odd = std::ranges::max_element(gaps, {}, [&](double gap) { return std::abs(gap - usual); });
  if (odd == gaps.end() || std::abs(*odd - usual) <= kSamePlace) {
    fail(ErrorCode::kData, "{}: its slices do not lie along one line; resample the series, as with 3D Slicer", name);
  }
  const size_t before = (odd - gaps.begin()) * repeats;
  const bool is_missing = *odd > 1.5 * usual && std::abs(std::remainder(*odd, usual)) <= tolerance(usual);
  fail(ErrorCode::kData, "{}: {}: {} and {} are {:.4g} mm apart, and others {:.4g} mm; {}", name,
       is_missing ? "a slice is missing" : "its slices are unevenly spaced", name_of(slices[before]),
       name_of(slices[before + repeats]), *odd, usual,
       is_missing ? "restore it, or exclude the subject" : "resample the series with dcm2niix, or exclude the subject");
}

// The step comes from the positions, so a tilted gantry shears the grid.
Grid grid_of(const std::string& name, const std::vector<Slice>& slices, int64_t repeats) {
  const Pixels& pixels = slices[0].stored.pixels;
  Grid grid = slices[0].place.grid({pixels.rows, pixels.columns});
  const auto offset_of = [&](const Slice& slice) { return slice.place.position.value_or(Vector()) - grid.origin; };
  const int64_t count = grid.counts[2] = std::ssize(slices) / repeats;
  if (count > 1) grid.steps[2] = offset_of(slices[(count - 1) * repeats]) / static_cast<double>(count - 1);
  for (int64_t i = 0; i < std::ssize(slices); ++i) {
    const int64_t position = i / repeats;
    const Vector error = offset_of(slices[i]) - grid.steps[2] * static_cast<double>(position);
    if (length(error) > tolerance(length(grid.steps[2]))) fail_uneven(name, slices, repeats);
  }
  return grid;
}

void add_axis(ArrayInfo& info, int64_t length, std::string_view name, double spacing = 0) {
  if (name == "c") info.channel_axis = info.shape.rank();
  info.shape.push_back(length);
  info.axes.push_back(name.empty() ? NamedAxis() : axis_named(name));
  info.spacing.push_back(spacing);
}

}  // namespace

std::unique_ptr<Volume> open_image(const Probe& probe, std::span<const Header> headers) {
  const std::string name = probe.name.text();
  ValueTable table;
  std::vector<Slice> slices = slices_of(probe, headers, table);
  require_alike(name, slices);
  const Pixels pixels = slices[0].stored.pixels;
  const FramePlace place = slices[0].place;
  const bool has_colours = pixels.samples == 3 || table.channels == 3;
  ArrayInfo info{
      .format = "DICOM", .frame_of_reference = frame_of_reference(headers), .modality = modality_of(headers[0].data)};
  std::optional<Grid> grid;
  int64_t repeats = 1;
  if (place.position) {
    repeats = sort_slices(name, slices);
    grid = grid_of(name, slices, repeats);
    const bool is_time = has_colours || slices[0].time != slices[repeats - 1].time;
    if (repeats > 1) add_axis(info, repeats, is_time ? "t" : "c");
    add_axis(info, grid->counts[2], "z");
  } else if (headers.size() > 1) {
    fail(ErrorCode::kData, "{}: its {} images have no positions, so they are no volume; name one file, such as {}",
         name, headers.size(), name_of(slices[0]));
  } else if (slices.size() > 1) {
    const DataSet& data = headers[0].data;
    add_axis(info, std::ssize(slices), data.has(Tag::kFrameTime) || data.has(Tag::kFrameTimeVector) ? "t" : "");
  }
  add_axis(info, pixels.rows, "y", place.row_spacing);
  add_axis(info, pixels.columns, "x", place.column_spacing);
  const int end_of_space = info.shape.rank();
  if (has_colours) add_axis(info, 3, "c");
  if (grid) {
    place_array(info, *grid, end_of_space - 3);
  } else if (place.row_spacing > 0) {
    info.unit = unit_named("mm");
  } else {
    info.spacing.clear();
  }
  if (slices[0].rule.is_inverted) info.notes.emplace_back("MONOCHROME1, so its values are inverted");

  std::vector<StoredFrame> frames;
  std::vector<ValueRule> rules;
  frames.reserve(slices.size());
  rules.reserve(slices.size());
  for (int64_t repeat = 0; repeat < repeats; ++repeat) {
    for (size_t i = repeat; i < slices.size(); i += repeats) {
      frames.push_back(std::move(slices[i].stored));
      rules.push_back(slices[i].rule);
    }
  }
  return make_image_volume(std::move(info), make_frame_volume(probe.storage, name, std::move(frames), std::move(table)),
                           std::move(rules), series_hash(headers[0].data));
}

}  // namespace patchfeed::dicom
