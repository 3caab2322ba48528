#include "recipe/gather.h"

#include "base/text.h"

namespace patchfeed {
namespace {

// The batches in flight of such rows outgrow the processor's cache.
constexpr int64_t kUncachedRowBytes = 512 * kKiB;

// Cuts the first spatial axis that is long enough, which keeps a part's reads and writes together.
Box part_of(Box window, RowPart part) {
  int axis = 1;
  while (axis + 1 < window.rank() && window.size[axis] < part.count) ++axis;
  const int64_t length = ceil_div(window.size[axis], part.count);
  window.start[axis] += part.number * length;
  window.size[axis] = std::min(length, window.size[axis] - part.number * length);
  return window;
}

}  // namespace

Gather::Gather(const std::vector<Field>& fields) : fields_(fields) {
  largest_first_.reserve(fields.size());
  for (size_t i = 0; i < fields.size(); ++i) {
    if (fields[i].route == Field::Route::kCopy) largest_first_.push_back(i);
  }
  std::ranges::sort(largest_first_, std::greater(), [&](size_t i) { return fields[i].spec.size.product(); });
  outputs_.reserve(fields.size());
  served_.reserve(fields.size());
}

void Gather::plan(const Sample& sample, std::span<std::byte* const> rows, RowPart part) {
  const Subject& subject = *sample.opened;
  const Coords center = prepend(0, sample.center);
  Box volume{prepend(0, subject.region.start), prepend(1, subject.region.size)};
  outputs_.clear();
  for (const size_t number : largest_first_) {
    const Field& field = fields_[number];
    MutableView row{rows.empty() ? nullptr : rows[number], {center, field.shape}, field.strides};
    for (int axis = 1; axis < field.shape.rank(); ++axis) row.box.start[axis] -= field.shape[axis] / 2;
    if (part.count > 1) {
      const Box box = part_of(row.box, part);
      if (box.empty()) continue;
      row = row.slice(box);
    }
    volume.size[0] = field.shape[0];
    Output& output = outputs_.emplace_back(field, row, volume, outputs_.size());
    const auto includes = std::find_if(outputs_.begin(), outputs_.end() - 1, [&](const Output& larger) {
      return larger.field->spec.source == field.spec.source &&
             larger.placement.needed().contains(output.placement.needed());
    });
    output.leader = includes->leader;  // its own, where the search found none
  }
}

void Gather::copy(const Sample& sample, std::span<std::byte* const> rows, RowPart part, Reader& reader) {
  plan(sample, rows, part);
  for (size_t i = 0; i < outputs_.size(); ++i) {
    const Output& leader = outputs_[i];
    leader.placement.fill_outside(leader.field->dtype, leader.field->spec.fill);
    if (leader.leader != i) continue;
    for (const SourceArray& array : sample.opened->sources[leader.field->spec.source].arrays) {
      served_.clear();
      for (const Output& output : outputs_) {
        if (output.leader != i) continue;
        const Field& field = *output.field;
        served_.emplace_back(
            &output, ValueMap(array.volume().info().encoding, field.dtype, field.is_label,
                              array.field_rules(field.dtype, field.spec.fill), field.row_bytes >= kUncachedRowBytes));
      }
      array.read(leader.placement.needed(), reader, [&](const View& piece) {
        for (const auto& served : served_) {
          const auto copy = [&](const View& from, const MutableView& to) { return served.second.copy(from, to); };
          if (!served.first->placement.place_with(piece, copy)) fail_inexact(*served.first->field, array);
        }
      });
    }
  }
}

void Gather::list_reads(const Sample& sample, ReadVisitor visit) {
  plan(sample, {}, {});
  for (size_t i = 0; i < outputs_.size(); ++i) {
    const Output& output = outputs_[i];
    if (output.leader != i) continue;
    for (const SourceArray& array : sample.opened->sources[output.field->spec.source].arrays) {
      array.list_reads(output.placement.needed(), visit);
    }
  }
}

}  // namespace patchfeed
