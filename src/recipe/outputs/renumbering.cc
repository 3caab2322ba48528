#include "base/error.h"
#include "recipe/outputs/labels.h"

namespace patchfeed {
namespace {

class Renumbering final : public Output {
 public:
  explicit Renumbering(const OutputContext& context) : field_(context.field) {
    serve_target(context, 1, DType::kInt32);
    if (field_.spec.fill != 0) context.field.served_fill = kUnlabelled;
    if ((field_.spec.fill != 0 || context.spec.ignore) && !can_hold(field_.served_dtype, kUnlabelled)) {
      fail(ErrorCode::kSpec,
           "fields.{}.dtype: renumber makes -1 of ignore and of a fill other than 0; use a signed dtype",
           field_.spec.name);
    }
  }

  [[nodiscard]] int64_t scratch_bytes() const override {
    return numbers_bytes() + field_.voxels * size_of(field_.dtype);
  }
  void add_to(Digest& digest) const override { digest.add("renumber"); }

  void write(const OutputRow& row) const override {
    auto* const numbers = reinterpret_cast<int32_t*>(row.scratch.data());
    const Unlabelled unlabelled(field_);
    int64_t count = 0;
    visit_labels(field_, row, [&]<typename Bits>(std::span<const Bits> labels) {
      const Instances<Bits> instances(field_, labels, row.scratch.data() + numbers_bytes());
      count = instances.size();
      for (size_t i = 0; i < labels.size(); ++i) {
        if (i > 0 && labels[i] == labels[i - 1]) {
          numbers[i] = numbers[i - 1];
        } else {
          numbers[i] = unlabelled.has(labels[i]) ? kUnlabelled : static_cast<int32_t>(instances.find(labels[i]) + 1);
        }
      }
    });
    if (serve_values(field_, row, 0, numbers, DType::kInt32)) return;
    fail(ErrorCode::kData, "{}: a patch has {} instances, more than {} counts; widen fields.{}.dtype",
         file_of(field_, row), count, name_of(field_.served_dtype), field_.spec.name);
  }

 private:
  static constexpr int32_t kUnlabelled = -1;

  [[nodiscard]] int64_t numbers_bytes() const { return round_up(field_.voxels * size_of(DType::kInt32), 8); }

  const Field& field_;
};

}  // namespace

std::shared_ptr<const Output> make_renumbering(const OutputContext& context) {
  return context.spec.renumbers ? std::make_shared<Renumbering>(context) : nullptr;
}

}  // namespace patchfeed
