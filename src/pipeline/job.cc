#include "pipeline/job.h"

#include <bit>
#include <cstring>

#include "core/error.h"

namespace patchfeed {
namespace {

// Opening waits on disks more than it computes, but each of its threads takes memory.
constexpr int kMaxOpeningThreads = 8;

}  // namespace

Job::Job(Storage& storage, JobSpec spec, int threads, Reporter& reporter)
    : storage_(storage),
      spec_(std::move(spec)),
      threads_(threads),
      catalog_(storage, spec_.catalog, std::min(threads, kMaxOpeningThreads), reporter),
      fields_(resolve_fields(spec_.fields, catalog_)),
      working_memory_(storage.budget.reserve(catalog_.working_bytes() * threads,
                                             fmt::format("decoding chunks on {} threads", threads),
                                             "raise --memory, lower --threads, or store smaller chunks")) {}

void Job::prepare(std::optional<IoMode> io, Reporter& reporter) {
  {
    const int64_t per_thread = Volume::kPrepareBytes + catalog_.working_bytes();
    const auto threads = static_cast<int>(
        std::clamp<int64_t>(storage_.budget.unreserved() / 2 / per_thread, 1, std::min(threads_, kMaxOpeningThreads)));
    // The workers' memory is idle so far, and serves the first thread.
    const Budget::Share share =
        storage_.budget.reserve(threads * per_thread - catalog_.working_bytes(), "unpacking and indexing");
    catalog_.prepare(threads, reporter);
    sampler_ = make_sampler({spec_.sampler, spec_.seed, catalog_, storage_, threads, reporter});
  }
  schedule_ = {sampler_->size(), spec_.batch, spec_.rank, spec_.world, spec_.last_batch};
  if (spec_.sampler.shard == Shard::kSubject || spec_.sampler.shard == Shard::kBlock) {
    shard_.emplace(catalog_, *sampler_, spec_.sampler, spec_.rank, spec_.world);
  }
  if (sharded()) schedule_ = {shard_ ? shard_->size() : sampler_->size(), spec_.batch, 0, 1, spec_.last_batch};
  if (schedule_.steps(0) == 0 && !shard_) {
    fail(ErrorCode::kSpec, "last_batch: drop leaves nothing of {} samples in steps of {}; lower batch or use pad",
         schedule_.samples, spec_.batch * spec_.world);
  }
  // Windows overlap, so mapping takes a sixteenth more than the data.
  const int64_t mappable = catalog_.mappable_bytes() + sampler_->index_bytes();
  io_ = io.value_or(mappable + mappable / 16 <= storage_.budget.unreserved() ? IoMode::kMapIfRoom : IoMode::kPread);
}

const Box& Job::owned(int64_t subject) const {
  return shard_ ? shard_->owned(subject) : catalog_.subjects()[subject].region;
}

BatchLayout Job::layout(int64_t rows) const {
  BatchLayout layout;
  const auto add = [&](const std::string& name, DType dtype, const Coords& shape) {
    const int64_t offset = round_up(layout.bytes, BatchLayout::kAlignment);
    const int64_t bytes = checked_product(shape, size_of(dtype));
    if (bytes < 0 || offset + bytes > kMaxCount) {
      fail(ErrorCode::kResources, "batch: {} rows are too large for any memory; lower batch or the fields' size", rows);
    }
    layout.tensors.push_back({name, dtype, shape, offset});
    layout.bytes = offset + bytes;
  };
  for (const Field& field : fields_) {
    Coords shape{rows};
    for (const int64_t length : field.shape) {
      if (length != 1 || !field.spec.squeeze) shape.push_back(length);
    }
    add(field.spec.name, field.dtype, shape);
  }
  add("subject", DType::kInt64, {rows});
  add("center", DType::kInt64, {rows, spec_.catalog.spatial_rank});
  add("index", DType::kInt64, {rows});
  add("valid", DType::kBool, {rows});
  return layout;
}

std::map<std::string, std::string> Job::digests() const {
  // Saved state holds these. A key that a later release adds may enter only where it departs from its default.
  Digest fields;
  for (const Field& field : fields_) {
    fields.add(field.spec.name).add(spec_.catalog.sources[field.spec.source].name).add(shape_text(field.spec.size));
    fields.add(name_of(field.dtype)).add(static_cast<int64_t>(field.spec.pad));
    fields.add(std::bit_cast<int64_t>(field.spec.fill)).add(field.spec.squeeze ? 1 : 0);
  }
  Digest transforms;
  if (!std::ranges::is_sorted(spec_.catalog.transpose)) {
    transforms.add("transpose");
    for (const int axis : spec_.catalog.transpose) transforms.add(axis);
  }
  Digest sampler = sampler_->settings_digest();
  // A sharded rank counts its own samples, so its state suits no other.
  if (shard_) sampler.add(spec_.sampler.shard == Shard::kBlock ? "block" : "subject").add(spec_.rank).add(spec_.world);
  return {{"seed", Digest().add(static_cast<int64_t>(spec_.seed)).hex()},
          {"sampler", sampler.hex()},
          {"fields", fields.hex()},
          {"transforms", transforms.hex()},
          {"subjects", catalog_.digest().add(sampler_->index_digest()).hex()}};
}

int64_t Job::index_at(const Position& position, int64_t row) const {
  const int64_t nth = (schedule_.first_index(position) + row) % schedule_.samples;
  return shard_ ? shard_->index(nth) : nth;
}

Sample Job::sample_at(const Position& position, int64_t row, Reader& reader) const {
  return sampler_->at(position.epoch, index_at(position, row), reader);
}

void Job::fill(const Position& position, const BatchLayout& layout, std::byte* batch, const Rows& rows) const {
  Reader reader(io_);
  Gather gather(catalog_, fields_);
  std::vector<std::byte*> field_rows(fields_.size());
  for (int64_t row = rows.first; row < rows.end; ++row) {
    const Sample sample = sample_at(position, row, reader);
    for (size_t i = 0; i < fields_.size(); ++i) {
      field_rows[i] = batch + layout.tensors[i].offset + row * fields_[i].row_bytes;
    }
    gather.copy(sample, field_rows, rows.part, reader);
    if (rows.part.number != 0) continue;

    const TensorLayout* built_in = &layout.tensors[fields_.size()];
    const auto put = [&](const void* value, size_t size) {
      std::memcpy(batch + (built_in++)->offset + row * size, value, size);
    };
    const bool valid = schedule_.first_index(position) + row < schedule_.samples;
    const int64_t index = valid ? index_at(position, row) : -1;
    put(&sample.subject, sizeof(int64_t));
    put(sample.center.begin(), sample.center.rank() * sizeof(int64_t));
    put(&index, sizeof index);
    put(&valid, sizeof valid);
  }
}

void Job::read_ahead(const Position& position) const {
  Reader reader(io_);
  Gather gather(catalog_, fields_);
  for (int64_t row = 0; row < schedule_.rows(position); ++row) gather.read_ahead(sample_at(position, row, reader));
}

}  // namespace patchfeed
