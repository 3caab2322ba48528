#include "catalog/selection.h"

#include <set>

#include "base/error.h"
#include "catalog/deal.h"
#include "catalog/subject_rows.h"

namespace patchfeed {
namespace {

using NameSet = std::set<std::string, std::less<>>;

// Without a group, the scans that share an {id} stay together.
GroupKey key_of(const SelectionSpec& spec, const Selected& subject) {
  return spec.group.empty() ? key_of_id(subject.group) : key_of_group(subject.group);
}

// A list may name a subject, or all that share an {id}.
bool is_in(const NameSet& names, const Selected& subject) {
  return names.contains(subject.id) || names.contains(id_value(subject.id, subject.keys));
}

void keep_part(const SelectionSpec& spec, NameList& subjects) {
  const DealSpec& deal = spec.deal;
  const int64_t all = subjects.size();
  subjects.erase_if([&](int64_t i) {
    const auto [subject, pinned, ordinal] = row_at(subjects, i);
    if (deal.column.empty()) {
      return !is_in_part(deal, name_of_place(deal, place_by_key(deal, key_of(spec, subject))), spec.part);
    }
    if (!pinned.empty()) return !is_in_part(deal, pinned, spec.part);
    fail(ErrorCode::kData, "{0}: subject {1} has no {2}; fill it in, or run patchfeed split SPEC --out {0}",
         spec.manifest, subject.id, deal.column);
  });
  if (!subjects.empty()) return;
  if (deal.column.empty()) {
    fail(ErrorCode::kData,
         "subjects: leaves no subject of {} in the part {}; pin a balanced deal with patchfeed split SPEC --out "
         "cases.csv",
         all, spec.part);
  }
  fail(
      ErrorCode::kData,
      "{}: its column {} leaves no subject of {} in the part {}; widen the choice, or deal anew with patchfeed split{}",
      spec.manifest, deal.column, all, spec.part,
      spec.part == "train" ? ", or take statistics over the dataset from a file of patchfeed stats" : "");
}

// For each of the spec's shares, the weight of one of its subjects.
std::vector<double> weights_by_share(const SelectionSpec& spec, const NameList& subjects) {
  std::vector<double> weights(spec.shares.size());
  for (int64_t i = 0; i < subjects.size() && !weights.empty(); ++i) {
    ++weights[static_cast<size_t>(row_at(subjects, i).subject.numbers.back())];
  }
  for (size_t i = 0; const auto& [group, share] : spec.shares) {
    weights[i] = share / std::max(weights[i], 1.0);
    ++i;
  }
  return weights;
}

class Selector {
 public:
  Selector(Storage& storage, const CatalogSpec& catalog, Heartbeat heartbeat, ProblemSink sink,
           std::vector<Unpaired>* unpaired)
      : storage_(storage),
        catalog_(catalog),
        spec_(catalog.selection),
        heartbeat_(heartbeat),
        sink_(sink),
        unpaired_(unpaired),
        finder_(storage, catalog, heartbeat),
        subjects_(storage.budget, "subjects.ids") {}

  Selection run() {
    if (!spec_.manifest.empty()) {
      take_manifest();
    } else if (!spec_.ids.empty()) {
      take_ids();
    } else {
      take_folders();
    }
    require_files({unmatched_.begin(), unmatched_.end()}, "subjects.exclude");
    if (!excluded_.empty())
      subjects_.erase_if([&](int64_t i) { return is_in(excluded_, row_at(subjects_, i).subject); });
    if (subjects_.empty()) fail(ErrorCode::kData, "subjects: leaves no subject; widen the choice");
    if (!spec_.part.empty()) keep_part(spec_, subjects_);
    if (spec_.manifest.empty() && is_named_ && !has_keys_) {
      // Opening finds fault with the ids that stay, but not with those that are excluded or in another part.
      std::vector<std::string> unopened = spec_.ids;
      std::erase_if(unopened, [&](const std::string& id) { return subjects_.contains(id); });
      require_files(std::move(unopened), "subjects.ids");
    }
    if (!has_keys_ && finder_.has_work()) find_keys();
    std::vector<double> weights = weights_by_share(spec_, subjects_);
    return {std::move(subjects_), std::move(models_), std::move(weights)};
  }

 private:
  void take(Discovered found) {
    subjects_ = std::move(found.subjects);
    models_ = std::move(found.models);
    has_keys_ = true;
  }

  void take_folders() {
    take(discover(storage_, catalog_.sources, heartbeat_, {.excluded = spec_.exclude, .unpaired = unpaired_}));
    // Listing the folders has matched them.
    std::erase_if(unmatched_, [&](const std::string& id) { return is_named_ || subjects_.contains(id); });
  }

  void take_ids() {
    for (const std::string& id : spec_.ids) check_id(id, "subjects.ids");
    if (needs_listing(catalog_.sources)) {
      const auto wants = [&](std::string_view name, std::string_view id) {
        return listed_.contains(name) || listed_.contains(id);
      };
      take(discover_among(wants));
      if (const std::optional<std::string> id = first_unmet_id()) {
        fail(ErrorCode::kData, "subjects.ids: there is no subject '{}'; correct or remove it", *id);
      }
      return;
    }
    for (const std::string& id : listed_) subjects_.add(id);
    std::erase_if(unmatched_, [&](const std::string& id) { return subjects_.contains(id); });
  }

  void take_manifest() {
    ManifestRows read = read_manifest(storage_, catalog_, unmatched_, finder_, heartbeat_, sink_);
    subjects_ = std::move(read.rows);
    if (read.only_pins && spec_.ids.empty() && is_named_ && !read.fills_paths) compare_with_folders();
    if (!read.fills_paths && needs_listing(catalog_.sources)) join_with_folders();
    if (listed_.empty()) return;
    subjects_.erase_if([&](int64_t i) { return !is_in(listed_, row_at(subjects_, i).subject); });
    if (const std::optional<std::string> id = first_unmet_id()) {
      fail(ErrorCode::kData, "{}: has no subject {}{}; add its row, or remove it from subjects.ids", spec_.manifest,
           *id, spec_.where.empty() ? "" : " that subjects.where keeps");
    }
  }

  // Opening reports the files that they lack.
  Discovered discover_among(const std::function<bool(std::string_view, std::string_view)>& wants) {
    std::vector<Unpaired> lacking;
    const auto counts = [&](std::string_view name, std::string_view id) {
      return wants(name, id) && !excluded_.contains(name) && !excluded_.contains(id);
    };
    return discover(storage_, catalog_.sources, heartbeat_, {.wants = counts, .unpaired = &lacking});
  }

  // The first of `ids` that is none of the subjects, nor excluded while the folders were listed.
  [[nodiscard]] std::optional<std::string> first_unmet_id() const {
    NameSet unmet = listed_;
    for (int64_t i = 0; i < subjects_.size(); ++i) {
      const Selected subject = row_at(subjects_, i).subject;
      unmet.erase(subject.id);
      unmet.erase(std::string(id_value(subject.id, subject.keys)));
    }
    if (has_keys_) std::erase_if(unmet, [&](const std::string& id) { return excluded_.contains(id); });
    return unmet.empty() ? std::nullopt : std::optional(*unmet.begin());
  }

  // Each row stands for all the scans that have its {id}.
  void join_with_folders() {
    const NameList rows = std::exchange(subjects_, NameList(storage_.budget, spec_.manifest));
    Discovered found = discover_among([&](std::string_view, std::string_view id) { return rows.contains(id); });
    std::vector<bool> is_met(rows.size());
    for (int64_t i = 0; i < found.subjects.size(); ++i) {
      const std::string_view keys = found.subjects.payload(i);
      const int64_t number = rows.find(id_value(found.subjects.name(i), keys)).value_or(0);
      is_met[number] = true;
      SubjectRow row = row_at(rows, number);
      row.subject.id = found.subjects.name(i);
      row.subject.keys = keys;
      add_row(subjects_, row);
    }
    // The others stay for opening to report, unless their scans may all have been excluded one by one.
    for (int64_t i = 0; i < rows.size(); ++i) {
      const std::string start = std::string(rows.name(i)) + "_";
      const auto scan = excluded_.lower_bound(start);
      if (!is_met[i] && (scan == excluded_.end() || !scan->starts_with(start))) add_row(subjects_, row_at(rows, i));
    }
    subjects_.sort();
    models_ = std::move(found.models);
    has_keys_ = true;
  }

  // A manifest that only pins a deal does not mean to leave scans out, so this reports the folders' other subjects.
  void compare_with_folders() {
    NameList found(storage_.budget, spec_.manifest);
    std::vector<Unpaired> lacking;
    // The manifest's subjects may open though their folders cannot be listed.
    attempt(
        {}, [](const Problem&) {},
        [&] { found = discover(storage_, catalog_.sources, heartbeat_, {.unpaired = &lacking}).subjects; });
    const auto subject_at = [&](int64_t i) { return row_at(found, i).subject; };
    std::erase_if(lacking, [&](const Unpaired& one) {
      const Selected subject = subject_at(found.find(one.id).value_or(0));
      return !subjects_.contains(subject.group) || is_in(excluded_, subject);
    });
    if (unpaired_ != nullptr) *unpaired_ = std::move(lacking);
    FirstNames strangers(8);
    for (int64_t i = 0; i < found.size(); ++i) {
      if (subjects_.contains(id_value(found.name(i), found.payload(i))) || is_in(excluded_, subject_at(i))) continue;
      strangers.add([&] { return std::string(found.name(i)); });
    }
    if (strangers.count() == 0) return;
    sink_({Problem::Severity::kWarning, "spec", spec_.manifest, "",
           fmt::format("{0}: has no row for these subjects, which are in no part: {1}; deal them with patchfeed split "
                       "SPEC --out {0}, or name them in subjects.exclude",
                       spec_.manifest, strangers.text())});
  }

  void find_keys() {
    const NameList rows = std::exchange(subjects_, NameList(storage_.budget, "subjects"));
    for (int64_t i = 0; i < rows.size(); ++i) {
      heartbeat_();
      SubjectRow row = row_at(rows, i);
      row.subject.keys = finder_.complete(row.subject.id, row.subject.keys);
      add_row(subjects_, row);
    }
    models_ = finder_.models();
  }

  void require_files(std::vector<std::string> ids, std::string_view key) {
    for (const std::string& id : ids) check_id(id, std::string(key));
    ids = unmatched_ids(storage_, catalog_.sources, std::move(ids), heartbeat_);
    if (!ids.empty()) fail(ErrorCode::kData, "{}: there is no subject '{}'; correct or remove it", key, ids.front());
  }

  Storage& storage_;
  const CatalogSpec& catalog_;
  const SelectionSpec& spec_;
  Heartbeat heartbeat_;
  ProblemSink sink_;
  std::vector<Unpaired>* unpaired_;
  KeyFinder finder_;
  NameList subjects_;
  std::string models_;
  bool has_keys_ = false;  // listing the folders has given the subjects their PathKeys
  const bool is_named_ = is_named_by_id(catalog_.sources);
  const NameSet listed_{spec_.ids.begin(), spec_.ids.end()};
  const NameSet excluded_{spec_.exclude.begin(), spec_.exclude.end()};
  std::set<std::string> unmatched_{spec_.exclude.begin(), spec_.exclude.end()};
};

}  // namespace

Selected Selection::at(int64_t subject) const {
  Selected selected = row_at(rows_, subject).subject;
  if (has_absent(selected.keys)) selected.keys += models_;
  if (!weights_.empty()) selected.numbers.back() = weights_[static_cast<size_t>(selected.numbers.back())];
  return selected;
}

std::vector<Selected> Selection::first(int64_t count) const {
  std::vector<Selected> subjects(std::min(count, size()));
  for (int64_t i = 0; i < std::ssize(subjects); ++i) subjects[i] = at(i);
  return subjects;
}

Selection list_subjects(Storage& storage, const CatalogSpec& catalog, Heartbeat heartbeat, ProblemSink sink,
                        std::vector<Unpaired>* unpaired) {
  return Selector(storage, catalog, heartbeat, sink, unpaired).run();
}

std::vector<Selected> select_subjects(Storage& storage, const CatalogSpec& catalog, Heartbeat heartbeat,
                                      ProblemSink sink, std::vector<Unpaired>* unpaired) {
  const Selection selection = list_subjects(storage, catalog, heartbeat, sink, unpaired);
  const int64_t bytes_each =
      static_cast<int64_t>(sizeof(Selected)) + 2 * std::ssize(selection.id(0)) + std::ssize(selection.at(0).keys);
  const Budget::Share share =
      storage.budget.reserve(selection.size() * bytes_each, fmt::format("a list of {} subjects", selection.size()));
  return selection.first(selection.size());
}

void require_unseen(Storage& storage, const CatalogSpec& held_out, const std::string& part, const CatalogSpec& training,
                    Heartbeat heartbeat) {
  const auto quiet = [](const Problem&) {};
  const std::string& group = held_out.selection.group;
  const bool by_group = !group.empty() && group == training.selection.group;
  const auto key = [&](const Selected& one) {
    if (!by_group) return std::string(id_value(one.id, one.keys));
    const GroupKey codes = key_of_group(one.group);
    return std::string(reinterpret_cast<const char*>(codes.data()), codes.size() * sizeof(char32_t));
  };
  NameList seen(storage.budget, "parts.train");
  {
    const Selection trained = list_subjects(storage, training, heartbeat, quiet);
    for (int64_t i = 0; i < trained.size(); ++i) seen.add(key(trained.at(i)));
  }
  seen.sort();
  const Selection own = list_subjects(storage, held_out, heartbeat, quiet);
  FirstNames shared(8);
  for (int64_t i = 0; i < own.size(); ++i) {
    if (seen.contains(key(own.at(i)))) shared.add([&] { return std::string(own.id(i)); });
  }
  if (shared.count() == 0) return;
  fail(ErrorCode::kData,
       "parts.{}: these subjects{} are in the part train too: {}; keep the two apart with folds or split in the "
       "spec's own subjects, or with exclude or sampler.region",
       part, by_group ? " or their groups" : "", shared.text());
}

}  // namespace patchfeed
