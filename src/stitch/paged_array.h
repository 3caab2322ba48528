#pragma once

#include <list>
#include <string>
#include <unordered_map>
#include <vector>

#include "base/system.h"
#include "base/view.h"

namespace patchfeed {

// Channels of a box, zero at first, in bounded memory: tiles that do not fit go to an unnamed file.
class PagedArray {
 public:
  // The file, if one is needed, lies beside `path`.
  PagedArray(const Box& box, int64_t element_size, int64_t memory, std::string path);

  // Visits the part of `box` in each tile. A view dies when the call returns. Throws kResources.
  void update(int64_t channel, const Box& box, FunctionRef<void(const MutableView&)> visit);
  void read(int64_t channel, const Box& box, FunctionRef<void(const View&)> visit);
  // Frees the tile that starts at `start`, which is zero again.
  void discard(int64_t channel, const Coords& start);
  [[nodiscard]] const Coords& tile() const { return tile_; }
  // Moves every tile to the file.
  void release_memory();

 private:
  struct Tile {
    int64_t number = 0;
    bool dirty = false;
    std::vector<std::byte> bytes;
  };
  void visit_tiles(int64_t channel, const Box& box, bool writing, FunctionRef<void(const MutableView&)> visit);
  [[nodiscard]] int64_t number_of(int64_t channel, const Coords& start) const;
  Tile& load(int64_t number);
  std::vector<std::byte> evict();

  Box box_;
  Coords tile_;
  Coords tile_counts_;
  int64_t element_size_;
  int64_t tile_bytes_;
  size_t max_resident_;
  std::string path_;
  Descriptor file_;
  std::list<Tile> resident_;  // least recently used first
  std::unordered_map<int64_t, std::list<Tile>::iterator> by_number_;
  std::unordered_map<int64_t, int64_t> offsets_;  // in the file, by number
  std::vector<int64_t> free_offsets_;
};

// A box of about `elements`, as near a cube as `shape` allows, with sides that are powers of two or the shape's.
Coords compact_tile(const Coords& shape, int64_t elements);

}  // namespace patchfeed
