#pragma once

#include <map>
#include <memory>
#include <optional>

#include "recipe/collator.h"
#include "recipe/gather.h"
#include "sampling/groups.h"
#include "sampling/shard.h"

namespace patchfeed {

// A spec bound to its data: the pure function from a position to a batch's bytes. Once prepared it is immutable and
// thread-safe.
class Job {
 public:
  // Reads headers only, so that a job that cannot fit is refused before any long work. That may use `threads`.
  Job(Storage& storage, JobSpec spec, int threads, Reporter& reporter);

  // Indexes and measures. With no `io`, maps the data if it all fits what is left of the budget, and else
  // only in passing.
  void prepare(std::optional<IoMode> io, Reporter& reporter);

  [[nodiscard]] const Catalog& catalog() const { return catalog_; }
  // The layout with the most bytes that a batch can have.
  [[nodiscard]] BatchLayout largest_layout() const;
  // With `shard`, the schedule is that of a lone rank over this rank's samples.
  [[nodiscard]] bool sharded() const { return spec_.sampler.shard != Shard::kRows; }
  // Whether any field takes more than one pass.
  [[nodiscard]] bool composes() const { return !composed_.empty(); }
  // The most parts that fill() can cut a row into.
  [[nodiscard]] int64_t most_parts() const {
    return composed_.size() < fields_.size() ? kMaxCount : std::max<int64_t>(1, std::ssize(composed_));
  }
  // What a thread needs to draw and fill: fill()'s scratch, and room to decode where the block cache has none.
  [[nodiscard]] int64_t scratch_bytes() const {
    return workspace_.bytes() + outputs_.scratch_bytes() + catalog_.working_bytes();
  }

  // These need prepare().
  // The voxels that this rank alone answers for under `shard: subject` or `block`, which may be none. It gets every
  // window that touches them. Otherwise the subject's region.
  [[nodiscard]] Box owned(int64_t subject) const;
  [[nodiscard]] const Sampler& sampler() const { return *sampler_; }
  // Under `max_voxels` it counts groups, one in a step.
  [[nodiscard]] const Schedule& schedule() const { return schedule_; }
  [[nodiscard]] IoMode io() const { return io_; }
  [[nodiscard]] std::map<std::string, std::string> digests() const;

  // Which rows one step has.
  struct Batch {
    int64_t epoch = 0;
    int64_t first = 0;  // in the schedule
    int64_t rows = 0;
    int64_t group_index = 0;
    std::vector<int64_t> subjects;  // only where the layout depends on them
  };
  // Reads nothing.
  [[nodiscard]] Batch batch_at(const Position& position) const;
  [[nodiscard]] BatchLayout layout_of(const Batch& batch) const { return collator_.layout(batch.rows, batch.subjects); }

  struct Drawn {
    Sample sample;
    int64_t index = 0;  // the place in the epoch of the sample that the row holds or repeats
    bool valid = true;
  };
  // It opens the subject, and may read an index and a few voxels.
  [[nodiscard]] Drawn draw(const Batch& batch, int64_t row, Reader& reader) const;
  // How many rows may be held ahead of their turn, since each keeps its subject open.
  [[nodiscard]] int64_t most_drawn_rows() const { return catalog_.most_held(); }

  // Visits the reads that fill() makes for these rows, and makes none.
  void list_reads(const Batch& batch, std::span<const Drawn> rows, ReadVisitor visit) const;

  struct Rows {
    int64_t first = 0;
    std::span<const Drawn> drawn;
    RowPart part;
  };
  // Writes some rows of the batch whose bytes start at `slot`. `scratch` has scratch_bytes().
  void fill(const Batch& batch, const BatchLayout& layout, std::byte* slot, const Rows& rows,
            std::span<std::byte> scratch) const;

 private:
  void measure_training(Reporter& reporter);
  void warn_of_quota(Reporter& reporter) const;
  // As draw(), but the subject need not be open.
  [[nodiscard]] Drawn choose(const Batch& batch, int64_t row, Reader& reader) const;

  Storage& storage_;
  JobSpec spec_;
  int threads_;
  std::vector<Column> columns_;
  Catalog catalog_;
  std::vector<Field> fields_;
  std::vector<size_t> composed_;  // the fields that Gather leaves
  Outputs outputs_;
  Collator collator_;
  WorkspaceLayout workspace_;
  std::optional<Groups> groups_;
  std::unique_ptr<Sampler> sampler_;
  std::optional<ShardPlan> shard_;
  std::optional<Digest> training_numbers_;  // where statistics come from other subjects than the stream's
  Schedule schedule_;
  IoMode io_ = IoMode::kPread;
};

}  // namespace patchfeed
