#include "catalog/selection.h"

#include <cstring>
#include <set>

#include "base/error.h"
#include "catalog/csv.h"
#include "catalog/deal.h"
#include "formats/text_fields.h"

namespace patchfeed {
namespace {

struct Row {
  Selected subject;
  std::string place;  // where the deal is pinned, its fold or part; empty if the cell is blank
};

// A manifest's row is the payload of its id: this, then its numbers, place and group. Other subjects have none.
struct RowHead {
  uint32_t ordinal = 0;
  uint32_t numbers = 0;
  uint32_t place_bytes = 0;
};

std::string payload_of(const Row& row, uint32_t ordinal) {
  const std::vector<double>& numbers = row.subject.numbers;
  const RowHead head{ordinal, static_cast<uint32_t>(numbers.size()), static_cast<uint32_t>(row.place.size())};
  std::string payload(reinterpret_cast<const char*>(&head), sizeof head);
  for (const double& number : numbers) payload.append(reinterpret_cast<const char*>(&number), sizeof number);
  return payload + row.place + (row.subject.group == row.subject.id ? "" : row.subject.group);
}

template <typename T>
T take(std::string_view& payload) {
  T value;
  std::memcpy(&value, payload.data(), sizeof value);
  payload.remove_prefix(sizeof value);
  return value;
}

Row row_at(const NameList& rows, int64_t number) {
  const std::string id(rows.name(number));
  Row row{{id, {}, id}};
  std::string_view payload = rows.payload(number);
  if (payload.empty()) return row;
  const auto head = take<RowHead>(payload);
  for (uint32_t i = 0; i < head.numbers; ++i) row.subject.numbers.push_back(take<double>(payload));
  row.place = payload.substr(0, head.place_bytes);
  if (payload.size() > head.place_bytes) row.subject.group = payload.substr(head.place_bytes);
  return row;
}

// `rows` is sorted, and comes from the manifest.
void refuse_repeats(Storage& storage, const SelectionSpec& spec, const NameList& rows) {
  for (int64_t first = 0; first + 1 < rows.size(); ++first) {
    if (rows.name(first) != rows.name(first + 1)) continue;
    std::set<uint32_t> ordinals;
    for (int64_t i = first; i < rows.size() && rows.name(i) == rows.name(first); ++i) {
      std::string_view payload = rows.payload(i);
      ordinals.insert(take<RowHead>(payload).ordinal);
      if (ordinals.size() > 2) ordinals.erase(*ordinals.rbegin());
    }
    CsvReader table(storage.files.open(storage.roots.expand(spec.manifest)));
    for (uint32_t ordinal = 0; ordinal <= *ordinals.rbegin(); ++ordinal) table.next();
    fail(ErrorCode::kData, "{}: subject {} has an earlier row too; keep one", table.where(), rows.name(first));
  }
}

bool can_be_id(const std::string& id) {
  return id.find('/') == std::string::npos && id != "." && id != ".." && printable(id) == id;
}

void check_id(const std::string& id, const std::string& where) {
  if (can_be_id(id)) return;
  fail(ErrorCode::kData, "{}: '{}' cannot stand for {{id}}; give that part of the path alone, in UTF-8", where, id);
}

GroupKey key_of(const SelectionSpec& spec, const Selected& subject) {
  return spec.group.empty() ? key_of_id(subject.id) : key_of_group(subject.group);
}

// Applies `where`, and notes the rows that a careless hand may have kept out.
class RowFilter {
 public:
  RowFilter(const CsvReader& table, const SelectionSpec& spec) : table_(table) {
    for (const auto& [name, text] : spec.where) conditions_.emplace_back(table.column(name, "subjects.where"), text);
  }

  // Of the table's present row.
  bool keeps() {
    const auto holds = [&](const auto& condition) { return table_.text(condition.first) == condition.second; };
    const auto nearly_holds = [&](const auto& condition) {
      return loosely(table_.text(condition.first)) == loosely(condition.second);
    };
    const auto failed = std::ranges::find_if_not(conditions_, holds);
    if (failed == conditions_.end()) return true;
    if (std::ranges::all_of(conditions_, nearly_holds) && near_misses_++ == 0) {
      first_near_miss_ = fmt::format("{}: has '{}' where subjects.where asks for '{}'", table_.where(),
                                     table_.text(failed->first), failed->second);
    }
    return false;
  }

  void report(const std::string& manifest, ProblemSink sink) const {
    if (near_misses_ == 0) return;
    sink({Problem::Severity::kWarning, "spec", manifest, "",
          fmt::format("{}; such rows ({}) are left out, so spell them alike if they belong", first_near_miss_,
                      near_misses_)});
  }

 private:
  static std::string loosely(const std::string& text) {
    std::string loose = lowercase(text);
    if (loose.ends_with('.')) loose.pop_back();
    return loose;
  }

  const CsvReader& table_;
  std::vector<std::pair<size_t, std::string>> conditions_;
  int64_t near_misses_ = 0;
  std::string first_near_miss_;
};

// Reads the column of a pinned deal, and refuses one that parts a group.
class PinReader {
 public:
  PinReader(const CsvReader& table, const SelectionSpec& spec, int64_t room)
      : table_(table),
        room_(room),
        spec_(spec),
        column_(spec.deal.column.empty() ? 0 : table.column(spec.deal.column, "subjects.deal")) {}

  // Of the table's present row, which has this group.
  std::string place(const std::string& group) {
    if (spec_.deal.column.empty() || table_.is_missing(column_)) return "";
    std::string place = place_in_cell(spec_.deal, table_.text(column_), table_.where());
    if (spec_.group.empty() || group.empty()) return place;
    const auto [known, is_new] = places_.try_emplace(key_of_group(group), place);
    if (is_new) room_ -= 128 + 4 * std::ssize(group);
    if (room_ < 0)
      fail(ErrorCode::kResources, "{}: the groups outgrow the memory budget; raise --memory", table_.where());
    const std::string& earlier = known->second;
    if (earlier == place) return place;
    fail(ErrorCode::kData, "{}: {} '{}' has {} {} here and {} in an earlier row; give all of its rows the same",
         table_.where(), spec_.group, group, spec_.deal.column, place, earlier);
  }

 private:
  const CsvReader& table_;
  int64_t room_;  // bytes of memory
  const SelectionSpec& spec_;
  size_t column_;
  std::map<GroupKey, std::string> places_;
};

// A manifest that only pins a deal does not mean to leave scans out, so this reports the folders' other subjects.
void compare_with_folders(Storage& storage, const CatalogSpec& catalog, const NameList& rows, Heartbeat heartbeat,
                          ProblemSink sink, std::vector<Unpaired>* unpaired) {
  const SelectionSpec& spec = catalog.selection;
  const std::set<std::string> excluded(spec.exclude.begin(), spec.exclude.end());
  NameList ids(storage.budget, spec.manifest);
  std::vector<Unpaired> lacking;
  // The manifest's subjects may open though their folders cannot be listed.
  attempt(
      {}, [](const Problem&) {}, [&] { ids = discover_ids(storage, catalog.sources, heartbeat, {}, &lacking); });
  std::erase_if(lacking, [&](const Unpaired& one) { return !rows.contains(one.id) || excluded.contains(one.id); });
  if (unpaired != nullptr) *unpaired = std::move(lacking);
  FirstNames strangers(8);
  for (int64_t i = 0; i < ids.size(); ++i) {
    const auto id = [&] { return std::string(ids.name(i)); };
    if (!rows.contains(ids.name(i)) && !excluded.contains(id())) strangers.add(id);
  }
  if (strangers.count() == 0) return;
  sink({Problem::Severity::kWarning, "spec", spec.manifest, "",
        fmt::format("{0}: has no row for these subjects, which are in no part: {1}; deal them with patchfeed split "
                    "SPEC --out {0}, or name them in subjects.exclude",
                    spec.manifest, strangers.text())});
}

// Removes the ids of all its rows, whether or not `where` keeps them, from `unmatched`.
NameList read_manifest(Storage& storage, const CatalogSpec& catalog, std::set<std::string>& unmatched,
                       Heartbeat heartbeat, ProblemSink sink, std::vector<Unpaired>* unpaired) {
  const SelectionSpec& spec = catalog.selection;
  CsvReader table(storage.files.open(storage.roots.expand(spec.manifest)), heartbeat);
  // Only the files can tell a first id such as "ann" from a heading.
  if (const std::string& heading = table.header()[table.id_column()];
      !table.names_id() && can_be_id(heading) && is_named_by_id(catalog.sources) &&
      unmatched_ids(storage, catalog.sources, {heading}, heartbeat).empty()) {
    fail(ErrorCode::kData, "{}: has no header; add a first row that names the columns, starting with id",
         table.where());
  }
  RowFilter filter(table, spec);
  PinReader pins(table, spec, storage.budget.unreserved() / 2);
  std::vector<size_t> columns;
  columns.reserve(spec.columns.size());
  for (const std::string& name : spec.columns) columns.push_back(table.column(name, "a field's column"));
  const size_t group = spec.group.empty() ? table.id_column() : table.column(spec.group, "subjects.group");

  NameList rows(storage.budget, spec.manifest);
  for (uint32_t ordinal = 0; table.next(); ++ordinal) {
    heartbeat();
    Row row{{table.text(table.id_column()), {}, table.text(group)}, pins.place(table.text(group))};
    Selected& subject = row.subject;
    unmatched.erase(subject.id);
    if (!filter.keeps()) continue;
    check_id(subject.id, table.where());
    if (subject.group.empty()) fail(ErrorCode::kData, "{}: has no {}; fill it in", table.where(), spec.group);
    for (const size_t column : columns) subject.numbers.push_back(table.number(column));
    rows.add(subject.id, payload_of(row, ordinal));
  }
  rows.sort();
  refuse_repeats(storage, spec, rows);
  filter.report(spec.manifest, sink);
  if (rows.empty() && !spec.where.empty()) {
    fail(ErrorCode::kData, "{}: no row has the text of subjects.where, which leaves no subject; spell the two alike",
         spec.manifest);
  }
  const bool only_pins = !spec.deal.column.empty() && table.header().size() == 2 && spec.where.empty();
  if (only_pins && spec.ids.empty() && is_named_by_id(catalog.sources)) {
    compare_with_folders(storage, catalog, rows, heartbeat, sink, unpaired);
  }
  return rows;
}

void keep_listed(const SelectionSpec& spec, NameList& subjects) {
  const std::set<std::string_view> listed(spec.ids.begin(), spec.ids.end());
  for (const std::string_view id : listed) {
    if (subjects.contains(id)) continue;
    fail(ErrorCode::kData, "{}: has no subject {}{}; add its row, or remove it from subjects.ids", spec.manifest, id,
         spec.where.empty() ? "" : " that subjects.where keeps");
  }
  if (!listed.empty()) subjects.erase_if([&](int64_t i) { return !listed.contains(subjects.name(i)); });
}

void keep_part(const SelectionSpec& spec, NameList& subjects) {
  const DealSpec& deal = spec.deal;
  const int64_t all = subjects.size();
  subjects.erase_if([&](int64_t i) {
    const auto [subject, pinned] = row_at(subjects, i);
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

void require_files(Storage& storage, const CatalogSpec& catalog, std::vector<std::string> ids, std::string_view key,
                   Heartbeat heartbeat) {
  for (const std::string& id : ids) check_id(id, std::string(key));
  ids = unmatched_ids(storage, catalog.sources, std::move(ids), heartbeat);
  if (!ids.empty()) fail(ErrorCode::kData, "{}: there is no subject '{}'; correct or remove it", key, ids.front());
}

}  // namespace

Selected Selection::at(int64_t subject) const { return row_at(rows_, subject).subject; }

std::vector<Selected> Selection::first(int64_t count) const {
  std::vector<Selected> subjects(std::min(count, size()));
  for (int64_t i = 0; i < std::ssize(subjects); ++i) subjects[i] = at(i);
  return subjects;
}

Selection list_subjects(Storage& storage, const CatalogSpec& catalog, Heartbeat heartbeat, ProblemSink sink,
                        std::vector<Unpaired>* unpaired) {
  const SelectionSpec& spec = catalog.selection;
  const bool is_named = is_named_by_id(catalog.sources);
  std::set<std::string> unmatched(spec.exclude.begin(), spec.exclude.end());
  NameList subjects(storage.budget, "subjects.ids");
  if (!spec.manifest.empty()) {
    subjects = read_manifest(storage, catalog, unmatched, heartbeat, sink, unpaired);
    keep_listed(spec, subjects);
  } else {
    for (const std::string& id : spec.ids) {
      check_id(id, "subjects.ids");
      subjects.add(id);
    }
    subjects.sort_unique();
    if (spec.ids.empty()) subjects = discover_ids(storage, catalog.sources, heartbeat, spec.exclude, unpaired);
    std::erase_if(unmatched, [&](const std::string& id) { return subjects.contains(id); });
    // Listing the folders has matched them.
    if (spec.ids.empty() && is_named) unmatched.clear();
  }
  require_files(storage, catalog, {unmatched.begin(), unmatched.end()}, "subjects.exclude", heartbeat);
  const std::set<std::string_view> excluded(spec.exclude.begin(), spec.exclude.end());
  subjects.erase_if([&](int64_t i) { return excluded.contains(subjects.name(i)); });
  if (subjects.empty()) fail(ErrorCode::kData, "subjects: leaves no subject; widen the choice");
  if (!spec.part.empty()) keep_part(spec, subjects);
  if (spec.manifest.empty() && is_named) {
    // Opening finds fault with the ids that stay, but not with those that are excluded or in another part.
    std::vector<std::string> unopened = spec.ids;
    std::erase_if(unopened, [&](const std::string& id) { return subjects.contains(id); });
    require_files(storage, catalog, std::move(unopened), "subjects.ids", heartbeat);
  }
  return Selection(std::move(subjects));
}

std::vector<Selected> select_subjects(Storage& storage, const CatalogSpec& catalog, Heartbeat heartbeat,
                                      ProblemSink sink, std::vector<Unpaired>* unpaired) {
  const Selection selection = list_subjects(storage, catalog, heartbeat, sink, unpaired);
  const int64_t bytes_each = static_cast<int64_t>(sizeof(Selected)) + 2 * std::ssize(selection.id(0));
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
    if (!by_group) return one.id;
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
