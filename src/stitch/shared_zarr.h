#pragma once

#include <span>
#include <string>

#include "base/system.h"

namespace patchfeed {

// One rank's part in a Zarr array that several write, with no contact but through the array's folder. That holds a
// ledger of the run until the last rank finishes, and the metadata says meanwhile that the array is not complete.
// A rank joins the run in the ledger if that has the same description and still lacks its slab. Otherwise it begins a
// new run, and the old one's ranks can write no more.
class SharedZarr {
 public:
  // Planes of the first axis.
  struct Slab {
    int64_t start = 0;
    int64_t depth = 0;
    int64_t total_depth = 0;  // of all ranks
  };
  // `run` is the description. Throws kData if a new run would replace anything and `overwrite` is not set.
  SharedZarr(std::string path, const std::string& run, const Slab& slab, bool overwrite);

  // The rest throw kData if another run has taken over.
  // Comes before any put(). The run's first call discards what the array held.
  void describe(const std::string& metadata);
  // `key` is the chunk's path in the array.
  void put(const std::string& key, std::span<const std::byte> bytes);
  // Records the slab as written. False, with nothing done, if it is the last and no rank has described the array.
  bool finish();

  // Whether `path` is no folder, or one that holds at most a ledger.
  static bool holds_no_array(const std::string& path);

 private:
  struct Ledger;
  [[nodiscard]] Descriptor lock() const;
  [[nodiscard]] Ledger read_ledger() const;
  [[nodiscard]] Ledger own_ledger() const;
  void write_ledger(const Ledger& ledger) const;
  void write_metadata(const std::string& metadata, bool complete) const;
  [[noreturn]] void fail_replaced() const;

  std::string path_;
  std::string ledger_folder_;
  Slab slab_;
  std::string token_;  // of the run that this rank joined
};

// What the launcher (torchrun, srun or mpirun) tells all the ranks of one launch alike. Empty unless it started
// exactly `world` processes, since ranks may also be jobs of their own.
std::string launch_id(int64_t world);

}  // namespace patchfeed
