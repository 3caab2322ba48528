#include "catalog/source_files.h"
#include <algorithm>
#include <array>
#include <functional>
#include "base/error.h"
#include "catalog/composed_label.h"
#include "catalog/path_search.h"
#include "catalog/spacing_file.h"
#include "formats/drawing.h"
#include "kernels/float_kernels.h"

namespace patchfeed {
namespace {

class ZeroVolume final : public Volume {
 public:
  ZeroVolume(const std::string& name, const ArrayInfo& info)
      : Volume(name, info, Digest().add("absent").add(shape_text(info.shape)).add(name_of(info.encoding.dtype))) {}

  void read(const Box& box, Reader& /*reader*/, PieceSink sink) const override {
    alignas(8) static constexpr std::array<std::byte, 8> kZero{};
    sink({kZero.data(), box, Coords::filled(box.rank(), 0)});
  }
  void plan(const Box& /*box*/, ReadPlan& /*plan*/) const override {}
  [[nodiscard]] int64_t mappable_bytes() const override { return 0; }
};

using Parts = std::vector<std::shared_ptr<Volume>>;
using Compose = std::function<std::unique_ptr<Volume>(Parts)>;

// A label of drawings, which is composed anew once they are drawn. Until then it is that of the first.
class ComposedDrawing final : public Volume, public Drawing {
 public:
  ComposedDrawing(std::unique_ptr<Volume> undrawn, Parts parts, Compose compose)
      : Volume(undrawn->name(), undrawn->info(), {}),
        undrawn_(std::move(undrawn)),
        parts_(std::move(parts)),
        compose_(std::move(compose)) {}

  [[nodiscard]] bool lacks_grid() const override { return parts_.size() > 1 || patchfeed::lacks_grid(*parts_.front()); }
  [[nodiscard]] std::unique_ptr<Volume> draw_on(const Volume& reference, const Coords& spatial_axes) const override {
    Parts drawn;
    for (const std::shared_ptr<Volume>& part : parts_) drawn.push_back(drawn_on(part, reference, spatial_axes));
    return compose_(std::move(drawn));
  }

  [[nodiscard]] const Digest& version() const override { return undrawn_->version(); }
  bool prepare(Heartbeat heartbeat) override { return undrawn_->prepare(heartbeat); }
  void read(const Box& box, Reader& reader, PieceSink sink) const override {
    if (parts_.size() > 1) fail(ErrorCode::kData, "{}: has no grid of its own; add the image that it marks", name());
    undrawn_->read(box, reader, sink);
  }
  void plan(const Box& box, ReadPlan& plan) const override { undrawn_->plan(box, plan); }
  [[nodiscard]] int64_t mappable_bytes() const override { return undrawn_->mappable_bytes(); }
  [[nodiscard]] int64_t working_bytes() const override { return undrawn_->working_bytes(); }

 private:
  std::unique_ptr<Volume> undrawn_;
  Parts parts_;
  Compose compose_;
};

std::shared_ptr<Volume> composed(Parts parts, const Compose& compose) {
  const auto is_drawing = [](const auto& part) { return dynamic_cast<const Drawing*>(part.get()) != nullptr; };
  if (std::ranges::none_of(parts, is_drawing)) return compose(std::move(parts));
  return std::make_shared<ComposedDrawing>(compose({parts.front()}), parts, compose);
}

// A drawing has a layer for each class only so that `classes` can choose among them.
std::shared_ptr<Volume> with_layers_folded(Storage& storage, const SourceSpec& source, std::shared_ptr<Volume> volume) {
  if (dynamic_cast<const Drawing*>(volume.get()) == nullptr || !volume->info().channel_axis) return volume;
  SourceSpec own{.name = source.name};
  for (const Segment& segment : volume->info().segments)
    own.classes.emplace(segment.name, std::clamp<int64_t>(segment.value, 0, UINT16_MAX));
  return composed({std::move(volume)},
                  [&storage, own](const Parts& parts) { return label_of_segments(storage, own, parts.front()); });
}

// Stars are left in a path that has no keys, and in one whose subject has no such file.
ArrayName without_stars(Storage& storage, const SourceSpec& source, const ArrayName& name) {
  const std::string text = name.text();
  if (!has_star(text) || (name.inner.empty() && !storage.files.look_at(name.file).is_absent())) return name;
  const auto stars = only_match(storage, source, text, [] {});
  if (!stars) fail(ErrorCode::kData, "{}: nothing matches; check sources.{}.path", text, source.name);
  PathKeys keys;
  keys.set_stars(text, *stars);
  return locate(storage.roots, text, "", keys.packed()).name;
}

std::shared_ptr<Volume> open_masks(Storage& storage, const SourceSpec& source, const ArrayName& name,
                                   ArrayOpener open) {
  Parts masks;
  std::vector<int64_t> labels;
  for (const auto& [own, label] : source.classes) {
    const ArrayName mask{with_class(name.file, own), with_class(name.inner, own)};
    if (source.is_optional && !may_be_present(storage, source, mask)) continue;
    masks.push_back(open(mask));
    labels.push_back(label);
  }
  if (masks.empty()) fail(ErrorCode::kData, "{}: no class has a file; check sources.{}.path", name.text(), source.name);
  return composed(std::move(masks), [&storage, &source, labels, text = name.text()](const Parts& parts) {
    std::vector<ClassMask> all;
    all.reserve(parts.size());
    for (size_t i = 0; i < parts.size(); ++i) all.push_back({parts[i], labels[i]});
    return label_of_masks(storage, source, text, std::move(all));
  });
}

}  // namespace

std::shared_ptr<Volume> open_source_volume(Storage& storage, const SourceSpec& source, const ArrayName& name,
                                           ArrayOpener open_file) {
  const ArrayName found = without_stars(storage, source, name);
  const auto open = [&](const ArrayName& one) {
    return source.has_spacing_file ? with_spacing_file(storage, source, one.file, open_file(one)) : open_file(one);
  };
  if (!source.colors.empty()) return label_of_colors(storage, source, open(found));
  if (source.classes.empty())
    return source.channels.empty() ? with_layers_folded(storage, source, open(found)) : open(found);
  if (has_class(found.text())) return open_masks(storage, source, found, open);
  return composed({open(found)}, [&storage, &source](const Parts& parts) {
    return label_of_segments(storage, source, parts.front());
  });
}

bool is_stand_in(const Volume& volume) { return dynamic_cast<const ZeroVolume*>(&volume) != nullptr; }

void stand_in_for_absent(Subject& subject, const CatalogSpec& spec, const SourceArray& reference) {
  for (size_t i = 0; i < subject.sources.size(); ++i) {
    Source& source = subject.sources[i];
    if (!source.is_absent || source.arrays.empty()) continue;
    const SourceSpec& own = spec.sources[i];
    const SourceArray& like = own.is_companion ? source.arrays.front() : reference;
    ArrayInfo info{.shape = {source.channels()}};
    info.encoding.dtype = source.arrays.front().volume().info().encoding.value_dtype();
    SourceSpec plain{.name = own.name, .is_label = own.is_label, .axes = "c", .nodata = 0};
    plain.is_companion = own.is_companion;
    plain.aligned = true;
    plain.states_kind = own.states_kind;
    for (const int64_t length : like.own_shape()) info.shape.push_back(length);
    plain.axes += std::string_view("wzyx").substr(kMaxSpatialRank - like.spatial_axes().rank());
    const std::string name = "the absent sources." + own.name + " of " + subject.id;
    source.arrays = {SourceArray(std::make_shared<ZeroVolume>(name, info), plain, spec, 0)};
  }
}

}  // namespace patchfeed
