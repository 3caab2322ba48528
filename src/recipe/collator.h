#pragma once

#include <span>

#include "base/batch_layout.h"
#include "recipe/columns.h"
#include "recipe/composer.h"
#include "recipe/outputs.h"
#include "recipe/views.h"

namespace patchfeed {

// Says where everything lies in a batch: the fields by name; subject, center, index and valid; then what fields add,
// their outputs, window_axes, and the columns. Immutable. Its arguments are borrowed.
class Collator {
 public:
  // Throws kSpec if two tensors would have one name.
  Collator(const Catalog& catalog, const std::vector<Field>& fields, const Outputs& outputs,
           const std::vector<Column>& columns, const SamplerSpec& sampler);

  // Whether a layout depends on the rows' subjects.
  [[nodiscard]] bool ragged() const { return ragged_; }
  // `subjects` has one for each row if ragged(). With none, the layout is at least as large as any of `rows`.
  [[nodiscard]] BatchLayout layout(int64_t rows, std::span<const int64_t> subjects = {}) const;

  struct Row {
    const BatchLayout& layout;
    std::byte* batch;
    std::span<const int64_t> subjects;  // as above
    int64_t number;
    const Sample& sample;
  };
  // For a whole field, also writes the row's shape, offset and padding.
  [[nodiscard]] FieldTarget start_field(size_t number, const Row& row) const;
  // The address of the row in each of Outputs::tensors().
  void find_output_rows(const Row& row, std::span<std::byte*> addresses) const;
  // Writes window_axes and the fields' affines, if batches have them.
  void write_axes(const Row& row, const Views& views) const;
  // `index` is -1 in a padding row. Throws kData for a number that its column's dtype cannot hold.
  void write_rest(const Row& row, int64_t index, std::span<const double> point_numbers) const;

 private:
  [[nodiscard]] size_t count_extras(const Field& field) const;
  // Like padded_shape(), it has no channel axis.
  [[nodiscard]] Coords shape_of(const Field& field, int64_t subject) const;
  [[nodiscard]] Coords tensor_shape(const Field& field, int64_t channels, int64_t rows,
                                    std::span<const int64_t> subjects) const;
  [[nodiscard]] Coords padded_shape(const Field& field, std::span<const int64_t> subjects) const;

  const Catalog& catalog_;
  const std::vector<Field>& fields_;
  const Outputs& outputs_;
  const std::vector<Column>& columns_;
  const SamplerSpec& sampler_;
  bool ragged_;
  bool packed_;
  std::vector<size_t> first_extra_;  // for each field, among the tensors
  size_t first_output_ = 0;
};

}  // namespace patchfeed
