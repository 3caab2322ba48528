#include "cache/reader.h"

#include <array>
#include <bitset>
#include <cstring>
#include <memory>
#include <numeric>

#include "base/tally.h"
#include "cache/bus_errors.h"
#include "cache/huge_pages.h"
#include "cache/late_checks.h"
#include "cache/prefetch.h"

namespace patchfeed {
namespace {

// Reading through a gap of up to a page is cheaper than another system call, and touches no further page.
constexpr int64_t kMaxGap = 4096;

// A mapping is rounded to huge pages at both ends.
constexpr int64_t kMaxPassingSpan = Reader::kMaxPassingBytes - 2 * kHugePage;
// Costs, in the bytes that pread copies in the same time.
constexpr int64_t kPreadCallCost = int64_t{4} << 10;
constexpr int64_t kMappingCost = int64_t{512} << 10;
constexpr int64_t kHugePageCost = int64_t{32} << 10;

// Room for a span that starts at `offset` of a file. The kernel copies faster to where the bytes are aligned alike.
std::byte* thread_scratch(int64_t offset) {
  constexpr int64_t kAlignment = 4096;
  thread_local const Mapping scratch = Mapping::anonymous(File::kMaxSpan + kAlignment);
  return scratch.data() + offset % kAlignment;
}

HugePages& thread_huge_pages() {
  // On the heap, since Python's module gets all its thread-local memory from the loader's reserve of about a kilobyte.
  thread_local const auto own = std::make_unique<HugePages>();
  return *own;
}

// The axes from the smallest stride to the largest.
Coords storage_order(const Coords& strides) {
  Coords order = strides;
  for (int i = 0; i < strides.rank(); ++i) {
    const int axis = strides.rank() - 1 - i;
    int place = i;
    for (; place > 0 && strides[static_cast<int>(order[place - 1])] > strides[axis]; --place) {
      order[place] = order[place - 1];
    }
    order[place] = axis;
  }
  return order;
}

int64_t offset_of(const StridedLayout& layout, const Coords& position) {
  return std::inner_product(position.begin(), position.end(), layout.strides.begin(), layout.offset);
}

// The largest tile of `size` that lies within `max_span` bytes.
Coords span_tile(const StridedLayout& layout, const Coords& order, const Coords& size, int64_t max_span) {
  Coords tile = size;
  int64_t span = layout.element_size;
  for (const int64_t entry : order) {
    const int axis = static_cast<int>(entry);
    const int64_t stride = layout.strides[axis];
    if (span + (size[axis] - 1) * stride > max_span) tile[axis] = 1 + (max_span - span) / stride;
    span += (tile[axis] - 1) * stride;
  }
  return tile;
}

// What one pread covers of a box: its rows, joined across small gaps.
struct Range {
  Coords shape;
  int64_t length = 0;
};

Range range_of(const StridedLayout& layout, const Coords& order, const Box& box) {
  Range range{Coords::filled(box.rank(), 1), layout.element_size};
  for (const int64_t entry : order) {
    const int axis = static_cast<int>(entry);
    if (box.size[axis] > 1 && layout.strides[axis] - range.length > kMaxGap) break;
    range.shape[axis] = box.size[axis];
    range.length += (box.size[axis] - 1) * layout.strides[axis];
  }
  return range;
}

// Visits the (offset, length) ranges that hold `box`.
void for_each_range(const StridedLayout& layout, const Coords& order, const Box& box,
                    FunctionRef<void(int64_t, int64_t)> visit) {
  const Range range = range_of(layout, order, box);
  for_each_tile(box, range.shape, [&](const Box& part) { visit(offset_of(layout, part.start), range.length); });
}

void use_mapped(const File& file, const Block& block, FunctionRef<void()> use) {
  if (!guard_against_bus_errors(block, use)) file.fail_changed();
}

// Hands on the planes of `box` that lie in huge pages straight from a mapping, and leaves the others to `otherwise`.
// Mapping for one read pays only for those, which cost one page-table entry each.
void read_in_passing(const File& file, const StridedLayout& layout, const Coords& order, const Box& box, PieceSink sink,
                     FunctionRef<void(const Box&)> otherwise) {
  HugePages& huge_pages = thread_huge_pages();
  const int64_t first = offset_of(layout, box.start);
  int64_t end = first + layout.element_size;
  int slowest = 0;
  for (const int64_t entry : order) {
    const auto axis = static_cast<int>(entry);
    end += (box.size[axis] - 1) * layout.strides[axis];
    if (box.size[axis] > 1) slowest = axis;
  }
  const int64_t start = first - first % kHugePage;
  const int64_t pages = ceil_div(end - start, kHugePage);
  const Range range = range_of(layout, order, box);
  const int64_t preads = box.size.product() / range.shape.product();
  const bool pays = preads * (kPreadCallCost + range.length) >= kMappingCost + pages * kHugePageCost;
  std::shared_ptr<const Block> block =
      pays && file.is_local() && huge_pages.are_worth_a_look() ? file.map_once(start, pages * kHugePage) : nullptr;
  std::bitset<Reader::kMaxPassingBytes / kHugePage> huge;
  for (int64_t page = 0; block && page < pages; ++page) {
    huge[page] = huge_pages.holds(file, start + page * kHugePage, *block, start);
  }
  if (huge.none()) {
    block.reset();
    return otherwise(box);
  }

  const int64_t pitch = layout.strides[slowest];
  const int64_t plane_span = end - first - (box.size[slowest] - 1) * pitch;
  const auto lies_in_huge = [&](int64_t plane) {
    const int64_t at = first - start + plane * pitch;
    bool all = true;
    for (int64_t page = at / kHugePage; page * kHugePage < at + plane_span; ++page) all &= huge[page];
    return all;
  };
  for (int64_t plane = 0, next = 1; plane < box.size[slowest]; plane = next++) {
    const bool is_mapped = lies_in_huge(plane);
    while (next < box.size[slowest] && lies_in_huge(next) == is_mapped) ++next;
    Box run = box;
    run.start[slowest] += plane;
    run.size[slowest] = next - plane;
    const View view{block->memory.data() + (first - start) + plane * pitch, run, layout.strides};
    is_mapped ? use_mapped(file, *block, [&] { sink(view); }) : otherwise(run);
  }
}

}  // namespace

bool Reader::with_mapped(const File& file, int64_t offset, FunctionRef<void(const std::byte*)> use) {
  if (!keeps_mappings(mode_)) return false;
  const BlockKey key{file.version(), offset / File::kWindowStep};
  auto* window = std::ranges::find(windows_, key, &Window::key);
  if (window == windows_.end()) {
    window = &windows_[next_replaced_++ % windows_.size()];
    *window = {};
    *window = {key, file.window(key.index, mode_ == IoMode::kMap ? BlockCache::Evict::kAny : BlockCache::Evict::kIdle)};
  }
  if (!window->block) return false;
  use_mapped(file, *window->block, [&] { use(window->block->memory.data() + offset % File::kWindowStep); });
  return true;
}

bool Reader::copies() const {
  return mode_ == IoMode::kPread || (mode_ == IoMode::kMapInPassing && thread_huge_pages().are_rare());
}

void Reader::read(const File& file, const StridedLayout& layout, const Box& box, PieceSink sink) {
  if (box.empty()) return;
  if (file.is_object()) prefetch([&](ReadPlan& plan) { plan_ranges(file.shared_from_this(), layout, box, plan); });
  const Coords order = storage_order(layout.strides);
  // A small patch is one range, which is never worth a mapping of its own.
  const Range range = keeps_mappings(mode_) ? Range() : range_of(layout, order, box);
  if (range.length > 0 && range.length <= File::kMaxSpan && range.shape == box.size) {
    const int64_t first = offset_of(layout, box.start);
    std::byte* const scratch = thread_scratch(first);
    file.read_planned(first, {scratch, static_cast<size_t>(range.length)});
    sink({.data = scratch, .box = box, .strides = layout.strides, .is_warm = true});
  } else if (mode_ == IoMode::kMapInPassing) {
    for_each_tile(box, span_tile(layout, order, box.size, kMaxPassingSpan), [&](const Box& tile) {
      read_in_passing(file, layout, order, tile, sink,
                      [&](const Box& rest) { read_by_spans(file, layout, order, rest, sink); });
    });
  } else {
    read_by_spans(file, layout, order, box, sink);
  }
  LateChecks::add(file);
}

void Reader::read_by_spans(const File& file, const StridedLayout& layout, const Coords& order, const Box& box,
                           PieceSink sink) {
  for_each_tile(box, span_tile(layout, order, box.size, File::kMaxSpan), [&](const Box& tile) {
    const int64_t first = offset_of(layout, tile.start);
    if (with_mapped(file, first, [&](const std::byte* data) { sink({data, tile, layout.strides}); })) return;
    std::byte* scratch = thread_scratch(first);
    for_each_range(layout, order, tile, [&](int64_t offset, int64_t length) {
      file.read_planned(offset, {scratch + (offset - first), static_cast<size_t>(length)});
    });
    sink({.data = scratch, .box = tile, .strides = layout.strides, .is_warm = true});
  });
}

void Reader::copy(const File& file, int64_t offset, std::span<std::byte> out) {
  const bool mappable = std::ssize(out) <= File::kMaxSpan && offset >= 0 && offset <= file.size() - std::ssize(out);
  const auto copy_out = [&](const std::byte* data) { std::memcpy(out.data(), data, out.size()); };
  if (out.empty() || !mappable || !with_mapped(file, offset, copy_out)) file.read_and_keep(offset, out);
}

void plan_ranges(const std::shared_ptr<const File>& file, const StridedLayout& layout, const Box& box, ReadPlan& plan) {
  for_each_range(layout, storage_order(layout.strides), box, [&](int64_t offset, int64_t length) {
    Extent* last = plan.ranges.empty() ? nullptr : &plan.ranges.back();
    if (last != nullptr && last->file == file && offset >= last->offset && offset <= last->offset + last->size) {
      last->size = std::max(last->size, offset + length - last->offset);
    } else {
      plan.ranges.push_back({file, offset, length});
    }
  });
}

}  // namespace patchfeed
