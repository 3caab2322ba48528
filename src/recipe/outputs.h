#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "recipe/composer.h"

namespace patchfeed {

class Output;

// A tensor that has the same shape in every row.
struct RowTensor {
  std::string name;
  DType dtype = DType::kUInt8;
  Coords shape;  // of one row
};

// What is made of the fields' patches once they are augmented: targets in their place, and tensors beside them. Each
// kind has a file in outputs/. Immutable and thread-safe.
class Outputs {
 public:
  // Settles what the fields serve, and reads the tables of boxes and landmarks. The catalog, the spec and the fields
  // are borrowed. Throws kSpec or kData.
  Outputs(Storage& storage, const Catalog& catalog, const JobSpec& job, std::vector<Field>& fields, Reporter& reporter);

  [[nodiscard]] const std::vector<RowTensor>& tensors() const { return tensors_; }
  [[nodiscard]] int64_t scratch_bytes() const { return scratch_bytes_; }
  // Adds nothing if there are none.
  void add_to(Digest& digest) const;

  struct Row {
    const Sample& sample;
    const Augmentation& augmentation;
    const FieldTarget& target;
    std::span<std::byte* const> addresses;  // of the row in each of tensors()
    std::span<std::byte> scratch;           // of scratch_bytes()
  };
  // Writes one field of one sample, and its outputs. `compose` writes the field's patch where it is told.
  void write(size_t field, const Row& row, FunctionRef<void(const FieldTarget&)> compose) const;

 private:
  // A field's outputs, each with the first of its tensors.
  using OfField = std::vector<std::pair<std::shared_ptr<const Output>, size_t>>;

  const std::vector<Field>& fields_;
  std::vector<OfField> of_fields_;
  std::vector<RowTensor> tensors_;
  int64_t scratch_bytes_ = 0;
};

}  // namespace patchfeed
