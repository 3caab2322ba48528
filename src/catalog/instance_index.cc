// An entry: an Instance for each label and one to end them; each instance's Pieces in turn; the count of instances; and
// the Digest of all that.
#include "catalog/instance_index.h"

#include <algorithm>
#include <deque>

#include "base/search.h"
#include "catalog/lattice.h"

namespace patchfeed {
namespace {

constexpr std::string_view kFormatVersion = "instance index 1";
// Part of the order of samples, so frozen. A compact tile meets far fewer instances than a run of rows does.
constexpr int64_t kTileVoxels = 4096;
constexpr std::array<int64_t, 4> kTileLengths{4096, 64, 16, 8};
constexpr int64_t kTilesInARead = 16;

struct Instance {
  uint64_t label = 0;
  int64_t first_piece = 0;
};

// The part of an instance that lies in one tile.
struct Piece {
  int64_t tile = 0;
  int64_t voxels_so_far = 0;  // of the instance, up to this tile's end
};

class Tiling {
 public:
  explicit Tiling(const Box& voxels) : voxels_(voxels), length_(kTileLengths[voxels.rank() - 1]), grid_(voxels.size) {
    for (int axis = 0; axis < grid_.rank(); ++axis) grid_[axis] = ceil_div(grid_[axis], length_);
  }

  [[nodiscard]] const Coords& grid() const { return grid_; }
  [[nodiscard]] Box voxels_of(Box tiles) const {
    for (int axis = 0; axis < tiles.rank(); ++axis) {
      tiles.start[axis] = voxels_.start[axis] + tiles.start[axis] * length_;
      tiles.size[axis] *= length_;
    }
    return intersect(tiles, voxels_);
  }

 private:
  Box voxels_;
  int64_t length_;
  Coords grid_;
};

// Counts each label's voxels in each tile, in memory that it takes from the budget as it grows.
class Census {
 public:
  Census(const TargetReader& targets, const Subject& subject, Budget& budget)
      : targets_(targets),
        subject_(subject),
        budget_(budget),
        sign_(targets.is_signed(subject) ? uint64_t{1} << 63U : 0) {}

  void take(Advance advance) {
    const SourceArray& array = targets_.array(subject_);
    // A read would unpack it too, but with no heartbeat.
    if (array.volume().info().access == Access::kUnpacked) (void)array.volume().warm(1, [&] { advance(0); });
    const Tiling tiling(subject_.sampled);
    const Lattice all = Lattice::over(Box::whole(tiling.grid()));
    constexpr int64_t kMostVoxels = kTilesInARead * kTileVoxels;
    const Mapping buffer = Mapping::anonymous(kMostVoxels * (8 + TargetReader::kScratchForAVoxel));
    for_each_tile(Box::whole(tiling.grid()), slab_shape(tiling.grid(), kTilesInARead), [&](const Box& tiles) {
      const Box voxels = tiling.voxels_of(tiles);
      Reader reader(IoMode::kPread);
      targets_.read(subject_, voxels, Voxels::kStream, buffer.data(), buffer.data() + 8 * kMostVoxels, reader);
      const View labels{buffer.data(), voxels, c_strides(voxels.size, 8)};
      for_each_tile(tiles, Coords::filled(tiles.rank(), 1),
                    [&](const Box& tile) { count(labels.slice(tiling.voxels_of(tile)), all.rank_of(tile.start)); });
      advance(static_cast<double>(tiles.size.product()) / static_cast<double>(all.size()));
    });
    std::sort(counts_.begin(), counts_.end());
  }

  void write(Append append) const {
    Digest digest;
    const auto put = [&](const auto& value) {
      digest.add(bytes_of_value(value));
      append(bytes_of_value(value));
    };
    const auto starts_instance = [&](int64_t i) { return i == 0 || counts_[i].first != counts_[i - 1].first; };
    int64_t instances = 0;
    for (int64_t i = 0; i < std::ssize(counts_); ++i) {
      if (!starts_instance(i)) continue;
      put(Instance{counts_[i].first ^ sign_, i});
      ++instances;
    }
    put(Instance{0, std::ssize(counts_)});
    int64_t voxels = 0;
    for (int64_t i = 0; i < std::ssize(counts_); ++i) {
      voxels = (starts_instance(i) ? 0 : voxels) + counts_[i].second % kTileVoxels + 1;
      put(Piece{counts_[i].second / kTileVoxels, voxels});
    }
    put(instances);
    append(bytes_of_value(digest));
  }

 private:
  // The label, with its sign bit turned so that it sorts by value; and tile * kTileVoxels + voxels - 1.
  using Count = std::pair<uint64_t, int64_t>;
  static constexpr size_t kCountsInAShare = 16384;
  static constexpr int64_t kBytesForACount = 18;

  void count(const View& labels, int64_t tile) {
    runs_.clear();
    const int64_t length = labels.box.size[labels.box.rank() - 1];
    for_each_tile(labels.box, slab_shape(labels.box.size, length), [&](const Box& row) {
      for (const uint64_t label : std::span(reinterpret_cast<const uint64_t*>(labels.at(row.start)), length)) {
        if (label == 0) continue;
        if (runs_.empty() || runs_.back().first != label) runs_.emplace_back(label, 0);
        ++runs_.back().second;
      }
    });
    std::ranges::sort(runs_);
    for (size_t i = 0; i < runs_.size(); ++i) {
      if (i == 0 || runs_[i].first != runs_[i - 1].first) add({runs_[i].first ^ sign_, tile * kTileVoxels - 1});
      counts_.back().second += runs_[i].second;
    }
  }

  void add(const Count& count) {
    if (counts_.size() % kCountsInAShare == 0) {
      shares_.push_back(budget_.reserve(kCountsInAShare * kBytesForACount,
                                        "indexing more instances of " + targets_.array(subject_).volume().name(),
                                        "raise --memory, or narrow sampler.region"));
    }
    counts_.push_back(count);
  }

  const TargetReader& targets_;
  const Subject& subject_;
  Budget& budget_;
  uint64_t sign_;
  std::vector<Budget::Share> shares_;
  std::deque<Count> counts_;
  std::vector<std::pair<uint64_t, int64_t>> runs_;  // of one tile
};

SubjectTable::Recipe recipe_of(const TargetReader& targets, Budget& budget) {
  SubjectTable::Recipe recipe = targets.recipe("instances", "indexing instances", kFormatVersion);
  recipe.tail_bytes = sizeof(int64_t) + sizeof(Digest);
  recipe.build = [&](const Subject& subject, Append append, Advance advance) {
    Census census(targets, subject, budget);
    census.take(advance);
    census.write(append);
  };
  return recipe;
}

}  // namespace

InstanceIndex::InstanceIndex(Storage& storage, const Catalog& catalog, TargetSpec spec, int threads, Reporter& reporter)
    : targets_(std::move(spec), catalog.spec()),
      entries_(storage, catalog, recipe_of(targets_, storage.budget), threads, reporter) {}

Coords InstanceIndex::find(int64_t number, const Subject& subject, int64_t instance,
                           FunctionRef<int64_t(int64_t)> choose, Reader& reader) const {
  constexpr int64_t kRecordBytes = sizeof(Instance);
  static_assert(sizeof(Piece) == kRecordBytes);
  const Table& table = entries_.table();
  const int64_t start = entries_.entry(number).offset;
  std::array<Instance, 2> bounds;
  reader.copy(table.file(), start + instance * kRecordBytes, std::as_writable_bytes(std::span(bounds)));
  const int64_t first = start + (count(number) + 1 + bounds[0].first_piece) * kRecordBytes;
  const auto piece = [&](int64_t nth) {
    Piece found;
    reader.copy(table.file(), first + nth * kRecordBytes, std::as_writable_bytes(std::span(&found, 1)));
    return found;
  };
  const int64_t last = bounds[1].first_piece - bounds[0].first_piece - 1;
  if (last < 0) table.fail_damaged();
  const int64_t voxel = choose(piece(last).voxels_so_far);
  const int64_t place = first_where(last, [&](int64_t nth) { return piece(nth).voxels_so_far > voxel; });

  const Tiling tiling(subject.sampled);
  const int64_t tile = piece(place).tile;
  if (tile < 0 || tile >= tiling.grid().product()) table.fail_damaged();
  const Box box = tiling.voxels_of({unravel(tile, tiling.grid()), Coords::filled(subject.sampled.rank(), 1)});
  std::array<uint64_t, kTileVoxels> labels;
  std::array<std::byte, kTileVoxels * TargetReader::kScratchForAVoxel> scratch;
  targets_.read(subject, box, Voxels::kStream, reinterpret_cast<std::byte*>(labels.data()), scratch.data(), reader);
  int64_t skip = voxel - (place == 0 ? 0 : piece(place - 1).voxels_so_far);
  for (int64_t i = 0, voxels = box.size.product(); i < voxels; ++i) {
    if (labels[i] == bounds[0].label && skip-- == 0) return Lattice::over(box).at(i);
  }
  table.fail_damaged();
}

}  // namespace patchfeed
