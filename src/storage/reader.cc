#include "storage/reader.h"

#include <sys/mman.h>

#include <csignal>
#include <cstring>
#include <numeric>

namespace patchfeed {
namespace {

// Reading through a gap of up to a page is cheaper than another system call, and touches no further page.
constexpr int64_t kMaxGap = 4096;

// A file that shrinks under its mapping raises SIGBUS. The handler puts zeros in the window's place so that the
// copy can finish, and marks the window so that every reader of it throws instead of using the result.
__attribute__((tls_model("initial-exec"))) thread_local const Block* block_in_use = nullptr;
struct sigaction previous_bus_action {};

void on_bus_error(int signal, siginfo_t* info, void* /*context*/) {
  const Block* block = block_in_use;
  const auto* address = static_cast<const std::byte*>(info->si_addr);
  if (block != nullptr && address >= block->memory.data() && address < block->memory.data() + block->memory.size()) {
    block->faulted = true;
    const int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED;
    if (mmap(block->memory.data(), block->memory.size(), PROT_READ, flags, -1, 0) != MAP_FAILED) return;
  }
  sigaction(signal, &previous_bus_action, nullptr);
  raise(signal);
}

class BusErrorScope {
 public:
  explicit BusErrorScope(const Block& block) {
    [[maybe_unused]] static const int installed = [] {
      struct sigaction action {};
      action.sa_sigaction = on_bus_error;
      action.sa_flags = SA_SIGINFO;
      return sigaction(SIGBUS, &action, &previous_bus_action);
    }();
    block_in_use = &block;
  }
  BusErrorScope(const BusErrorScope&) = delete;
  BusErrorScope& operator=(const BusErrorScope&) = delete;
  ~BusErrorScope() { block_in_use = nullptr; }
};

std::byte* thread_scratch() {
  thread_local const Mapping scratch = Mapping::anonymous(File::kMaxSpan);
  return scratch.data();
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

// The largest tile of `size` that lies within File::kMaxSpan bytes.
Coords span_tile(const StridedLayout& layout, const Coords& order, const Coords& size) {
  Coords tile = size;
  int64_t span = layout.element_size;
  for (const int64_t entry : order) {
    const int axis = static_cast<int>(entry);
    const int64_t stride = layout.strides[axis];
    if (span + (size[axis] - 1) * stride > File::kMaxSpan) tile[axis] = 1 + (File::kMaxSpan - span) / stride;
    span += (tile[axis] - 1) * stride;
  }
  return tile;
}

// Visits the (offset, length) ranges that hold `box`, joined across small gaps.
void for_each_range(const StridedLayout& layout, const Coords& order, const Box& box,
                    FunctionRef<void(int64_t, int64_t)> visit) {
  Coords joined = Coords::filled(box.rank(), 1);
  int64_t length = layout.element_size;
  for (const int64_t entry : order) {
    const int axis = static_cast<int>(entry);
    if (box.size[axis] > 1 && layout.strides[axis] - length > kMaxGap) break;
    joined[axis] = box.size[axis];
    length += (box.size[axis] - 1) * layout.strides[axis];
  }
  for_each_tile(box, joined, [&](const Box& range) { visit(offset_of(layout, range.start), length); });
}

}  // namespace

bool Reader::with_mapped(const File& file, int64_t offset, FunctionRef<void(const std::byte*)> use) {
  if (mode_ == IoMode::kPread) return false;
  const BlockKey key{file.version(), offset / File::kWindowStep};
  auto* window = std::ranges::find(windows_, key, &Window::key);
  if (window == windows_.end()) {
    window = &windows_[next_replaced_++ % windows_.size()];
    *window = {};
    *window = {key, file.window(key.index, mode_ == IoMode::kMap ? BlockCache::Evict::kAny : BlockCache::Evict::kIdle)};
  }
  if (!window->block) return false;
  const Block& block = *window->block;
  const BusErrorScope scope(block);
  use(block.memory.data() + offset % File::kWindowStep);
  if (block.faulted) file.fail_changed();
  return true;
}

void Reader::read(const File& file, const StridedLayout& layout, const Box& box, PieceSink sink) {
  if (box.empty()) return;
  const Coords order = storage_order(layout.strides);
  for_each_tile(box, span_tile(layout, order, box.size), [&](const Box& tile) {
    const int64_t first = offset_of(layout, tile.start);
    if (with_mapped(file, first, [&](const std::byte* data) { sink({data, tile, layout.strides}); })) return;
    std::byte* scratch = thread_scratch();
    for_each_range(layout, order, tile, [&](int64_t offset, int64_t length) {
      file.read(offset, {scratch + (offset - first), static_cast<size_t>(length)});
    });
    sink({scratch, tile, layout.strides});
  });
  file.check_unchanged();
}

void Reader::copy(const File& file, int64_t offset, std::span<std::byte> out) {
  const bool mappable = std::ssize(out) <= File::kMaxSpan && offset >= 0 && offset <= file.size() - std::ssize(out);
  const auto copy_out = [&](const std::byte* data) { std::memcpy(out.data(), data, out.size()); };
  if (out.empty() || !mappable || !with_mapped(file, offset, copy_out)) file.read_and_keep(offset, out);
}

void read_ahead(const File& file, const StridedLayout& layout, const Box& box) {
  for_each_range(layout, storage_order(layout.strides), box,
                 [&](int64_t offset, int64_t length) { file.will_need(offset, length); });
}

}  // namespace patchfeed
