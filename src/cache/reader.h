#pragma once

#include <array>
#include <memory>

#include "base/view.h"
#include "cache/file.h"

namespace patchfeed {

enum class IoMode {
  kPread,
  kMapIfRoom,     // map while the budget has room, else pread
  kMap,           // evict other blocks to map
  kMapInPassing,  // map a large box for its read alone if it is cached in huge pages, else pread
};

// Whether what a read maps stays so for later reads.
inline bool keeps_mappings(IoMode mode) { return mode == IoMode::kMapIfRoom || mode == IoMode::kMap; }

// A dense array in a file. Strides are positive bytes, in any order.
struct StridedLayout {
  int64_t offset = 0;  // of element zero
  Coords strides;
  int64_t element_size = 1;
};

// Gets one piece of a read. The view dies when the call returns.
using PieceSink = FunctionRef<void(const View&)>;

// Reaches bytes of files through mapped windows or pread. Make one on the stack for each short run of reads: it
// holds its last windows in memory. One thread only, and a sink must not start another read.
class Reader {
 public:
  explicit Reader(IoMode mode) : mode_(mode) {}

  // The most that a read borrows under kMapInPassing.
  static constexpr int64_t kMaxPassingBytes = int64_t{20} << 20;

  // Hands `box` to `sink` in disjoint pieces.
  void read(const File& file, const StridedLayout& layout, const Box& box, PieceSink sink);
  // Whether reads are likely to go through pread, and so cost by the box and not by what is used of it.
  [[nodiscard]] bool copies() const;
  // For small reads of an index.
  void copy(const File& file, int64_t offset, std::span<std::byte> out);

 private:
  struct Window {
    BlockKey key;
    std::shared_ptr<const Block> block;
  };
  void read_by_spans(const File& file, const StridedLayout& layout, const Coords& order, const Box& box,
                     PieceSink sink);
  // Calls `use` with the mapped address of `offset`, valid for File::kMaxSpan bytes. False if it is not mapped.
  bool with_mapped(const File& file, int64_t offset, FunctionRef<void(const std::byte*)> use);

  IoMode mode_;
  std::array<Window, 8> windows_;
  size_t next_replaced_ = 0;
};

// Adds the ranges that reading `box` touches.
void plan_ranges(const std::shared_ptr<const File>& file, const StridedLayout& layout, const Box& box, ReadPlan& plan);

}  // namespace patchfeed
