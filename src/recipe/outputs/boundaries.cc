#include "recipe/outputs/labels.h"

namespace patchfeed {
namespace {

class Boundaries final : public Output {
 public:
  explicit Boundaries(const OutputContext& context)
      : field_(context.field),
        unlabelled_(field_),
        is_thick_(context.spec.boundaries == OutputSpec::Boundaries::kThick) {
    serve_target(context, 1, DType::kBool);
  }

  [[nodiscard]] int64_t scratch_bytes() const override { return field_.voxels; }
  void add_to(Digest& digest) const override { digest.add(is_thick_ ? "thick boundaries" : "inner boundaries"); }

  void write(const OutputRow& row) const override {
    auto* const flags = reinterpret_cast<uint8_t*>(row.scratch.data());
    std::fill_n(flags, row.size.product(), 0);
    // A change from one frame to the next is motion, and no object's edge.
    const unsigned time_axes = field_.is_companion ? 0 : row.sample.opened->time_axes;
    for (int axis = 0; axis < row.size.rank(); ++axis) {
      if ((time_axes >> axis & 1U) != 0) continue;
      Coords offset = Coords::filled(row.size.rank(), 0);
      offset[axis] = 1;
      visit_labels(field_, row, [&](auto labels) {
        for_each_pair_run(row.size, offset, [&](int64_t first, int64_t other, int64_t length) {
          mark(labels.data() + first, labels.data() + other, length, flags + first);
          mark(labels.data() + other, labels.data() + first, length, flags + other);
        });
      });
    }
    serve_flags(field_, row, 0, flags);
  }

 private:
  template <typename Bits>
  void mark(const Bits* own, const Bits* other, int64_t length, uint8_t* __restrict flags) const {
    for (int64_t i = 0; i < length; ++i) {
      if (own[i] == other[i] || unlabelled_.has(own[i]) || unlabelled_.has(other[i])) continue;
      if (is_thick_ || own[i] != 0) flags[i] = 1;
    }
  }

  const Field& field_;
  Unlabelled unlabelled_;
  bool is_thick_;
};

}  // namespace

std::shared_ptr<const Output> make_boundaries(const OutputContext& context) {
  return context.spec.boundaries == OutputSpec::Boundaries::kNone ? nullptr : std::make_shared<Boundaries>(context);
}

}  // namespace patchfeed
