#include "catalog/source_files.h"
#include <array>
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

}  // namespace

std::shared_ptr<Volume> open_source_volume(Storage& /*storage*/, const SourceSpec& /*source*/, const ArrayName& name,
                                           ArrayOpener open) {
  return open(name);
}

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
