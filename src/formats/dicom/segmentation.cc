// DICOM SEG: a frame for each segment on each slice that is not empty.

#include <algorithm>
#include <array>
#include <cstring>
#include <map>

#include "base/error.h"
#include "formats/dicom/frames.h"
#include "formats/dicom/place.h"
#include "formats/dicom/referenced_series.h"
#include "formats/dicom/volumes.h"
#include "formats/drawing.h"

namespace patchfeed::dicom {
namespace {

constexpr int64_t kTilePixels = 64 * kKiB;

struct SegmentFrame {
  Vector position;
  uint16_t layer = 0;
  uint16_t value = 0;  // 0 where the frame holds the segments' numbers itself
};

// What the file says, apart from the slices that its frames are put on.
struct Segmentation {
  ArrayInfo info;  // with no shape yet
  std::shared_ptr<Volume> stored;
  std::vector<SegmentFrame> frames;
  FramePlace place;             // of the first frame
  std::vector<double> heights;  // of its slices
  int threshold = 1;            // the least stored value that is inside a segment
  ReferencedSeries series;
};

struct Slices {
  Grid grid;
  std::vector<int64_t> of_frames;
};

// The frames on slices that are `step` apart, if all lie on such. `grid` is that of the first frame.
std::optional<Slices> slices_by(const Segmentation& file, Grid grid, const Vector& step) {
  const Vector normal = file.place.normal();
  Slices slices;
  for (const SegmentFrame& frame : file.frames) {
    const Vector offset = frame.position - grid.origin;
    const double slice = std::round(dot(offset, normal) / dot(step, normal));
    if (!(std::abs(slice) <= kMaxFrames) || length(offset - step * slice) > tolerance(length(step)))
      return std::nullopt;
    slices.of_frames.push_back(static_cast<int64_t>(slice));
  }
  const auto [first, last] = std::ranges::minmax(slices.of_frames);
  for (int64_t& slice : slices.of_frames) slice -= first;
  grid.origin = grid.origin + step * static_cast<double>(first);
  grid.steps[2] = step;
  grid.counts[2] = last - first + 1;
  slices.grid = grid;
  return slices;
}

Grid grid_of_first(const Segmentation& file) {
  const Coords& shape = file.stored->info().shape;
  return file.place.grid({shape[1], shape[2]});
}

// Slices that are about `spacing` apart.
std::optional<Slices> own_slices(const Segmentation& file, double spacing) {
  const std::optional<double> step = step_through(file.heights, spacing);
  if (!step) return std::nullopt;
  const Vector normal = file.place.normal();
  const auto [low, high] =
      std::ranges::minmax(file.frames, {}, [&](const SegmentFrame& f) { return dot(f.position, normal); });
  const Vector span = high.position - low.position;
  return slices_by(file, grid_of_first(file), (file.heights.size() > 1 ? span / dot(span, normal) : normal) * *step);
}

std::optional<Slices> stated_slices(const Segmentation& file) {
  std::optional<Slices> slices = own_slices(file, std::abs(file.place.slice_spacing));
  return slices ? slices : own_slices(file, file.place.thickness);
}

// All slices of the reference, if the frames lie on those.
std::optional<Slices> slices_of(const Segmentation& file, const Grid& reference) {
  const Vector& step = reference.steps[2];
  std::optional<Slices> slices = slices_by(file, grid_of_first(file), step);
  if (!slices) return std::nullopt;
  Grid& grid = slices->grid;
  const Vector normal = file.place.normal();
  const double height = std::abs(dot(step, normal));
  const double place = dot(grid.origin - reference.origin, normal) / dot(step, normal);
  if (!(std::abs(place) <= kMaxFrames) || std::abs(place - std::round(place)) * height > tolerance(height))
    return std::nullopt;
  const int64_t first = std::llround(place);
  const int64_t before = std::max<int64_t>(first, 0);
  for (int64_t& slice : slices->of_frames) slice += before;
  grid.origin = grid.origin - step * (place - static_cast<double>(first - before));
  grid.counts[2] = before + std::max(grid.counts[2], reference.counts[2] - first);
  return slices;
}

class SegmentationVolume final : public Volume, public Drawing {
 public:
  // With no `slices` it is flat if the frames have no positions, and else has yet to be drawn.
  static std::unique_ptr<Volume> make(std::shared_ptr<const Segmentation> file, const std::optional<Slices>& slices,
                                      const Volume* reference = nullptr) {
    ArrayInfo info = file->info;
    if (reference != nullptr) info.frame_of_reference = file->series.frame_on(*reference, info.frame_of_reference);
    const Coords& stored = file->stored->info().shape;
    const bool is_placed = file->place.position.has_value();
    if (info.channel_axis) info.shape.push_back(std::ssize(info.segments));
    if (is_placed) info.shape.push_back(slices ? slices->grid.counts[2] : 1);
    for (const int axis : {1, 2}) info.shape.push_back(is_placed && !slices ? 1 : stored[axis]);
    Digest version = Digest().add("SEG 1").add(file->stored->version()).add(shape_text(info.shape));
    if (slices) {
      place_array(info, slices->grid, info.shape.rank() - 3);
      if (info.channel_axis) info.axes[0] = axis_named("c");
      version.add(std::as_bytes(std::span(slices->of_frames)));
    }
    std::vector<Entry> entries;
    entries.reserve(std::ssize(file->frames));
    for (int64_t i = 0; i < std::ssize(file->frames); ++i) {
      entries.push_back({file->frames[i].layer, slices ? slices->of_frames[i] : 0, i});
    }
    std::ranges::sort(entries);
    return std::make_unique<SegmentationVolume>(info, version, std::move(file), std::move(entries));
  }

  struct Entry {
    int64_t layer = 0;
    int64_t slice = 0;
    int64_t frame = 0;
    auto operator<=>(const Entry&) const = default;  // NOLINT(modernize-use-nullptr)
  };

  SegmentationVolume(const ArrayInfo& info, const Digest& version, std::shared_ptr<const Segmentation> file,
                     std::vector<Entry> entries)
      : Volume(file->stored->name(), info, version), file_(std::move(file)), entries_(std::move(entries)) {}

  [[nodiscard]] bool lacks_grid() const override { return file_->place.position && !info().affine; }

  [[nodiscard]] std::unique_ptr<Volume> draw_on(const Volume& reference, const Coords& spatial_axes) const override {
    const Segmentation& file = *file_;
    if (!file.place.position) return make(file_, std::nullopt, &reference);
    const std::optional<Grid> grid = grid_across(file.place.normal(), reference, spatial_axes);
    std::optional<Slices> slices = stated_slices(file);
    // A finer reference may have a slice at each of ours, and others between them that ours cover.
    const bool is_coarser =
        grid && slices && file.heights.size() > 2 && length(slices->grid.steps[2]) > 1.5 * length(grid->steps[2]);
    if (std::optional<Slices> theirs = grid && !is_coarser ? slices_of(file, *grid) : std::nullopt)
      slices = std::move(theirs);
    if (!slices) slices = own_slices(file, least_gap(file.heights));
    if (!slices) {
      fail(ErrorCode::kData,
           "{}: its frames are neither evenly spaced nor on the slices of {}; make the series that it was drawn on the "
           "reference",
           name(), reference.name());
    }
    return make(file_, slices, &reference);
  }

  bool prepare(Heartbeat heartbeat) override { return file_->stored->prepare(heartbeat); }

  void read(const Box& box, Reader& reader, PieceSink sink) const override {
    if (lacks_grid()) fail_without_grid(name());
    info().encoding.dtype == DType::kUInt8 ? read_as<uint8_t>(box, reader, sink) : read_as<uint16_t>(box, reader, sink);
  }

  void plan(const Box& box, ReadPlan& plan) const override {
    if (lacks_grid()) return;
    for_each_plane(box, kMaxCount, [&](const Box& part, std::span<const Entry> entries) {
      for (const Entry& entry : entries) file_->stored->plan(in_frame(entry.frame, part), plan);
    });
  }

  [[nodiscard]] bool warm(int threads, Heartbeat heartbeat) const override {
    return file_->stored->warm(threads, heartbeat);
  }
  [[nodiscard]] int64_t mappable_bytes() const override { return file_->stored->mappable_bytes(); }
  [[nodiscard]] int64_t working_bytes() const override { return file_->stored->working_bytes() + 2 * kTilePixels; }

 private:
  static Box in_frame(int64_t frame, const Box& part) {
    const int y = part.rank() - 2;
    return {{frame, part.start[y], part.start[y + 1]}, {1, part.size[y], part.size[y + 1]}};
  }

  // Visits parts of `box` that lie in one slice of one layer, with the frames there.
  void for_each_plane(const Box& box, int64_t most_pixels,
                      FunctionRef<void(const Box&, std::span<const Entry>)> visit) const {
    if (box.empty()) return;
    const int y = box.rank() - 2;
    for_each_tile(
        box, slab_shape(box.size, std::min(most_pixels, box.size[y] * box.size[y + 1])), [&](const Box& part) {
          const Entry first{info().channel_axis ? part.start[0] : 0, info().affine ? part.start[y - 1] : 0, 0};
          const Entry end{first.layer, first.slice + 1, 0};
          visit(part, {std::ranges::lower_bound(entries_, first), std::ranges::lower_bound(entries_, end)});
        });
  }

  template <typename T>
  void read_as(const Box& box, Reader& reader, PieceSink sink) const {
    static constexpr T kBackground = 0;
    std::vector<T> values;
    for_each_plane(box, kTilePixels, [&](const Box& part, std::span<const Entry> entries) {
      if (entries.empty())
        return sink({reinterpret_cast<const std::byte*>(&kBackground), part, Coords::filled(part.rank(), 0)});
      values.assign(part.size.product(), 0);
      for (const Entry& entry : entries) {
        const Box wanted = in_frame(entry.frame, part);
        const MutableView out{reinterpret_cast<std::byte*>(values.data()), wanted, c_strides(wanted.size, sizeof(T))};
        const uint16_t value = file_->frames[entry.frame].value;
        const bool has_bytes = size_of(file_->stored->info().encoding.dtype) == 1;
        file_->stored->read(wanted, reader, [&](const View& piece) {
          has_bytes ? paint<uint8_t, T>(piece, value, out) : paint<uint16_t, T>(piece, value, out);
        });
      }
      sink({reinterpret_cast<const std::byte*>(values.data()), part, c_strides(part.size, sizeof(T))});
    });
  }

  template <typename Stored, typename T>
  void paint(const View& piece, uint16_t value, const MutableView& out) const {
    const int threshold = file_->threshold;
    const int64_t count = piece.box.size[2];
    for (Coords at = piece.box.start; at[1] < piece.box.end(1); ++at[1]) {
      const std::byte* const in = piece.at(at);
      T* const row = reinterpret_cast<T*>(out.at(at));
      for (int64_t i = 0; i < count; ++i) {
        Stored stored = 0;
        std::memcpy(&stored, in + i * sizeof(Stored), sizeof(Stored));
        if (stored >= threshold) row[i] = std::max(row[i], static_cast<T>(value == 0 ? stored : value));
      }
    }
  }

  std::shared_ptr<const Segmentation> file_;
  std::vector<Entry> entries_;  // sorted
};

// By number. A label map may describe its background too.
std::map<int64_t, std::string> segments_of(const Header& header, HeaderMemory& memory) {
  std::map<int64_t, std::string> names;
  header.data.for_each_item(Tag::kSegments, [&](const DataSet& item) {
    const int64_t number = item.binary<uint16_t>(Tag::kSegmentNumber).value_or(0);
    const std::string label = item.name(Tag::kSegmentLabel);
    memory.add(4 * (128 + std::ssize(label)));
    if (number > 0) names[number] = label.empty() ? fmt::format("segment {}", number) : label;
  });
  return names;
}

void add_frames(const Header& header, int64_t count, bool is_label_map, Segmentation& file) {
  for_each_frame(header, count, [&](int64_t frame, const FrameTags& tags, const FramePlace& place) {
    if (frame == 0) file.place = place;
    if (!place.is_like(file.place)) {
      fail(ErrorCode::kData, "{}: its frames differ in orientation or pixel spacing; export it again on one series",
           header.file->name());
    }
    const DataSet item = tags.holder(Tag::kSegmentIdentification, Tag::kReferencedSegment);
    const uint16_t value = is_label_map ? 0 : item.binary<uint16_t>(Tag::kReferencedSegment).value_or(0);
    if (!is_label_map && !file.info.class_names.contains(value)) {
      fail_damaged(*header.file, fmt::format("frame {} belongs to none of its segments", frame + 1));
    }
    file.frames.push_back({place.position.value_or(Vector()), 0, value});
    file.heights.push_back(place.position ? dot(*place.position, place.normal()) : 0);
  });
  // Frames on one slice are of different segments. Else they belong to several images, or to a film.
  std::vector<std::pair<uint16_t, double>> places;
  places.reserve(count);
  for (int64_t i = 0; i < count; ++i) places.emplace_back(file.frames[i].value, file.heights[i]);
  std::ranges::sort(places);
  const auto is_repeat = [](const auto& a, const auto& b) {
    return a.first == b.first && b.second - a.second <= kSamePlace;
  };
  if (std::ranges::adjacent_find(places, is_repeat) != places.end()) {
    fail(ErrorCode::kData,
         "{}: has several frames of one segment at one position, or at none; export it for one volume",
         header.file->name());
  }
  file.heights = distinct(std::move(file.heights), kSamePlace);
}

void give_each_a_layer(Segmentation& file) {
  std::map<int64_t, uint16_t> layers;
  for (const auto& [value, name] : file.info.class_names) {
    layers[value] = static_cast<uint16_t>(file.info.segments.size());
    file.info.segments.push_back({name, layers[value], value});
  }
  for (SegmentFrame& frame : file.frames) frame.layer = layers[frame.value];
  file.info.channel_axis = 0;
}

}  // namespace

std::unique_ptr<Volume> open_segmentation(const Probe& probe, const Header& header) {
  std::vector<StoredFrame> frames = frames_of(header, probe.memory);
  const Pixels pixels = frames[0].pixels;
  if (pixels.samples != 1 || pixels.bits_allocated > 16)
    fail_damaged(*header.file, "its pixels are not those of a SEG");
  const std::string_view type = header.data.text(Tag::kSegmentationType);
  const bool is_label_map = type == "LABELMAP";
  const auto file = std::make_shared<Segmentation>();
  ArrayInfo& info = file->info;
  info = {.format = "DICOM SEG",
          .frame_of_reference = frame_of_reference({&header, 1}),
          .is_cropped = true,
          .class_names = segments_of(header, probe.memory),
          .is_label = true,
          .modality = "SEG"};
  file->series = ReferencedSeries(header.data);
  add_frames(header, std::ssize(frames), is_label_map, *file);
  if (type == "FRACTIONAL") {
    file->threshold = std::max(1, (header.data.binary<uint16_t>(Tag::kMaximumFraction).value_or(255) + 1) / 2);
    info.notes.emplace_back("fractional, so a voxel is in a segment from a half up");
  }
  const bool shares_slices = file->heights.size() < file->frames.size();
  if (shares_slices && header.data.text(Tag::kSegmentsOverlap) != "NO") give_each_a_layer(*file);
  const bool is_wide = is_label_map ? pixels.bits_allocated == 16 : info.class_names.rbegin()->first > UINT8_MAX;
  info.encoding.dtype = is_wide ? DType::kUInt16 : DType::kUInt8;
  file->stored = make_frame_volume(probe.storage, probe.name.text(), std::move(frames), {});
  info.access = file->stored->info().access;
  info.codec = file->stored->info().codec;
  info.held_bytes =
      file->stored->info().held_bytes + 128 * std::ssize(file->frames) + 512 * std::ssize(info.class_names);

  std::optional<Slices> slices;
  if (file->place.position) {
    slices = stated_slices(*file);
    if (!slices) slices = own_slices(*file, file->heights.size() > 1 ? least_gap(file->heights) : 1);
  }
  return SegmentationVolume::make(file, slices);
}

}  // namespace patchfeed::dicom
