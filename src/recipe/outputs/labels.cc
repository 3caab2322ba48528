#include "recipe/outputs/labels.h"

#include <cstdlib>

namespace patchfeed {

Label label_of(const Field& field, uint64_t bits) {
  const int64_t width = 8 * size_of(field.dtype);
  const bool is_negative = kind_of(field.dtype) == 'i' && (bits >> (width - 1) & 1U) != 0;
  return is_negative ? Label{bits} - (Label{1} << width) : Label{bits};
}

Unlabelled::Unlabelled(const Field& field) : fill_(element_of(field.dtype, field.spec.fill)) {
  const std::optional<Label>& ignore = field.spec.outputs->ignore;
  if (!ignore) return;
  ignore_ = element_of_label(field.dtype, *ignore).value_or(0);
  has_zero_ = *ignore == 0;
}

void for_each_pair_run(const Coords& size, const Coords& offset, FunctionRef<void(int64_t, int64_t, int64_t)> visit) {
  const int last = size.rank() - 1;
  const Coords strides = c_strides(size, 1);
  Box paired = Box::whole(size);
  int64_t distance = 0;
  for (int axis = 0; axis <= last; ++axis) {
    paired.start[axis] = std::max<int64_t>(0, -offset[axis]);
    paired.size[axis] -= std::abs(offset[axis]);
    distance += offset[axis] * strides[axis];
  }
  if (paired.empty()) return;
  Coords run = Coords::filled(size.rank(), 1);
  run[last] = size[last];
  for_each_tile(paired, run, [&](const Box& tile) {
    int64_t first = 0;
    for (int axis = 0; axis <= last; ++axis) first += tile.start[axis] * strides[axis];
    visit(first, first + distance, tile.size[last]);
  });
}

bool serve_values(const Field& field, const OutputRow& row, int64_t channel, const void* values, DType dtype) {
  const Box all = Box::whole(row.size);
  if (all.empty()) return true;
  return Converter({dtype}, field.served_dtype, true)
      .copy({static_cast<const std::byte*>(values), all, c_strides(row.size, size_of(dtype))},
            {row.served.data + channel * row.served.strides[0], all, without_first(row.served.strides)});
}

void serve_flags(const Field& field, const OutputRow& row, int64_t channel, const uint8_t* flags) {
  // Between dtypes of one byte, that is a plain copy.
  (void)serve_values(field, row, channel, flags, size_of(field.served_dtype) == 1 ? field.served_dtype : DType::kUInt8);
}

const std::string& file_of(const Field& field, const OutputRow& row) {
  return row.sample.opened->sources[field.spec.source].arrays.front().volume().name();
}

}  // namespace patchfeed
