#pragma once

#include <atomic>
#include <list>
#include <mutex>
#include <unordered_map>

#include "cache/seen_files.h"
#include "catalog/catalog_table.h"
#include "catalog/subject_opener.h"

namespace patchfeed {

// One stream's subjects that are open: all that it has used if they fit, and else the most recent. Each is as the
// catalog found it, or fails by name. Thread-safe. Make it with make_shared.
class OpenSubjects : public std::enable_shared_from_this<OpenSubjects> {
 public:
  // It reserves memory for `capacity` subjects. If that is not all, it keeps half as many, and callers hold the rest.
  OpenSubjects(Storage& storage, std::shared_ptr<const CatalogTable> table, int64_t capacity);

  // It lives as long as both the pointer and this object do. It may throw NotFetched, and kData if a file has changed.
  std::shared_ptr<const Subject> get(int64_t number);

  [[nodiscard]] bool keeps_all() const { return !all_.empty(); }
  [[nodiscard]] const SubjectOpener& opener() const { return *opener_; }

 private:
  using Entry = std::pair<int64_t, std::shared_ptr<const Subject>>;

  std::shared_ptr<const Subject> find(int64_t number);
  std::shared_ptr<const Subject> open(int64_t number, const CatalogTable::Record& record) const;
  void keep(int64_t number, std::shared_ptr<const Subject>& subject);

  std::shared_ptr<const CatalogTable> table_;
  Budget::Share share_;
  Budget::Share common_share_;
  size_t most_recent_;
  std::shared_ptr<SeenFiles> seen_;  // outlives closed subjects, so that a chunk that was seen stays so
  std::optional<SubjectOpener> opener_;

  std::vector<std::atomic<const Subject*>> all_;  // where all fit, they are found with no lock and no count
  std::mutex mutex_;
  std::list<Entry> recent_;  // the latest first
  std::unordered_map<int64_t, std::list<Entry>::iterator> places_;
};

}  // namespace patchfeed
