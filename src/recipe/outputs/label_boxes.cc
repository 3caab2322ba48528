// The box around each instance in a field's augmented labels.
#include <limits>

#include "recipe/outputs/annotation_rows.h"
#include "recipe/outputs/labels.h"

namespace patchfeed {
namespace {

constexpr int64_t kUsualMost = 256;

class LabelBoxes final : public Output {
 public:
  explicit LabelBoxes(const OutputContext& context)
      : field_(context.field),
        renumbers_(context.spec.renumbers),
        most_(context.spec.boxes->most.value_or(kUsualMost)),
        rows_(field_, *context.spec.boxes, AnnotationRows::Kind::kBoxes, most_) {}

  [[nodiscard]] std::vector<RowTensor> tensors() const override { return rows_.tensors(); }
  [[nodiscard]] int64_t scratch_bytes() const override {
    return bounds_bytes() + field_.voxels * size_of(field_.dtype);
  }
  void add_to(Digest& digest) const override { digest.add("boxes of labels"); }

  void write(const OutputRow& row) const override {
    rows_.clear(row);
    auto* const bounds = reinterpret_cast<Bounds*>(row.scratch.data());
    visit_labels(field_, row, [&]<typename Bits>(std::span<const Bits> labels) {
      const Instances<Bits> instances(field_, labels, row.scratch.data() + bounds_bytes());
      rows_.require_room(row, instances.size());
      std::fill_n(bounds, instances.size(), Bounds());
      measure(labels.data(), row.size, instances, bounds);
      for (int64_t i = 0; i < instances.size(); ++i) {
        rows_.append(row, bounds[i].low, bounds[i].high,
                     renumbers_ ? i + 1 : static_cast<int64_t>(label_of(field_, instances.at(i))));
      }
    });
  }

 private:
  struct Bounds {
    static constexpr double kFar = std::numeric_limits<double>::max();
    Point low{kFar, kFar, kFar, kFar};
    Point high{};

    void include(const Box& voxels) {
      for (int axis = 0; axis < voxels.rank(); ++axis) {
        low[axis] = std::min(low[axis], static_cast<double>(voxels.start[axis]));
        high[axis] = std::max(high[axis], static_cast<double>(voxels.end(axis)));
      }
    }
  };

  [[nodiscard]] int64_t bounds_bytes() const { return most_ * static_cast<int64_t>(sizeof(Bounds)); }

  template <typename Bits>
  static void measure(const Bits* line, const Coords& size, const Instances<Bits>& instances, Bounds* bounds) {
    const int last = size.rank() - 1;
    Coords tile = Coords::filled(size.rank(), 1);
    tile[last] = size[last];
    for_each_tile(Box::whole(size), tile, [&](Box run) {
      for (int64_t first = 0, end = 0; first < size[last]; first = end) {
        while (end < size[last] && line[end] == line[first]) ++end;
        const int64_t place = line[first] == 0 ? -1 : instances.find(line[first]);
        run.start[last] = first;
        run.size[last] = end - first;
        if (place >= 0) bounds[place].include(run);
      }
      line += size[last];
    });
  }

  const Field& field_;
  bool renumbers_;
  int64_t most_;
  AnnotationRows rows_;
};

}  // namespace

std::shared_ptr<const Output> make_label_boxes(const OutputContext& context) {
  return context.spec.boxes_labels() ? std::make_shared<LabelBoxes>(context) : nullptr;
}

}  // namespace patchfeed
