#pragma once

#include <memory>
#include <span>
#include <string>

#include "formats/zarr/writer/zarr_layout.h"

namespace patchfeed {

// Where a Zarr's chunks and documents go. One thread at a time.
class ZarrTarget {
 public:
  virtual ~ZarrTarget() = default;

  // Comes before any put(). A run's first call discards what was there.
  virtual void describe(const ZarrDocuments& documents) = 0;
  // No bytes stand for a chunk that needs no file.
  virtual void put(const std::string& key, std::span<const std::byte> bytes) = 0;
  // False, with nothing done, if it would complete an array that nobody has described.
  virtual bool finish() = 0;
};

// One rank's part in a Zarr that is written in place, with no contact between ranks but through the array's folder.
// That holds a ledger of the run until the last rank finishes, and the metadata says meanwhile that the array is not
// complete. A rank joins the run in the ledger if that has the same terms and still lacks its part, or if it resumes.
// Otherwise it begins a new run, and the old one's ranks get kData from then on.
class ZarrRun : public ZarrTarget {
 public:
  struct Terms {
    std::string settings;    // these two are digests of what a run's ranks share
    std::string launch;      // which a rank that resumes need not share
    std::string part = "0";  // a name, of letters and digits
    int64_t voxels = 1;      // of the part
    int64_t all_voxels = 1;
    bool overwrite = false;
    bool resume = false;
  };

  // Makes all that was put durable, and then the caller's own note of how far it is.
  virtual void save_progress(const std::string& note) = 0;
  // The last such note of the part that this rank has resumed, or empty.
  [[nodiscard]] virtual std::string progress() const = 0;
  // Whether the part may still have chunks of an old array, so that it is finished only once all of them were put.
  [[nodiscard]] virtual bool has_old_chunks() const { return false; }
};

// Throws kData if a new run would replace anything and `overwrite` is not set.
std::unique_ptr<ZarrRun> join_zarr_run(const std::string& path, const ZarrRun::Terms& terms);
// Its two kinds. A folder needs a file system with locks.
std::unique_ptr<ZarrRun> join_run_in_folder(const std::string& path, const ZarrRun::Terms& terms);
std::unique_ptr<ZarrRun> join_run_in_bucket(const std::string& url, const ZarrRun::Terms& terms);

// What both say.
[[noreturn]] void fail_other_run(const std::string& path, const ZarrRun::Terms& terms);
[[noreturn]] void fail_taken_over(const std::string& path);
[[noreturn]] void fail_other_array(const std::string& path);
std::string random_token();
// What stands for an array that has not been described yet.
std::string unfinished_placeholder();

// For a ledger.
std::string to_text(const ZarrDocuments& documents);
// Empty if the text is.
ZarrDocuments documents_in(const std::string& text);

}  // namespace patchfeed
