#include "catalog/subject_rows.h"

#include <cmath>
#include <cstring>
#include <map>

#include "base/error.h"
#include "base/url.h"
#include "catalog/deal.h"
#include "catalog/manifest.h"
#include "formats/text_fields.h"

namespace patchfeed {
namespace {

// A row's payload is this, then its numbers, place, group and keys.
struct RowHead {
  uint32_t zero = 0;  // which no PathKeys start with
  uint32_t ordinal = 0;
  uint32_t numbers = 0;
  uint32_t place_bytes = 0;
  uint32_t group_bytes = 0;
};

template <typename T>
T take(std::string_view& payload) {
  T value;
  std::memcpy(&value, payload.data(), sizeof value);
  payload.remove_prefix(sizeof value);
  return value;
}

bool can_be_id(const std::string& id) {
  return id.find('/') == std::string::npos && id != "." && id != ".." && printable(id) == id;
}

// Applies `where`, and notes the rows that a careless hand may have kept out.
class RowFilter {
 public:
  RowFilter(const Manifest& table, const SelectionSpec& spec) : table_(table) {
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

  const Manifest& table_;
  std::vector<std::pair<size_t, std::string>> conditions_;
  int64_t near_misses_ = 0;
  std::string first_near_miss_;
};

// Reads the column of a pinned deal, and refuses one that parts a group.
class PinReader {
 public:
  PinReader(const Manifest& table, const SelectionSpec& spec, bool ids_repeat, int64_t room)
      : table_(table),
        has_groups_(ids_repeat || !spec.group.empty()),
        room_(room),
        spec_(spec),
        column_(spec.deal.column.empty() ? 0 : table.column(spec.deal.column, "subjects.deal")) {}

  // Of the table's present row, which has this group.
  std::string place(const std::string& group) {
    if (spec_.deal.column.empty() || table_.is_missing(column_)) return "";
    std::string place = place_in_cell(spec_.deal, table_.text(column_), table_.where());
    const GroupKey key = spec_.group.empty() ? key_of_id(group) : key_of_group(group);
    if (!has_groups_ || group.empty()) {
      count(key, place, true);
      return place;
    }
    const auto [known, is_new] = places_.try_emplace(key, place);
    count(key, place, is_new);
    if (is_new) room_ -= 128 + 4 * std::ssize(group);
    if (room_ < 0)
      fail(ErrorCode::kResources, "{}: the groups outgrow the memory budget; raise --memory", table_.where());
    const std::string& earlier = known->second;
    if (earlier == place) return place;
    fail(ErrorCode::kData, "{}: {} '{}' has {} {} here and {} in an earlier row; give all of its rows the same",
         table_.where(), spec_.group.empty() ? "id" : spec_.group, group, spec_.deal.column, place, earlier);
  }

  // After the last row. The column decides, so folds or shares that were edited since would pass unnoticed.
  void compare_with_spec(ProblemSink sink) const {
    const DealSpec& deal = spec_.deal;
    if (all_.rows == 0 || is_dealt_by_key_) return;
    if (highest_fold_ + 1 < deal.folds) {
      fail(ErrorCode::kData,
           "{0}: its column {1} pins {2} folds, but subjects.folds is {3}; set that to {2} or remove it, or delete the "
           "column and deal anew with patchfeed split",
           spec_.manifest, deal.column, highest_fold_ + 1, deal.folds);
    }
    double total = 0;
    for (const auto& [name, share] : deal.split) total += share;
    for (const auto& [name, share] : deal.split) {
      const Size size = parts_.contains(name) ? parts_.at(name) : Size();
      // A deal gives exact shares of either the groups or the subjects, but for rounding and strata.
      const auto is_off = [due = share / total](int64_t own, int64_t all) {
        return std::abs(static_cast<double>(own) - due * static_cast<double>(all)) >
               1.5 + 0.03 * static_cast<double>(all);
      };
      if (!is_off(size.rows, all_.rows) || !is_off(size.groups, all_.groups)) continue;
      return sink(
          {Problem::Severity::kWarning, "spec", spec_.manifest, "",
           fmt::format("{}: its column {} pins {} of {} subjects in {}, whatever share subjects.split gives it; "
                       "to change that, delete the column and deal anew with patchfeed split",
                       spec_.manifest, deal.column, size.rows, all_.rows, name)});
    }
  }

 private:
  struct Size {
    int64_t rows = 0;
    int64_t groups = 0;
  };

  void count(const GroupKey& key, const std::string& place, bool is_new_group) {
    const DealSpec& deal = spec_.deal;
    if (deal.folds == 0 && deal.split.empty()) return;
    const auto add_to = [&](Size& size) { size = {size.rows + 1, size.groups + (is_new_group ? 1 : 0)}; };
    add_to(all_);
    if (deal.fold) {
      highest_fold_ = std::max(highest_fold_, *parse_number<int64_t>(place));
    } else {
      add_to(parts_[place]);
    }
    is_dealt_by_key_ = is_dealt_by_key_ && name_of_place(deal, place_by_key(deal, key)) == place;
  }

  Size all_;
  std::map<std::string, Size> parts_;
  int64_t highest_fold_ = 0;
  bool is_dealt_by_key_ = true;  // as the spec would without the column, which may leave any sizes
  const Manifest& table_;
  bool has_groups_;
  int64_t room_;  // bytes of memory
  const SelectionSpec& spec_;
  size_t column_;
  std::map<GroupKey, std::string> places_;
};

// Reads the column of the subjects' weights.
class WeightReader {
 public:
  WeightReader(Manifest& table, const SelectionSpec& spec)
      : table_(table), spec_(spec), column_(table.column(spec.weight, "sampler.subject_weights")) {
    for (const auto& [group, share] : spec.shares) {
      unseen_.insert(group);
      groups_.push_back(group);
    }
  }

  // These two are of the table's present row.
  void note() { unseen_.erase(table_.text(column_)); }
  double number() {
    const std::string& cell = table_.text(column_);
    if (!groups_.empty()) {
      const auto found = std::ranges::lower_bound(groups_, cell);
      if (found != groups_.end() && *found == cell) return static_cast<double>(found - groups_.begin());
      fail(ErrorCode::kData, "{}: {} is '{}', which is none of {}; give it a share in sampler.subject_weights",
           table_.where(), spec_.weight, cell, list_text(groups_));
    }
    const double weight = number_in_cell(cell) ? table_.number(column_) : -1;
    if (weight >= 0 && weight <= 1e15) return weight;
    fail(ErrorCode::kData,
         "{}: {} is '{}', which is no weight; give a number from 0 to 1e15, or each group a share in "
         "sampler.subject_weights.shares",
         table_.where(), spec_.weight, cell);
  }

  void require_all_seen() const {
    if (unseen_.empty()) return;
    fail(ErrorCode::kData, "{}: no row has the {} '{}'; correct or remove it in sampler.subject_weights.shares",
         spec_.manifest, spec_.weight, *unseen_.begin());
  }

 private:
  Manifest& table_;
  const SelectionSpec& spec_;
  size_t column_;
  std::vector<std::string> groups_;
  std::set<std::string> unseen_;
};

// Reads the columns that fill the paths.
class KeyReader {
 public:
  KeyReader(Manifest& table, const CatalogSpec& catalog, Budget& budget, Heartbeat heartbeat) : table_(table) {
    const std::vector<std::string> keys = further_keys(catalog.sources);
    const bool has_none = std::ranges::none_of(keys, [&](const std::string& key) { return table.has_column(key); });
    if (has_none && std::ranges::all_of(keys, [&](const auto& key) { return stands_beside_id(catalog, key); })) return;
    for (const std::string& key : keys) {
      columns_.push_back({key, table.column(key, "{" + key + "} in a path"), stands_beside_id(catalog, key)});
    }
    if (std::ranges::none_of(columns_, &Column::is_beside_id)) return;
    NameList ids(budget, catalog.selection.manifest);
    for (; table.next(); heartbeat()) ids.add(table.text(table.id_column()));
    table.rewind();
    const int64_t rows = ids.size();
    ids.sort_unique();
    ids_repeat_ = ids.size() < rows;
  }

  [[nodiscard]] bool fills_paths() const { return !columns_.empty(); }
  // Rows then differ by the keys beside {id}, which join their names.
  [[nodiscard]] bool ids_repeat() const { return ids_repeat_; }

  // The table's present row, with its name and keys.
  [[nodiscard]] Selected subject() const {
    Selected subject{table_.text(table_.id_column())};
    PathKeys keys;
    if (ids_repeat_) keys.set(kIdKey, subject.id);
    for (const Column& column : columns_) {
      const std::string& cell = table_.text(column.number);
      if (table_.is_missing(column.number)) continue;
      keys.set(column.key, without_secrets(cell));
      if (ids_repeat_ && column.is_beside_id) subject.id += "_" + cell;
    }
    subject.keys = keys.packed();
    return subject;
  }

 private:
  struct Column {
    std::string key;
    size_t number = 0;
    bool is_beside_id = false;
  };

  static bool stands_beside_id(const CatalogSpec& catalog, const std::string& key) {
    return std::ranges::any_of(catalog.sources, [&](const SourceSpec& source) {
      return std::ranges::any_of(source.paths, [&](const std::string& path) {
        const std::vector<std::string> keys = keys_in(path);
        return std::ranges::count(keys, key) > 0 && std::ranges::count(keys, kIdKey) > 0;
      });
    });
  }

  const Manifest& table_;
  std::vector<Column> columns_;
  bool ids_repeat_ = false;
};

// `rows` is sorted, and comes from the table.
void refuse_repeats(Manifest& table, const NameList& rows) {
  for (int64_t first = 0; first + 1 < rows.size(); ++first) {
    if (rows.name(first) != rows.name(first + 1)) continue;
    std::set<uint32_t> ordinals;
    for (int64_t i = first; i < rows.size() && rows.name(i) == rows.name(first); ++i) {
      ordinals.insert(row_at(rows, i).ordinal);
      if (ordinals.size() > 2) ordinals.erase(*ordinals.rbegin());
    }
    table.rewind();
    for (uint32_t ordinal = 0; ordinal <= *ordinals.rbegin(); ++ordinal) table.next();
    fail(ErrorCode::kData, "{}: subject {} has an earlier row too; keep one", table.where(), rows.name(first));
  }
}

// Only the files can tell a first id such as "ann" from a heading.
void require_header(Storage& storage, const CatalogSpec& catalog, const Manifest& table, Heartbeat heartbeat) {
  const std::string& heading = table.header()[table.id_column()];
  if (table.names_id() || !can_be_id(heading) || !is_named_by_id(catalog.sources)) return;
  if (!unmatched_ids(storage, catalog.sources, {heading}, heartbeat).empty()) return;
  fail(ErrorCode::kData, "{}: has no header; add a first row that names the columns, starting with id", table.where());
}

// Taking them all would train on the subjects that the datalist holds out.
void require_section(const SelectionSpec& spec, const Manifest& table) {
  const auto tells = [](const std::string& name) {
    return plain_name(name) == "section" || plain_name(name) == "part";
  };
  if (table.sections().size() < 2 || tells(spec.deal.column) || !spec.ids.empty() ||
      std::ranges::any_of(spec.where, [&](const auto& condition) { return tells(condition.first); })) {
    return;
  }
  fail(ErrorCode::kData,
       "{}: has the sections {}; choose one with subjects.where: {{section: {}}}, or make them the parts with "
       "subjects.deal: part",
       spec.manifest, list_text(table.sections()), table.sections().front());
}

}  // namespace

void add_row(NameList& rows, const SubjectRow& row) {
  const Selected& subject = row.subject;
  const std::string group = subject.group == id_value(subject.id, subject.keys) ? "" : subject.group;
  const RowHead head{0, row.ordinal, static_cast<uint32_t>(subject.numbers.size()),
                     static_cast<uint32_t>(row.place.size()), static_cast<uint32_t>(group.size())};
  std::string payload(reinterpret_cast<const char*>(&head), sizeof head);
  for (const double& number : subject.numbers) payload.append(reinterpret_cast<const char*>(&number), sizeof number);
  rows.add(subject.id, payload + row.place + group + subject.keys);
}

SubjectRow row_at(const NameList& rows, int64_t number) {
  SubjectRow row{{std::string(rows.name(number))}};
  Selected& subject = row.subject;
  std::string_view payload = rows.payload(number);
  if (payload.starts_with('\0')) {
    const auto head = take<RowHead>(payload);
    row.ordinal = head.ordinal;
    for (uint32_t i = 0; i < head.numbers; ++i) subject.numbers.push_back(take<double>(payload));
    row.place = payload.substr(0, head.place_bytes);
    subject.group = payload.substr(head.place_bytes, head.group_bytes);
    payload.remove_prefix(head.place_bytes + head.group_bytes);
  }
  subject.keys = payload;
  if (subject.group.empty()) subject.group = id_value(subject.id, subject.keys);
  return row;
}

void check_id(const std::string& id, const std::string& where) {
  if (can_be_id(id)) return;
  fail(ErrorCode::kData, "{}: '{}' cannot stand for {{id}}; give that part of the path alone, in UTF-8", where, id);
}

ManifestRows read_manifest(Storage& storage, const CatalogSpec& catalog, std::set<std::string>& unmatched,
                           KeyFinder& finder, Heartbeat heartbeat, ProblemSink sink) {
  const SelectionSpec& spec = catalog.selection;
  Manifest table(storage, spec.manifest, further_keys(catalog.sources), heartbeat);
  require_header(storage, catalog, table, heartbeat);
  require_section(spec, table);
  const KeyReader keys(table, catalog, storage.budget, heartbeat);
  RowFilter filter(table, spec);
  PinReader pins(table, spec, keys.ids_repeat(), storage.budget.unreserved() / 2);
  std::optional<WeightReader> weights;
  if (!spec.weight.empty()) weights.emplace(table, spec);
  std::vector<size_t> columns;
  columns.reserve(spec.columns.size());
  for (const std::string& name : spec.columns) columns.push_back(table.column(name, "a field's column"));
  const size_t group = spec.group.empty() ? table.id_column() : table.column(spec.group, "subjects.group");

  ManifestRows read{NameList(storage.budget, spec.manifest), keys.fills_paths()};
  const bool finds_keys = keys.fills_paths() || !needs_listing(catalog.sources);
  for (uint32_t ordinal = 0; table.next(); ++ordinal) {
    heartbeat();
    SubjectRow row{keys.subject(), pins.place(table.text(group)), ordinal};
    Selected& subject = row.subject;
    subject.group = table.text(group);
    unmatched.erase(subject.id);
    unmatched.erase(table.text(table.id_column()));
    if (weights) weights->note();
    if (finds_keys && can_be_id(subject.id)) finder.offer_as_model(subject.id, subject.keys);
    if (!filter.keeps()) continue;
    check_id(subject.id, table.where());
    if (subject.group.empty()) fail(ErrorCode::kData, "{}: has no {}; fill it in", table.where(), spec.group);
    for (const size_t column : columns) subject.numbers.push_back(table.number(column));
    if (weights) subject.numbers.push_back(weights->number());
    add_row(read.rows, row);
  }
  read.rows.sort();
  refuse_repeats(table, read.rows);
  if (weights) weights->require_all_seen();
  pins.compare_with_spec(sink);
  filter.report(spec.manifest, sink);
  if (read.rows.empty() && !spec.where.empty()) {
    fail(
        ErrorCode::kData,
        "{}: no row has the text of subjects.where, which leaves no subject; spell the two alike, and save the file as "
        "UTF-8",
        spec.manifest);
  }
  read.only_pins = !spec.deal.column.empty() && table.header().size() == 2 && spec.where.empty();
  return read;
}

}  // namespace patchfeed
