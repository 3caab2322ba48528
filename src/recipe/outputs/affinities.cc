#include "recipe/outputs/labels.h"

namespace patchfeed {
namespace {

class Affinities final : public Output {
 public:
  explicit Affinities(const OutputContext& context)
      : field_(context.field), offsets_(context.spec.affinities), unlabelled_(field_) {
    serve_target(context, std::ssize(offsets_), DType::kBool);
  }

  [[nodiscard]] std::vector<RowTensor> tensors() const override {
    return {{field_.spec.name + "_mask", DType::kBool,
             squeezed_like(field_, prepend(std::ssize(offsets_), field_.spec.size))}};
  }
  [[nodiscard]] int64_t scratch_bytes() const override { return field_.voxels; }

  void add_to(Digest& digest) const override {
    digest.add("affinities");
    for (const Coords& offset : offsets_) digest.add(shape_text(offset));
  }

  void write(const OutputRow& row) const override {
    auto* const flags = reinterpret_cast<uint8_t*>(row.scratch.data());
    for (int64_t channel = 0; channel < std::ssize(offsets_); ++channel) {
      auto* const mask = reinterpret_cast<uint8_t*>(row.tensors[0]) + channel * field_.voxels;
      std::fill_n(flags, field_.voxels, 0);
      std::fill_n(mask, field_.voxels, 0);
      visit_labels(field_, row, [&](auto labels) {
        for_each_pair_run(row.size, offsets_[channel], [&](int64_t first, int64_t other, int64_t length) {
          compare(labels.data() + first, labels.data() + other, length, flags + first, mask + first);
        });
      });
      serve_flags(field_, row, channel, flags);
    }
  }

 private:
  template <typename Bits>
  void compare(const Bits* own, const Bits* other, int64_t length, uint8_t* __restrict flags,
               uint8_t* __restrict mask) const {
    for (int64_t i = 0; i < length; ++i) {
      const bool is_known = !(unlabelled_.has(own[i]) || unlabelled_.has(other[i]));
      mask[i] = is_known;
      flags[i] = is_known && own[i] == other[i] && own[i] != 0;
    }
  }

  const Field& field_;
  const std::vector<Coords>& offsets_;
  Unlabelled unlabelled_;
};

}  // namespace

std::shared_ptr<const Output> make_affinities(const OutputContext& context) {
  return context.spec.affinities.empty() ? nullptr : std::make_shared<Affinities>(context);
}

}  // namespace patchfeed
