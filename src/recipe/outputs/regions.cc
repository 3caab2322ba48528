// One-hot channels and regions: a channel for each set of labels.
#include "base/error.h"
#include "recipe/outputs/labels.h"

namespace patchfeed {
namespace {

using LabelSets = std::vector<std::vector<Label>>;

class Regions final : public Output {
 public:
  // With `classes`, a label that is in no set and is not the fill is an error.
  Regions(const OutputContext& context, LabelSets sets, int64_t classes)
      : field_(context.field), sets_(std::move(sets)), classes_(classes) {
    if (context.spec.ignore) sets_.push_back({*context.spec.ignore});
    serve_target(context, std::ssize(sets_), DType::kBool);
  }

  [[nodiscard]] int64_t scratch_bytes() const override { return field_.voxels; }

  void add_to(Digest& digest) const override {
    digest.add("regions");
    for (const std::vector<Label>& set : sets_) digest.add(std::as_bytes(std::span(set)));
  }

  void write(const OutputRow& row) const override {
    auto* const flags = reinterpret_cast<uint8_t*>(row.scratch.data());
    visit_labels(field_, row, [&]<typename Bits>(std::span<const Bits> labels) {
      if (classes_ > 0) check_classes(labels, row);
      for (int64_t channel = 0; channel < std::ssize(sets_); ++channel) {
        std::fill_n(flags, labels.size(), 0);
        for (const Label label : sets_[channel]) {
          if (const auto bits = element_of_label(field_.dtype, label)) mark(labels, static_cast<Bits>(*bits), flags);
        }
        serve_flags(field_, row, channel, flags);
      }
    });
  }

 private:
  template <typename Bits>
  static void mark(std::span<const Bits> labels, Bits wanted, uint8_t* __restrict flags) {
    for (size_t i = 0; i < labels.size(); ++i) flags[i] |= static_cast<uint8_t>(labels[i] == wanted);
  }

  template <typename Bits>
  void check_classes(std::span<const Bits> labels, const OutputRow& row) const {
    const Unlabelled unlabelled(field_);
    Bits last = 0;
    for (const Bits bits : labels) {
      if (std::exchange(last, bits) == bits) continue;
      const Label label = label_of(field_, bits);
      if ((label >= 0 && label < classes_) || unlabelled.has(bits)) continue;
      fail(ErrorCode::kData,
           "{}: holds the label {}, but fields.{}.one_hot has the classes 0 to {}; raise it, name the label in ignore, "
           "or list the labels in regions",
           file_of(field_, row), label, field_.spec.name, classes_ - 1);
    }
  }

  const Field& field_;
  LabelSets sets_;
  int64_t classes_;
};

}  // namespace

std::shared_ptr<const Output> make_one_hot(const OutputContext& context) {
  if (context.spec.one_hot == 0) return nullptr;
  LabelSets sets(context.spec.one_hot);
  for (size_t label = 0; label < sets.size(); ++label) sets[label].push_back(label);
  return std::make_shared<Regions>(context, std::move(sets), context.spec.one_hot);
}

std::shared_ptr<const Output> make_regions(const OutputContext& context) {
  return context.spec.regions.empty() ? nullptr : std::make_shared<Regions>(context, context.spec.regions, 0);
}

}  // namespace patchfeed
