#include <cmath>
#include <mutex>
#include <set>

#include "base/error.h"
#include "base/url.h"
#include "cache/seen_files.h"
#include "catalog/catalog_table.h"
#include "catalog/look_log.h"
#include "catalog/segment_numbers.h"
#include "catalog/subject_opener.h"
#include "catalog/variety.h"

namespace patchfeed {
namespace {

// So many subjects are open at a time.
constexpr int64_t kSubjectsAtOnce = 128;

void note_traits(const SourceArray& array, CatalogTable::SourceSummary& source) {
  if (array.rules().nodata || !array.rules().remap.empty()) source.has_rules = 1;
  if (array.map()) source.is_placed = 1;
  if (array.volume().info().declared_dtype) source.is_recoded = 1;
  if (is_url(array.volume().name())) {
    const int64_t bytes = array.volume().info().checked_bytes(array.volume().name());
    source.remote_bytes = std::min(kMaxCount, source.remote_bytes + bytes);
  }
  if (array.is_partial()) source.is_partial = 1;
  const VoxelMap map = array.to_stored();
  for (int axis = 0; axis < array.spatial_shape().rank(); ++axis) {
    double density = 0;
    for (const double step : map.matrix[axis]) density += std::abs(step);
    source.most_density = std::max(source.most_density, density);
  }
}

class CatalogWriter {
 public:
  CatalogWriter(Storage& storage, CatalogSpec spec, int threads, Reporter& reporter, TableWriter& writer)
      : storage_(storage), spec_(std::move(spec)), threads_(threads), reporter_(reporter), writer_(writer) {}

  void write() {
    const Selection selection = list_and_open_common();
    summary_.subjects = selection.size();
    summary_.bytes_per_subject = bytes_per_subject(spec_, selection.id(selection.size() - 1));
    const int64_t at_once = std::min(kSubjectsAtOnce, selection.size());
    const Budget::Share share = storage_.budget.reserve(2 * at_once * summary_.bytes_per_subject, "reading headers");
    for (int64_t first = 0; first < selection.size(); first += at_once) {
      std::vector<Opened> block(std::min(at_once, selection.size() - first));
      std::atomic<int64_t> done = first;
      run_in_parallel(std::ssize(block), threads_, [&](int64_t i) {
        block[i] = open(selection.at(first + i));
        reporter_.progress("reading headers", ++done, selection.size());
      });
      if (first == 0) lay_out(block.front().subject, selection);
      write_block(first, block);
    }
    summary_.subject_looks.size = writer_.size() - summary_.subject_looks.offset;
    summary_.sources = writer_.append(std::as_bytes(std::span(sources_)));
    if (warnings_ > 1) first_warning_ += fmt::format(" (patchfeed check lists {} more)", warnings_ - 1);
    summary_.warnings[0] = append(first_warning_);
    for (size_t next = 1; const std::string& warning : variety_.warnings())
      summary_.warnings.at(next++) = append(warning);
    summary_.bytes_per_subject += most_further_bytes_;
    writer_.append(bytes_of_value(summary_));
  }

  // It is the sink for problems.
  void operator()(const Problem& problem) const {
    if (problem.is_error()) throw Error(problem.code, problem.message);
    const std::lock_guard lock(mutex_);
    if (warnings_++ == 0 || problem.message < first_warning_) first_warning_ = problem.message;
  }

 private:
  struct Opened {
    Subject subject;
    std::string looks;
    CatalogTable::Record record;
    uint64_t chunk_files = 0;
  };

  ByteRange append(const std::string& text) { return writer_.append(std::as_bytes(std::span(text))); }

  Selection list_and_open_common() {
    std::string looks;
    const LookRecorder recorder([&](const Look& look) {
      append_look(looks, look);
      if (std::ssize(looks) >= 64 * kKiB) append(std::exchange(looks, {}));
    });
    Selection selection = list_subjects(
        storage_, spec_, [&] { reporter_.progress("listing files", 0, 0); }, *this);
    require_id_in_paths(spec_, selection.size());
    settle_sources(storage_, spec_, selection.first(kMostTriesForKind));
    const int64_t common_start = append(std::exchange(looks, {})).end();
    const SeenFiles::Scope chunk_files({});
    opener_.emplace(storage_, spec_, *this);
    summary_.chunk_files = chunk_files.taken();
    summary_.first_looks = {0, append(looks).end()};
    summary_.common_looks = {common_start, summary_.first_looks.end() - common_start};
    return selection;
  }

  Opened open(Selected selected) const {
    Opened opened{
        {.id = std::move(selected.id), .numbers = std::move(selected.numbers), .keys = std::move(selected.keys)}};
    std::set<std::pair<std::string, uint64_t>> known;
    const LookRecorder recorder([&](const Look& look) {
      if (known.emplace(look.path, look.exact).second) append_look(opened.looks, look);
    });
    const SeenFiles::Scope chunk_files({});
    opener_->open(opened.subject, *this);
    opened.chunk_files = chunk_files.taken();
    opened.record = {.stamp = opened.subject.stamp, .mount = recorder.remote_mount()};
    return opened;
  }

  void lay_out(const Subject& model, const Selection& selection) {
    model_ = model;
    settle_rank(spec_, model);
    summary_.spatial_rank = spec_.spatial_rank;
    if (std::ranges::any_of(spec_.sources, &SourceSpec::is_within)) summary_.sampled_words = 2 * summary_.spatial_rank;
    int64_t words = 2 * summary_.spatial_rank + summary_.sampled_words + std::ssize(model.numbers);
    for (size_t i = 0; i < spec_.sources.size(); ++i) {
      CatalogTable::SourceSummary& source = sources_.emplace_back();
      source.is_label = spec_.sources[i].is_label ? 1 : 0;
      source.is_reference = spec_.sources[i].is_reference ? 1 : 0;
      if (spec_.sources[i].is_companion) source.companion_rank = region_of(spec_, model, i).rank();
      words += source.companion_rank;
    }
    summary_.record_bytes = static_cast<int64_t>(sizeof(CatalogTable::Record)) + 8 * words;
    summary_.records = writer_.allocate(selection.size() * summary_.record_bytes);
    int64_t id_bytes = 0;
    for (int64_t i = 0; i < selection.size(); ++i) id_bytes += std::ssize(selection.id(i));
    next_id_ = writer_.allocate(id_bytes).offset;
    writer_.set_hot({summary_.records.offset, summary_.records.size + id_bytes});
    int64_t key_bytes = 0;
    for (int64_t i = 0; i < selection.size(); ++i) key_bytes += std::ssize(selection.at(i).keys);
    next_keys_ = writer_.allocate(key_bytes).offset;
    summary_.subject_looks.offset = writer_.size();
  }

  void write_block(int64_t first, std::vector<Opened>& block) {
    std::vector<std::byte> records;
    std::string ids;
    std::string keys;
    std::string looks;
    for (int64_t number = first; Opened & opened : block) {
      Subject& subject = opened.subject;
      variety_.add_units(subject);
      opener_->settle(subject, model_, *this);
      variety_.add(subject);
      segments_.add(spec_, subject, *this);
      CatalogTable::Record& record = opened.record;
      record.id = {next_id_ + std::ssize(ids), std::ssize(subject.id)};
      record.keys = {next_keys_ + std::ssize(keys), std::ssize(subject.keys)};
      record.looks = {writer_.size() + std::ssize(looks), std::ssize(opened.looks)};
      record.layout = CatalogTable::layout_of(subject);
      record.first_chunk = std::exchange(summary_.chunk_files, summary_.chunk_files + opened.chunk_files);
      append_record(records, record, subject);
      ids += subject.id;
      keys += subject.keys;
      looks += opened.looks;
      summarize(number++, subject);
    }
    writer_.write(summary_.records.offset + first * summary_.record_bytes, records);
    writer_.write(std::exchange(next_id_, next_id_ + std::ssize(ids)), std::as_bytes(std::span(ids)));
    writer_.write(std::exchange(next_keys_, next_keys_ + std::ssize(keys)), std::as_bytes(std::span(keys)));
    append(looks);
  }

  void append_record(std::vector<std::byte>& bytes, const CatalogTable::Record& record, const Subject& subject) const {
    const auto add = [&](const auto& value) { std::ranges::copy(bytes_of_value(value), std::back_inserter(bytes)); };
    add(record);
    for (const int64_t length : subject.shape) add(length);
    for (int axis = 0; axis < subject.shape.rank(); ++axis) add(std::abs(subject.grid.scale[axis]));
    if (summary_.sampled_words > 0) {
      for (const int64_t start : subject.sampled.start) add(start);
      for (const int64_t length : subject.sampled.size) add(length);
    }
    for (size_t i = 0; i < sources_.size(); ++i) {
      if (!spec_.sources[i].is_companion) continue;
      for (const int64_t length : subject.sources[i].arrays.front().spatial_shape()) add(length);
    }
    for (const double number : subject.numbers) add(number);
  }

  void summarize(int64_t number, const Subject& subject) {
    summary_.digest.add(spec_, subject);
    most_further_bytes_ = std::max(most_further_bytes_, opener_->further_bytes(subject));
    const auto dtype_of = [](const SourceArray& array) { return array.volume().info().encoding.value_dtype(); };
    for (size_t i = 0; i < sources_.size(); ++i) {
      CatalogTable::SourceSummary& source = sources_[i];
      if (summary_.chunk_files == 0) source.version.add(version_of(spec_, subject, i));
      for (const SourceArray& array : subject.sources[i].arrays) {
        note_traits(array, source);
        if (source.other_dtype < 0 && dtype_of(array) != dtype_of(model_.sources[i].arrays.front())) {
          source.other_dtype = number;
        }
      }
    }
    for (const Volume* volume : opener_->volumes_of(subject, number == 0)) {
      summary_.mappable_bytes = std::min(kMaxCount, summary_.mappable_bytes + volume->mappable_bytes());
      if (volume->info().access == Access::kUnpacked) {
        summary_.unpacked_bytes =
            std::min(kMaxCount, summary_.unpacked_bytes + volume->info().checked_bytes(volume->name()));
      }
      summary_.working_bytes = std::max(summary_.working_bytes, volume->working_bytes());
    }
  }

  Storage& storage_;
  CatalogSpec spec_;
  int threads_;
  Reporter& reporter_;
  TableWriter& writer_;
  std::optional<SubjectOpener> opener_;
  Subject model_;
  SegmentNumbers segments_;
  Variety variety_{spec_};
  int64_t most_further_bytes_ = 0;
  CatalogTable::Summary summary_;
  std::vector<CatalogTable::SourceSummary> sources_;
  int64_t next_id_ = 0;
  int64_t next_keys_ = 0;

  mutable std::mutex mutex_;
  mutable std::string first_warning_;
  mutable int64_t warnings_ = 0;
};

}  // namespace

void write_catalog(Storage& storage, CatalogSpec spec, int threads, Reporter& reporter, TableWriter& writer) {
  CatalogWriter(storage, std::move(spec), threads, reporter, writer).write();
}

}  // namespace patchfeed
