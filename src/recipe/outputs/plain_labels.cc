// Serves labels that were composed in scratch for another output's sake, as they are.
#include "base/error.h"
#include "recipe/outputs/labels.h"

namespace patchfeed {
namespace {

class PlainLabels final : public Output {
 public:
  explicit PlainLabels(const Field& field) : field_(field) {}

  void add_to(Digest& /*digest*/) const override {}

  void write(const OutputRow& row) const override {
    if (serve_values(field_, row, 0, row.labels, field_.dtype)) return;
    fail(ErrorCode::kData, "{}: holds a label that {} cannot hold exactly; widen fields.{}.dtype", file_of(field_, row),
         name_of(field_.served_dtype), field_.spec.name);
  }

 private:
  const Field& field_;
};

}  // namespace

std::shared_ptr<const Output> make_plain_labels(const OutputContext& context) {
  const Field& field = context.field;
  return is_staged(field) && !has_target(field.spec) ? std::make_shared<PlainLabels>(field) : nullptr;
}

}  // namespace patchfeed
