// Boxes and landmarks from a table, in the voxels of a field's patch.
#include <algorithm>

#include "recipe/outputs/annotation_rows.h"
#include "recipe/outputs/annotation_table.h"
#include "recipe/outputs/patch_projection.h"

namespace patchfeed {
namespace {

using Kind = AnnotationRows::Kind;

class TableAnnotations final : public Output {
 public:
  TableAnnotations(const OutputContext& context, const AnnotationSpec& spec, Kind kind)
      : catalog_(context.catalog),
        sampler_(context.job.sampler),
        field_(context.field),
        spec_(spec),
        kind_(kind),
        table_(context, spec, kind == Kind::kBoxes),
        rows_(field_, spec, kind, spec.most.value_or(std::max<int64_t>(1, table_.most_in_a_subject()))) {}

  [[nodiscard]] std::vector<RowTensor> tensors() const override { return rows_.tensors(); }

  void add_to(Digest& digest) const override {
    digest.add(kind_ == Kind::kBoxes ? "boxes" : "landmarks").add(table_.digest());
    digest.add(std::as_bytes(std::span(spec_.swap)));
  }

  void write(const OutputRow& row) const override {
    rows_.clear(row);
    if (row.size.product() == 0) return;
    const Framing framing(catalog_.spec(), sampler_, field_, row.sample, row.augmentation);
    const PatchProjection projection(framing);
    table_.for_each(
        row.sample, [&](const Span& around) { return projection.may_show(around); },
        [&](const Span& place, int64_t label) {
          add(row, projection, place, framing.swaps_sides ? partner_of(label) : label);
        });
  }

 private:
  [[nodiscard]] int64_t partner_of(int64_t label) const {
    const auto pair = std::ranges::find(spec_.swap, Label{label}, &Relabel::from);
    return pair == spec_.swap.end() ? label : static_cast<int64_t>(pair->to);
  }

  void add(const OutputRow& row, const PatchProjection& projection, const Span& place, int64_t label) const {
    if (kind_ == Kind::kLandmarks) {
      if (const std::optional<Point> point = projection.of_point(place.low)) rows_.append(row, *point, {}, label);
    } else if (std::optional<Span> box = projection.of_box(place)) {
      // Boxes count voxels from their edge, as slices do.
      for (double& low : box->low) low = snapped_edge(low + 0.5);
      for (double& high : box->high) high = snapped_edge(high + 0.5);
      rows_.append(row, box->low, box->high, label);
    }
  }

  const Catalog& catalog_;
  const SamplerSpec& sampler_;
  const Field& field_;
  const AnnotationSpec& spec_;
  Kind kind_;
  AnnotationTable table_;
  AnnotationRows rows_;
};

}  // namespace

std::shared_ptr<const Output> make_table_boxes(const OutputContext& context) {
  const OutputSpec& spec = context.spec;
  return spec.boxes && !spec.boxes_labels() ? std::make_shared<TableAnnotations>(context, *spec.boxes, Kind::kBoxes)
                                            : nullptr;
}

std::shared_ptr<const Output> make_landmarks(const OutputContext& context) {
  const OutputSpec& spec = context.spec;
  return spec.landmarks ? std::make_shared<TableAnnotations>(context, *spec.landmarks, Kind::kLandmarks) : nullptr;
}

}  // namespace patchfeed
