// The entry: a Record for each box, then a MaskIndex::Tail.
#include "catalog/box_index.h"

#include "base/search.h"

namespace patchfeed {
namespace {

struct Record {
  int64_t before = 0;  // the points of earlier boxes
  int64_t first = 0;   // the ranks of its first and last point
  int64_t last = 0;
};
constexpr int64_t kRecordBytes = sizeof(Record);

}  // namespace

void BoxIndex::write(const Lattice& lattice, FunctionRef<void(BoxSink)> scan, Append append) {
  MaskIndex::Tail tail;
  scan([&](const Box& box) {
    Coords last = box.start;
    for (int axis = 0; axis < box.rank(); ++axis) last[axis] = box.end(axis) - 1;
    const Record record{tail.count, lattice.rank_of(box.start), lattice.rank_of(last)};
    append(bytes_of_value(record));
    tail.digest.add(bytes_of_value(record));
    tail.count += box.size.product();
  });
  append(bytes_of_value(tail));
}

int64_t BoxIndex::select(const Lattice& lattice, int64_t nth, Reader& reader) const {
  const auto record_at = [&](int64_t place) {
    Record record;
    reader.copy(table_.file(), entry_.offset + place * kRecordBytes, std::as_writable_bytes(std::span(&record, 1)));
    return record;
  };
  const int64_t records = (entry_.size - static_cast<int64_t>(sizeof(MaskIndex::Tail))) / kRecordBytes;
  const Record record =
      record_at(first_where(records - 1, [&](int64_t place) { return record_at(place + 1).before > nth; }));
  Box box{unravel(record.first, lattice.count), unravel(record.last, lattice.count)};
  for (int axis = 0; axis < box.rank(); ++axis) box.size[axis] += 1 - box.start[axis];
  if (box.empty() || nth < record.before || nth - record.before >= box.size.product()) table_.fail_damaged();
  return lattice.rank_of(Lattice::over(box).at(nth - record.before));
}

}  // namespace patchfeed
