#pragma once

#include <condition_variable>
#include <exception>
#include <mutex>
#include <set>
#include <string>
#include <unordered_map>
#include <vector>

#include "base/system.h"
#include "base/view.h"

namespace patchfeed {

// The memory of one array at a time. The next takes over its slabs, since touching new ones costs more than blending.
struct TileMemory {
  int64_t limit = 0;
  std::vector<Mapping> spare;
};

// Channels of a box, zero at first, in bounded memory: tiles that do not fit go to an unnamed file. Threads may read at
// once, and update different tiles at once.
class PagedArray {
 public:
  // When the tile that starts there is needed again, on any clock. The one that is needed last leaves memory first.
  using NextUse = FunctionRef<int64_t(const Coords& start)>;

  // The file, if one is needed, lies beside `path`. `memory` must outlive it.
  PagedArray(const Box& box, int64_t element_size, TileMemory& memory, std::string path);
  PagedArray(const PagedArray&) = delete;
  PagedArray& operator=(const PagedArray&) = delete;
  ~PagedArray() { give_slabs_back(); }

  // Visits the part of `box` in each tile. A view dies when the call returns. Throws kResources if the file fails, and
  // from then on always does.
  void update(int64_t channel, const Box& box, NextUse next_use, FunctionRef<void(const MutableView&)> visit);
  void read(int64_t channel, const Box& box, FunctionRef<void(const View&)> visit);
  // Cuts `box` along the tiles' edges, on all axes but the last.
  [[nodiscard]] std::vector<Box> rows_of_tiles(const Box& box) const;
  [[nodiscard]] const Coords& tile() const { return tile_; }

  // These two need the array to themselves. This frees the tile that starts at `start`, which is zero again.
  void discard(int64_t channel, const Coords& start);
  // Moves every tile to the file.
  void release_memory();

 private:
  struct Tile {
    std::byte* bytes = nullptr;  // null unless it is in memory
    int64_t offset = -1;         // in the file, if it has a place there
    int64_t next_use = 0;
    int users = 0;
    bool is_dirty = false;
    bool is_moving = false;  // to or from the file, with the lock released
  };
  using Lock = std::unique_lock<std::mutex>;

  [[nodiscard]] Box widened_to_tiles(const Box& box) const;
  // `next_use` is null for reading.
  void visit_tiles(int64_t channel, const Box& box, const NextUse* next_use,
                   FunctionRef<void(const MutableView&)> visit);
  [[nodiscard]] int64_t number_of(int64_t channel, const Coords& start) const;
  Tile& pin(int64_t number, Lock& lock);
  std::byte* free_bytes(Lock& lock);
  void give_slabs_back();
  std::byte* evict(Lock& lock);
  // Others wait for the tile while `work` runs, which may release the lock. If it throws, the array has failed.
  void move(Tile& tile, Lock& lock, FunctionRef<void()> work);

  Box box_;
  Coords tile_;
  Coords tile_counts_;
  int64_t element_size_;
  int64_t tile_bytes_;
  TileMemory& memory_;
  int64_t max_resident_;
  std::string path_;

  std::mutex mutex_;  // for all that follows
  std::condition_variable moved_;
  std::exception_ptr failure_;
  std::unordered_map<int64_t, Tile> tiles_;     // by number
  std::set<std::pair<int64_t, int64_t>> idle_;  // the next use and number of those in memory that have no user
  std::vector<Mapping> slabs_;
  int64_t in_slabs_ = 0;  // tiles
  std::vector<std::byte*> free_bytes_;
  Descriptor file_;
  int64_t file_size_ = 0;
  std::vector<int64_t> free_offsets_;
};

// Zeroed memory, in huge pages where the kernel has them, which are several times quicker to touch first.
Mapping large_buffer(int64_t bytes);

// A box of about `elements`, as near a cube as `shape` allows, with sides that are powers of two or the shape's.
Coords compact_tile(const Coords& shape, int64_t elements);

}  // namespace patchfeed
