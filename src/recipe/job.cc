#include "recipe/job.h"

#include "base/error.h"
#include "catalog/csv.h"
#include "catalog/selection.h"
#include "recipe/dataset_statistics.h"

namespace patchfeed {
namespace {

// Opening waits on disks more than it computes, but each of its threads takes memory.
constexpr int kMaxOpeningThreads = 8;

// A worker takes up to this many rows at a time.
constexpr int64_t kMostRowsForAWorker = 256;

CatalogUse use_of(const JobSpec& spec, int threads) {
  return {std::min(spec.batch, kMostRowsForAWorker * threads) + threads, spec.neighbours()};
}

class ProgressOnly final : public Reporter {
 public:
  explicit ProgressOnly(Reporter& reporter) : reporter_(reporter) {}
  void progress(std::string_view task, int64_t done, int64_t total) override { reporter_.progress(task, done, total); }
  void warn(const std::string& /*message*/) override {}

 private:
  Reporter& reporter_;
};

// Adds "former subjects" and "former sampler", where the first release's state has other digests for the same spec and
// files, and `any` where those cannot be known. "former order" says why a place within its epoch means nothing now.
void add_former_digests(const Catalog& catalog, const SamplerSpec& spec, const Digest& index,
                        std::map<std::string, std::string>& digests) {
  using enum SubjectsDigest::Change;
  const SubjectsDigest& subjects = catalog.subjects_digest();
  const SamplerTraits& traits = spec.traits();
  const auto has = [&](uint64_t changes) { return (subjects.changes & changes) != 0; };
  const bool aims_at_recoded = (spec.mask && catalog.is_recoded(*spec.mask)) ||
                               (traits.target != SamplerTraits::Target::kNone && catalog.is_recoded(spec.source));
  // To build the former index would take another pass over the data.
  const bool has_other_index =
      index != Digest() && !traits.has_points && (has(kPadding) || (traits.is_random && aims_at_recoded));
  const bool is_unknown = has_other_index || has(kReference);
  if (is_unknown || subjects.former != subjects.now) {
    // Folds that were dealt anew must not pass for the former ones.
    const bool takes_any = is_unknown && !digests.contains("deal");
    digests["former subjects"] = takes_any ? "any" : Digest(subjects.former).add(index).hex();
  }
  const bool has_other_groups = spec.max_voxels > 0 && subjects.changes != 0;
  if (has_other_groups) digests["former sampler"] = "any";
  const bool lists_windows = !traits.is_random && !traits.is_ragged && !traits.has_points;
  if (!has_other_groups && !(lists_windows && has(kPadding | kReference))) return;
  std::string& cause = digests["former order"];
  if (has(kChannels)) cause = "max_voxels no longer counts a file's channels";
  if (has(kReference)) cause = "a source with aligned: true no longer gives a subject's geometry";
  if (has(kPadding)) cause = "an Imaris array no longer includes its padding";
}

}  // namespace

Job::Job(Storage& storage, JobSpec spec, int threads, Reporter& reporter)
    : storage_(storage),
      spec_(std::move(spec)),
      threads_(threads),
      columns_(resolve_columns(storage, spec_)),
      catalog_(storage, spec_.catalog, use_of(spec_, threads), std::min(threads, kMaxOpeningThreads), reporter),
      fields_(resolve_fields(storage, spec_, catalog_)),
      outputs_(storage, catalog_, spec_, fields_, reporter),
      collator_(catalog_, fields_, outputs_, columns_, spec_.sampler),
      workspace_(fields_, spec_) {
  if (spec_.may_leak) {
    require_unseen(storage, spec_.catalog, spec_.part, *spec_.training,
                   [&] { reporter.progress("listing files", 0, 0); });
  }
  for (size_t i = 0; i < fields_.size(); ++i) {
    if (fields_[i].route != Field::Route::kCopy) composed_.push_back(i);
  }
  for (const Column& column : columns_) {
    if (column.of_points) continue;
    for (int64_t subject = 0; subject < catalog_.size(); ++subject) {
      check_number(column, catalog_.numbers(subject)[column.number], [&] { return catalog_.id(subject); });
    }
  }
  if (spec_.sampler.max_voxels > 0) groups_.emplace(catalog_, spec_.sampler, spec_.seed, storage.budget);
}

void Job::measure_training(Reporter& reporter) {
  std::optional<MeasuredSubjects> training;
  for (Field& field : fields_) {
    if (!field.normalizer || !field.normalizer->needs_dataset()) continue;
    if (!training) {
      // Its warnings are those of its own stream.
      ProgressOnly progress(reporter);
      training.emplace(storage_, *spec_.training, std::min(threads_, kMaxOpeningThreads), progress);
    }
    field.normalizer->measure_dataset(storage_, training->catalog(), training->threads(), reporter);
    field.normalizer->add_numbers(training_numbers_ ? *training_numbers_ : training_numbers_.emplace());
  }
}

void Job::warn_of_quota(Reporter& reporter) const {
  const int64_t quota = storage_.disk_cache.quota();
  if (quota == 0 || catalog_.unpacked_bytes() <= quota) return;
  reporter.warn(fmt::format(
      "{} of unpacked data does not fit the disk cache (quota {}), so files will be unpacked again and again; raise "
      "--cache-size",
      bytes_text(catalog_.unpacked_bytes()), bytes_text(quota)));
}

void Job::prepare(std::optional<IoMode> io, Reporter& reporter) {
  warn_of_quota(reporter);
  if (spec_.training) measure_training(reporter);
  {
    int64_t measuring = 0;
    for (const Field& field : fields_) {
      if (field.normalizer) measuring = std::max(measuring, field.normalizer->prepare_bytes());
    }
    const int64_t per_thread = Volume::kPrepareBytes + measuring + catalog_.working_bytes();
    // Ranks that open together each hold this while they wait for one build.
    const int64_t room = storage_.budget.unreserved() / 2 / spec_.neighbours();
    const auto threads =
        static_cast<int>(std::clamp<int64_t>(room / per_thread, 1, std::min(threads_, kMaxOpeningThreads)));
    const Budget::Share share = storage_.budget.reserve(threads * per_thread, "opening another stream");
    sampler_ = make_sampler({spec_.sampler, spec_.seed, catalog_, storage_, threads, reporter});
    for (Field& field : fields_) {
      if (!field.normalizer) continue;
      field.normalizer->measure_subjects(storage_, catalog_, threads, reporter);
      if (field.normalizer->needs_dataset() && !spec_.training) {
        field.normalizer->measure_dataset(storage_, catalog_, threads, reporter);
      }
    }
  }
  schedule_ = {groups_ ? groups_->size() : sampler_->size(), groups_ ? 1 : spec_.batch, spec_.rank, spec_.world,
               spec_.last_batch};
  if (spec_.sampler.shard == Shard::kSubject || spec_.sampler.shard == Shard::kBlock) {
    shard_.emplace(catalog_, *sampler_, spec_.sampler, spec_.rank, spec_.world, storage_.budget);
  }
  if (sharded()) schedule_ = {shard_ ? shard_->size() : schedule_.samples, schedule_.batch, 0, 1, spec_.last_batch};
  if (schedule_.steps(0) == 0 && !shard_) {
    fail(ErrorCode::kSpec, "last_batch: drop leaves nothing of {} samples in steps of {}; lower batch or use pad",
         schedule_.samples, schedule_.batch * schedule_.world);
  }
  // Windows overlap, so mapping takes a sixteenth more than the data.
  const int64_t mappable = catalog_.mappable_bytes() + sampler_->index_bytes();
  // A subject that is closed loses its mappings, so they would be made for each sample.
  const bool stays_open = catalog_.most_held() == kMaxCount;
  io_ = io.value_or(stays_open && mappable + mappable / 16 <= storage_.budget.unreserved() ? IoMode::kMapIfRoom
                                                                                           : IoMode::kMapInPassing);
}

Box Job::owned(int64_t subject) const { return shard_ ? shard_->owned(subject) : catalog_.sampled(subject); }

BatchLayout Job::largest_layout() const {
  if (!groups_) {
    const bool few = collator_.ragged() && spec_.last_batch == LastBatch::kShort;
    return collator_.layout(few ? std::min(spec_.batch, catalog_.size()) : spec_.batch);
  }
  // A group has the same shapes in every epoch.
  BatchLayout largest;
  for (int64_t nth = 0; nth < groups_->size(); ++nth) {
    const std::vector<int64_t> subjects = groups_->at(0, nth).subjects;
    BatchLayout layout = collator_.layout(std::ssize(subjects), subjects);
    if (layout.bytes > largest.bytes) largest = std::move(layout);
  }
  return largest;
}

std::map<std::string, std::string> Job::digests() const {
  // Saved state holds these. A key that a later release adds may enter only where it departs from its default.
  Digest fields = fields_digest(fields_, spec_.catalog);
  outputs_.add_to(fields);
  for (const Column& column : columns_)
    fields.add(column.name).add(plain_name(column.heading)).add(name_of(column.dtype));
  Digest sampler = sampler_->settings_digest();
  if (groups_) sampler.add(groups_->digest());
  // A sharded rank counts its own samples, so its state suits no other.
  if (shard_) sampler.add(spec_.sampler.shard == Shard::kBlock ? "block" : "subject").add(spec_.rank).add(spec_.world);
  const Digest former_sampler = sampler;
  std::string cause;
  const SamplerTraits& traits = spec_.sampler.traits();
  if (shard_ && shard_->cuts_every_axis()) {
    sampler.add("every axis");
    cause = "ranks that outnumber the slabs now cut the other axes too";
  }
  if (spec_.repeats_epoch && spec_.sampler.shuffle && !traits.is_random && !traits.tiles) {
    sampler.add("repeats");
    cause = "a held-out part has the first epoch's order in every epoch";
  }
  std::map<std::string, std::string> digests{{"seed", Digest().add(static_cast<int64_t>(spec_.seed)).hex()},
                                             {"sampler", sampler.hex()},
                                             {"fields", fields.hex()},
                                             {"transforms", transforms_digest(fields_, spec_).hex()},
                                             {"subjects", catalog_.digest().add(sampler_->index_digest()).hex()}};
  // State that lacks this is of subjects that were dealt in another way, which the client then explains.
  const DealSpec& deal = spec_.catalog.selection.deal;
  if (deal.splits() && deal.column.empty()) digests["deal"] = Digest().add("by id").hex();
  // No subject's stamp covers the files that these come from.
  if (training_numbers_) digests["statistics"] = training_numbers_->hex();
  if (!cause.empty()) digests.insert({{"former sampler", former_sampler.hex()}, {"former order", cause}});
  add_former_digests(catalog_, spec_.sampler, sampler_->index_digest(), digests);
  return digests;
}

Job::Batch Job::batch_at(const Position& position) const {
  Batch batch{spec_.repeats_epoch ? 0 : position.epoch, schedule_.first_index(position), schedule_.rows(position)};
  if (groups_) {
    Groups::Group group = groups_->at(batch.epoch, batch.first % schedule_.samples);
    return {batch.epoch, batch.first, std::ssize(group.subjects), group.first_index, std::move(group.subjects)};
  }
  if (!collator_.ragged()) return batch;
  Reader reader(io_);
  for (int64_t row = 0; row < batch.rows; ++row) batch.subjects.push_back(choose(batch, row, reader).sample.subject);
  return batch;
}

Job::Drawn Job::draw(const Batch& batch, int64_t row, Reader& reader) const {
  Drawn drawn = choose(batch, row, reader);
  if (!drawn.sample.opened) drawn.sample.opened = catalog_.open(drawn.sample.subject);
  return drawn;
}

Job::Drawn Job::choose(const Batch& batch, int64_t row, Reader& reader) const {
  if (groups_) {
    const int64_t subject = batch.subjects[row];
    return {{subject, center_of(catalog_.region(subject))}, batch.group_index + row, batch.first < schedule_.samples};
  }
  const int64_t nth = (batch.first + row) % schedule_.samples;
  const int64_t index = shard_ ? shard_->index(nth) : nth;
  return {sampler_->at(batch.epoch, index, reader), index, batch.first + row < schedule_.samples};
}

void Job::list_reads(const Batch& batch, std::span<const Drawn> rows, ReadVisitor visit) const {
  Gather gather(fields_);
  for (const Drawn& drawn : rows) {
    gather.list_reads(drawn.sample, visit);
    const Views views(spec_, batch.epoch, drawn.index);
    for (const size_t i : composed_) {
      const Augmentation augmentation = views[fields_[i].spec.view];
      Composer(catalog_, spec_, fields_[i], drawn.sample, augmentation).list_reads(visit);
    }
  }
}

void Job::fill(const Batch& batch, const BatchLayout& layout, std::byte* slot, const Rows& rows,
               std::span<std::byte> scratch) const {
  Reader reader(io_);
  Gather gather(fields_);
  const Workspace workspace = workspace_.place_in(scratch);
  std::vector<std::byte*> field_rows(fields_.size());
  std::vector<std::byte*> output_rows(outputs_.tensors().size());
  const std::span<std::byte> output_scratch = scratch.subspan(workspace_.bytes(), outputs_.scratch_bytes());
  std::vector<double> point_numbers(sampler_->number_count());
  for (int64_t number = rows.first; number < rows.first + std::ssize(rows.drawn); ++number) {
    const Drawn& drawn = rows.drawn[number - rows.first];
    for (size_t i = 0; i < fields_.size(); ++i) {
      if (fields_[i].route != Field::Route::kCopy) continue;
      field_rows[i] = slot + layout.tensors[i].offset + number * fields_[i].row_bytes;
    }
    gather.copy(drawn.sample, field_rows, rows.part, reader);

    // A composed field may need statistics of its whole row, so the parts take one each in turn.
    const Collator::Row row{layout, slot, batch.subjects, number, drawn.sample};
    const Views views(spec_, batch.epoch, drawn.index);
    collator_.find_output_rows(row, output_rows);
    for (int64_t i = rows.part.number; i < std::ssize(composed_); i += rows.part.count) {
      const size_t field = composed_[i];
      const Augmentation augmentation = views[fields_[field].spec.view];
      const Composer composer(catalog_, spec_, fields_[field], drawn.sample, augmentation);
      outputs_.write(field,
                     {drawn.sample, augmentation, collator_.start_field(field, row), output_rows, output_scratch},
                     [&](const FieldTarget& patch) { composer.write(patch, workspace, reader); });
    }
    if (rows.part.number != 0) continue;
    if (!point_numbers.empty()) sampler_->read_numbers(drawn.sample, point_numbers, reader);
    collator_.write_axes(row, views);
    collator_.write_rest(row, drawn.valid ? drawn.index : -1, point_numbers);
  }
}

}  // namespace patchfeed
