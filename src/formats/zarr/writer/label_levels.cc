#include "formats/zarr/writer/label_levels.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <mutex>

#include "base/dtype.h"
#include "base/error.h"
#include "base/parallel.h"
#include "base/text.h"
#include "formats/writing/raw_file.h"
#include "formats/zarr/writer/zarr_codec.h"
#include "formats/zarr/writer/zarr_folder.h"

namespace patchfeed {
namespace {

// Of a longer run of voxels, only so many in the middle vote.
constexpr int64_t kMostVotersOnAnAxis = 4;
// Threads wait for a bucket most of the time. Each holds a few chunks.
constexpr int64_t kMostThreads = 8;
constexpr int64_t kChunkBytesOfAllThreads = 4 * kMiB;

// The commonest, and the first of those.
uint64_t winner_of(std::span<const uint64_t> votes) {
  uint64_t winner = votes[0];
  int64_t most = 0;
  for (size_t i = 0; i < votes.size() && most < std::ssize(votes) - static_cast<int64_t>(i); ++i) {
    const int64_t count = std::count(votes.begin() + static_cast<ptrdiff_t>(i), votes.end(), votes[i]);
    if (count > most) winner = votes[i];
    most = std::max(most, count);
  }
  return winner;
}

// Makes the chunks of one level from those of the level before. Thread-safe.
class Shrinker {
 public:
  Shrinker(const std::string& path, const LabelLevels& label, size_t level)
      : folder_(path),
        label_(label),
        level_(level),
        spec_{
            .name = path, .dtype = dtype_named(label.dtype).value(), .codec = label.codec, .level = label.codec_level},
        element_size_(size_of(spec_.dtype)),
        chunk_(label.chunk),
        finer_(label.levels[level - 1].shape) {}

  [[nodiscard]] int64_t chunk_bytes() const { return chunk_.product() * element_size_; }

  [[nodiscard]] std::string key_of(size_t level, const Coords& start) const {
    std::string key = std::to_string(level) + (label_.is_v2 ? "" : "/c");
    for (int axis = 0; axis < start.rank(); ++axis) key += "/" + std::to_string(start[axis] / chunk_[axis]);
    return key;
  }

  // As it is stored, or empty if it holds only the fill value. `box` is its part of the array.
  [[nodiscard]] std::vector<std::byte> chunk_at(const Box& box) const {
    const std::vector<std::byte> blank = filled(chunk_.product());
    std::vector<std::byte> elements = blank;
    // Each part needs about one chunk of the finer level.
    Coords part = chunk_;
    for (int axis = 0; axis < part.rank(); ++axis)
      part[axis] = std::max<int64_t>(1, std::llround(static_cast<double>(chunk_[axis]) / ratio(axis)));
    const MutableView target{elements.data(), box, c_strides(chunk_, element_size_)};
    for_each_tile(box, part, [&](const Box& one) { shrink(target.slice(one)); });
    if (elements == blank) return {};
    ZarrCodec codec(spec_);
    const std::span<const std::byte> packed = codec.encode(elements);
    return {packed.begin(), packed.end()};
  }

 private:
  [[nodiscard]] double ratio(int axis) const {
    return label_.levels[level_].factors[axis] / label_.levels[level_ - 1].factors[axis];
  }

  // The finer voxels [first, end) that vote on a voxel.
  [[nodiscard]] std::pair<int64_t, int64_t> voters(int axis, int64_t index) const {
    const auto edge = [&](int64_t i) {
      return static_cast<int64_t>(std::llround(static_cast<double>(i) * ratio(axis)));
    };
    const int64_t first = std::min(edge(index), finer_[axis] - 1);
    const int64_t count = std::clamp<int64_t>(edge(index + 1) - first, 1, finer_[axis] - first);
    const int64_t skipped = std::max<int64_t>(0, count - kMostVotersOnAnAxis) / 2;
    return {first + skipped, first + skipped + std::min(count, kMostVotersOnAnAxis)};
  }

  [[nodiscard]] std::vector<std::byte> filled(int64_t count) const {
    std::vector<std::byte> elements(count * element_size_);
    for (int64_t i = 0; i < count && label_.fill != 0; ++i)
      std::memcpy(&elements[i * element_size_], &label_.fill, element_size_);
    return elements;
  }

  // Dense, or empty if all its chunks are absent.
  [[nodiscard]] std::vector<std::byte> read_finer(const Box& box) const {
    Box cells = box;
    for (int axis = 0; axis < box.rank(); ++axis) {
      cells.start[axis] -= box.start[axis] % chunk_[axis];
      cells.size[axis] = box.end(axis) - cells.start[axis];
    }
    std::vector<std::byte> elements;
    std::vector<std::byte> chunk;
    for_each_tile(cells, chunk_, [&](const Box& cell) {
      const std::optional<std::string> stored = folder_.bytes(key_of(level_ - 1, cell.start));
      if (!stored) return;
      if (elements.empty()) elements = filled(box.size.product());
      chunk.resize(chunk_bytes());
      ZarrCodec(spec_).decode(std::as_bytes(std::span(*stored)), chunk);
      const Box part = intersect(cell, box);
      copy_elements(View{chunk.data(), cell, c_strides(chunk_, element_size_)}.slice(part),
                    MutableView{elements.data(), box, c_strides(box.size, element_size_)}.slice(part), element_size_);
    });
    return elements;
  }

  void shrink(const MutableView& target) const {
    const int last = target.box.rank() - 1;
    Box needed = target.box;
    for (int axis = 0; axis <= last; ++axis) {
      needed.start[axis] = voters(axis, target.box.start[axis]).first;
      needed.size[axis] = voters(axis, target.box.end(axis) - 1).second - needed.start[axis];
    }
    const std::vector<std::byte> elements = read_finer(needed);
    if (elements.empty()) return;
    const View finer{elements.data(), needed, c_strides(needed.size, element_size_)};
    std::vector<std::pair<int64_t, int64_t>> columns;
    for (int64_t x = target.box.start[last]; x < target.box.end(last); ++x) columns.push_back(voters(last, x));
    const Coords single = Coords::filled(last + 1, 1);
    Coords row_size = single;
    row_size[last] = target.box.size[last];
    for_each_tile(target.box, row_size, [&](const Box& row) {
      Box starts{needed.start, single};
      for (int axis = 0; axis < last; ++axis) {
        const auto [first, end] = voters(axis, row.start[axis]);
        starts.start[axis] = first;
        starts.size[axis] = end - first;
      }
      std::vector<const std::byte*> rows;
      for_each_tile(starts, single, [&](const Box& one) { rows.push_back(finer.at(one.start)); });
      vote(rows, needed.start[last], columns, target.at(row.start));
    });
  }

  // The finer `rows` start at the column `origin`.
  void vote(std::span<const std::byte* const> rows, int64_t origin,
            std::span<const std::pair<int64_t, int64_t>> columns, std::byte* out) const {
    std::vector<uint64_t> votes;
    for (const auto& [first, end] : columns) {
      votes.clear();
      for (const std::byte* row : rows) {
        for (int64_t x = first - origin; x < end - origin; ++x)
          std::memcpy(&votes.emplace_back(), row + x * element_size_, element_size_);
      }
      const uint64_t winner = winner_of(votes);
      std::memcpy(std::exchange(out, out + element_size_), &winner, element_size_);
    }
  }

  ZarrFolder folder_;
  const LabelLevels& label_;
  size_t level_;
  WriterSpec spec_;
  int64_t element_size_;
  Coords chunk_;
  Coords finer_;  // that level's shape
};

}  // namespace

void write_coarser_levels(const std::string& path, const LabelLevels& label,
                          FunctionRef<void(const std::string& key, std::span<const std::byte>)> put,
                          FunctionRef<void()> flush) {
  const Coords chunk(label.chunk);
  for (size_t level = 1; level < label.levels.size(); ++level) {
    const Shrinker shrinker(path, label, level);
    const Box whole = Box::whole(Coords(label.levels[level].shape));
    Coords counts = chunk;
    for (int axis = 0; axis < counts.rank(); ++axis) counts[axis] = ceil_div(whole.size[axis], chunk[axis]);
    const int64_t threads = std::clamp<int64_t>(kChunkBytesOfAllThreads / shrinker.chunk_bytes(), 1, kMostThreads);
    std::mutex mutex;
    run_in_parallel(counts.product(), static_cast<int>(threads), [&](int64_t number) {
      Box cell{unravel(number, counts), chunk};
      for (int axis = 0; axis < counts.rank(); ++axis) cell.start[axis] *= chunk[axis];
      const std::vector<std::byte> stored = shrinker.chunk_at(intersect(cell, whole));
      const std::lock_guard lock(mutex);
      put(shrinker.key_of(level, cell.start), stored);
    });
    flush();
  }
}

}  // namespace patchfeed
