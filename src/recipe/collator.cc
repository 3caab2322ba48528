#include "recipe/collator.h"

#include <cstring>
#include <set>

#include "base/error.h"

namespace patchfeed {
namespace {

constexpr size_t kBuiltIns = 4;

void put(const Collator::Row& row, size_t tensor, const void* value, size_t size) {
  std::memcpy(row.batch + row.layout.tensors[tensor].offset + row.number * size, value, size);
}

void put_affine(const Collator::Row& row, size_t tensor, const VoxelMap& map, int rank) {
  std::array<double, (kMaxSpatialRank + 1) * (kMaxSpatialRank + 1)> numbers{};
  double* next = numbers.data();
  for (int axis = 0; axis < rank; ++axis) {
    next = std::copy_n(map.matrix[axis].begin(), rank, next);
    *next++ = map.offset[axis];
  }
  next[rank] = 1;
  put(row, tensor, numbers.data(), sizeof(double) * (rank + 1) * (rank + 1));
}

}  // namespace

Collator::Collator(const Catalog& catalog, const std::vector<Field>& fields, const Outputs& outputs,
                   const std::vector<Column>& columns, const SamplerSpec& sampler)
    : catalog_(catalog),
      fields_(fields),
      outputs_(outputs),
      columns_(columns),
      sampler_(sampler),
      ragged_(sampler.traits().is_ragged),
      packed_(sampler.packed) {
  size_t next = fields.size() + kBuiltIns;
  for (const Field& field : fields) {
    first_extra_.push_back(next);
    next += count_extras(field);
  }
  first_output_ = next;
  std::set<std::string> names;
  for (const TensorLayout& tensor : layout(1).tensors) {
    if (names.insert(tensor.name).second) continue;
    const auto column = std::ranges::find(columns, tensor.name, &Column::name);
    fail(ErrorCode::kSpec, "fields: two tensors would be named '{}'; {}", tensor.name,
         column == columns.end()
             ? "rename the field"
             : fmt::format("give the column another, as in other: {{column: {}}}", column->heading));
  }
}

size_t Collator::count_extras(const Field& field) const {
  return std::ranges::count(
      std::array{field.spec.inside, field.is_whole(), packed_, field.is_optional, field.spec.geometry}, true);
}

Coords Collator::shape_of(const Field& field, int64_t subject) const {
  return catalog_.region(subject, field.spec.source).size;
}

Coords Collator::padded_shape(const Field& field, std::span<const int64_t> subjects) const {
  if (subjects.empty()) return without_first(field.shape);
  Coords largest = shape_of(field, subjects.front());
  for (const int64_t subject : subjects) {
    const Coords shape = shape_of(field, subject);
    for (int axis = 0; axis < shape.rank(); ++axis) largest[axis] = std::max(largest[axis], shape[axis]);
  }
  return largest;
}

Coords Collator::tensor_shape(const Field& field, int64_t channels, int64_t rows,
                              std::span<const int64_t> subjects) const {
  if (packed_) {
    int64_t voxels = subjects.empty() ? checked_product({rows, field.voxels}) : 0;
    for (const int64_t subject : subjects) voxels = std::min(kMaxCount, voxels + shape_of(field, subject).product());
    return {checked_product({channels, voxels})};
  }
  const Coords padded = prepend(channels, padded_shape(field, subjects));
  Coords shape{rows};
  for (int axis = 0; axis < padded.rank(); ++axis) {
    // A whole field keeps its spatial axes, or its rank would change from batch to batch.
    if (padded[axis] != 1 || !field.spec.squeeze || (axis > 0 && field.is_whole())) shape.push_back(padded[axis]);
  }
  return shape;
}

BatchLayout Collator::layout(int64_t rows, std::span<const int64_t> subjects) const {
  BatchLayout layout;
  const auto add = [&](const std::string& name, DType dtype, const Coords& shape) {
    const int64_t offset = round_up(layout.bytes, BatchLayout::kAlignment);
    const int64_t bytes = checked_product(shape, size_of(dtype));
    if (bytes < 0 || offset + bytes > kMaxCount) {
      fail(ErrorCode::kResources, "batch: {} rows are too large for any memory; lower batch or the fields' size", rows);
    }
    layout.tensors.push_back({name, dtype, shape, offset});
    layout.bytes = offset + bytes;
  };
  for (const Field& field : fields_) {
    add(field.spec.name, field.served_dtype, tensor_shape(field, field.served_channels, rows, subjects));
  }
  add("subject", DType::kInt64, {rows});
  add("center", DType::kInt64, {rows, catalog_.spec().spatial_rank});
  add("index", DType::kInt64, {rows});
  add("valid", DType::kBool, {rows});
  for (const Field& field : fields_) {
    if (field.spec.inside)
      add(field.spec.name + "_inside", DType::kBool, tensor_shape(field, field.shape[0], rows, subjects));
    if (field.is_whole()) add(field.spec.name + "_shape", DType::kInt64, {rows, field.shape.rank() - 1});
    if (packed_) add(field.spec.name + "_offsets", DType::kInt64, {rows + 1});
    if (field.is_optional) add(field.spec.name + "_present", DType::kBool, {rows});
    if (field.spec.geometry)
      add(field.spec.name + "_affine", DType::kFloat64, {rows, field.shape.rank(), field.shape.rank()});
  }
  for (const RowTensor& tensor : outputs_.tensors()) add(tensor.name, tensor.dtype, prepend(rows, tensor.shape));
  if (sampler_.tells_axes) add("window_axes", DType::kInt64, {rows, catalog_.spec().spatial_rank});
  for (const Column& column : columns_) add(column.name, column.dtype, {rows});
  return layout;
}

FieldTarget Collator::start_field(size_t number, const Row& row) const {
  const Field& field = fields_[number];
  const Coords shape = field.is_whole() ? shape_of(field, row.sample.subject) : field.spec.size;
  const Coords room = packed_ ? shape : padded_shape(field, row.subjects);
  int64_t first = packed_ ? 0 : row.number * room.product();
  for (int64_t earlier = 0; packed_ && earlier < row.number; ++earlier) {
    first += shape_of(field, row.subjects[earlier]).product();
  }
  const auto view = [&](size_t tensor, int64_t channels, long double padding) {
    const TensorLayout& own = row.layout.tensors[tensor];
    const int64_t size = size_of(own.dtype);
    const Coords padded = prepend(channels, room);
    const MutableView all{row.batch + own.offset + channels * first * size, Box::whole(padded),
                          c_strides(padded, size)};
    if (!all.box.empty()) Placement(all, prepend(channels, shape), Pad::kConstant).fill_outside(own.dtype, padding);
    return all.slice(Box::whole(prepend(channels, shape)));
  };
  size_t extra = first_extra_[number];
  const FieldTarget target{view(number, field.served_channels, field.served_fill),
                           field.spec.inside ? view(extra++, field.shape[0], 0) : MutableView()};
  if (field.is_whole()) put(row, extra++, shape.begin(), shape.rank() * sizeof(int64_t));
  if (packed_) {
    auto* offsets = reinterpret_cast<int64_t*>(row.batch + row.layout.tensors[extra++].offset);
    if (row.number == 0) offsets[0] = 0;
    offsets[row.number + 1] = field.served_channels * (first + shape.product());
  }
  const bool is_present = !row.sample.opened->sources[field.spec.source].is_absent;
  if (field.is_optional) put(row, extra, &is_present, sizeof is_present);
  return target;
}

void Collator::find_output_rows(const Row& row, std::span<std::byte*> addresses) const {
  for (size_t i = 0; i < addresses.size(); ++i) {
    const TensorLayout& tensor = row.layout.tensors[first_output_ + i];
    addresses[i] = row.batch + tensor.offset + row.number * (tensor.bytes() / tensor.shape[0]);
  }
}

void Collator::write_axes(const Row& row, const Views& views) const {
  const Subject& subject = *row.sample.opened;
  for (size_t number = 0; number < fields_.size(); ++number) {
    const Field& field = fields_[number];
    if (!field.spec.geometry) continue;
    const Framing framing(catalog_.spec(), sampler_, field, row.sample, views[field.spec.view]);
    put_affine(row, first_extra_[number] + count_extras(field) - 1, subject.to_world.after(framing.to_stream),
               framing.footprint.rank());
  }
  if (!sampler_.tells_axes) return;
  const Coords axes = views[0].window_axes(window_of(sampler_, subject));
  put(row, row.layout.tensors.size() - columns_.size() - 1, axes.begin(), axes.rank() * sizeof(int64_t));
}

void Collator::write_rest(const Row& row, int64_t index, std::span<const double> point_numbers) const {
  const bool valid = index >= 0;
  size_t tensor = fields_.size();
  put(row, tensor++, &row.sample.subject, sizeof(int64_t));
  put(row, tensor++, row.sample.center.begin(), row.sample.center.rank() * sizeof(int64_t));
  put(row, tensor++, &index, sizeof index);
  put(row, tensor++, &valid, sizeof valid);
  tensor = row.layout.tensors.size() - columns_.size();
  for (const Column& column : columns_) {
    const Subject& subject = *row.sample.opened;
    const double value = column.of_points ? point_numbers[column.number] : subject.numbers[column.number];
    check_number(column, value, [&] { return subject.id; });
    const uint64_t element = element_of(column.dtype, value);
    put(row, tensor++, &element, size_of(column.dtype));
  }
}

}  // namespace patchfeed
