#include "catalog/open_subjects.h"

#include "base/error.h"
#include "catalog/look_log.h"

namespace patchfeed {
namespace {

// The catalog has given the warnings.
constexpr auto kRefuseErrors = [](const Problem& problem) {
  if (problem.is_error()) throw Error(problem.code, problem.message);
};

// Runs `open`. A file that has changed is the better explanation of whatever else that finds wrong.
void open_unchanged(const Table& table, const ByteRange& log, FunctionRef<void()> open) {
  std::vector<Look> looks;
  const LookRecorder recorder([&](Look look) { looks.push_back(std::move(look)); });
  try {
    open();
  } catch (const Error&) {
    require_same_files(table, log, std::move(looks));
    throw;
  }
  require_same_files(table, log, std::move(looks));
}

}  // namespace

OpenSubjects::OpenSubjects(Storage& storage, std::shared_ptr<const CatalogTable> table, int64_t capacity)
    : table_(std::move(table)),
      share_(storage.budget.reserve(capacity * table_->summary().bytes_per_subject,
                                    fmt::format("holding {} subjects open", capacity))),
      most_recent_(capacity / 2),
      seen_(std::make_shared<SeenFiles>(table_->summary().chunk_files)),
      all_(capacity == table_->summary().subjects ? capacity : 0) {
  const SeenFiles::Scope chunk_files({seen_, 0});
  open_unchanged(table_->table(), table_->summary().common_looks,
                 [&] { opener_.emplace(storage, table_->spec(), kRefuseErrors, SubjectOpener::Stamps::kNo); });
  int64_t held = 0;
  for (Volume* volume : opener_->common_volumes()) {
    volume->prepare([] {});
    held += volume->info().held_bytes;
  }
  if (held > 0) common_share_ = storage.budget.reserve(held, "the arrays that serve every subject");
}

std::shared_ptr<const Subject> OpenSubjects::get(int64_t number) {
  if (std::shared_ptr<const Subject> subject = find(number)) return subject;
  const CatalogTable::Record record = table_->record(number);
  // Even a local header may have to wait, for memory or for a library's lock.
  if (NonBlocking::active()) {
    throw NotFetched(ReadPlan::Lookup{record.mount, [weak = weak_from_this(), number] {
                                        if (const auto self = weak.lock()) self->get(number);
                                        return std::shared_ptr<const File>();
                                      }});
  }
  std::shared_ptr<const Subject> subject = open(number, record);
  keep(number, subject);
  return subject;
}

std::shared_ptr<const Subject> OpenSubjects::find(int64_t number) {
  if (keeps_all()) return {std::shared_ptr<const Subject>(), all_[number].load(std::memory_order_acquire)};
  const std::lock_guard lock(mutex_);
  const auto place = places_.find(number);
  if (place == places_.end()) return nullptr;
  recent_.splice(recent_.begin(), recent_, place->second);
  return place->second->second;
}

std::shared_ptr<const Subject> OpenSubjects::open(int64_t number, const CatalogTable::Record& record) const {
  auto subject = std::make_shared<Subject>(
      Subject{.id = table_->table().text(record.id), .numbers = table_->numbers(number), .stamp = record.stamp});
  if (record.keys.size > 0) subject->keys = table_->table().text(record.keys);
  const SeenFiles::Scope chunk_files({seen_, record.first_chunk});
  open_unchanged(table_->table(), record.looks, [&] {
    opener_->open(*subject, kRefuseErrors);
    opener_->settle(*subject, *subject, kRefuseErrors);
  });
  if (CatalogTable::layout_of(*subject) != record.layout) {
    std::vector<std::string> names;
    for (const Volume* volume : opener_->volumes_of(*subject, true)) names.push_back(volume->name());
    fail_changed_since_opening(list_text(names));
  }
  for (Volume* volume : opener_->volumes_of(*subject, false)) volume->prepare([] {});
  return subject;
}

// If another thread was quicker, `subject` becomes its one.
void OpenSubjects::keep(int64_t number, std::shared_ptr<const Subject>& subject) {
  std::shared_ptr<const Subject> closed;  // outlives the lock, since closing takes a while
  const std::lock_guard lock(mutex_);
  if (const auto place = places_.find(number); place != places_.end()) {
    closed = std::exchange(subject, place->second->second);
    return;
  }
  recent_.emplace_front(number, subject);
  places_[number] = recent_.begin();
  if (keeps_all()) {
    all_[number].store(subject.get(), std::memory_order_release);
  } else if (recent_.size() > most_recent_) {
    closed = std::move(recent_.back().second);
    places_.erase(recent_.back().first);
    recent_.pop_back();
  }
}

}  // namespace patchfeed
