#include "inspection/pinned_deal.h"

#include "base/error.h"
#include "catalog/manifest.h"
#include "formats/text_fields.h"

namespace patchfeed {
namespace {

// The most that a table takes for each byte of its file, whose cells may be as short as one.
constexpr int64_t kBytesPerByte = 24;

std::string cell_text(const std::string& cell, bool is_text) {
  if (!is_text && cell.find_first_of(",;\t|\"\r\n") == std::string::npos) return cell;
  std::string text = "\"";
  for (const char c : cell) text.append(c == '"' ? 2 : 1, c);
  return text + '"';
}

}  // namespace

bool fits_manifest(const std::string& id) {
  return printable(id) == id && trim(id) == id && !id.starts_with("\u00a0") && !id.ends_with("\u00a0");
}

DealTable::DealTable(DealSpec deal) : deal_(std::move(deal)), header_{"id", deal_.column} {}

DealTable::DealTable(Storage& storage, const std::string& path, DealSpec deal,
                     const std::vector<std::string>& path_keys)
    : deal_(std::move(deal)), name_(path) {
  const std::shared_ptr<const File> file = storage.files.open(storage.roots.expand(path));
  const auto heartbeat = [] {};
  Manifest table(storage, path, path_keys, heartbeat);
  was_datalist_ = !table.sections().empty();
  share_ = storage.budget.reserve(kBytesPerByte * file->size(), "the rows of " + path);
  const CsvHeader layout = was_datalist_ ? CsvHeader() : find_header(file);
  const std::string start = file->read_text(0, 2);
  delimiter_ = layout.delimiter;
  has_title_ = layout.line > 1;
  has_mark_ = start == "\xef\xbb" || start == "\xff\xfe" || start == "\xfe\xff";
  header_ = table.header();
  id_column_ = table.id_column();
  was_dealt_ = std::ranges::count(header_, plain_name(deal_.column), plain_name) > 0;
  deal_column_ = was_dealt_ ? table.column(deal_.column, "subjects.deal") : header_.size();
  if (!was_dealt_) header_.push_back(deal_.column);
  while (table.next()) {
    Row& row = rows_.emplace_back(header_.size());
    for (size_t i = 0; i < table.header().size(); ++i) row[i] = table.text(i);
    ids_.insert(row[id_column_]);
    if (!was_dealt_) continue;
    row[deal_column_] = table.is_missing(deal_column_) ? "" : place_in_cell(deal_, row[deal_column_], table.where());
  }
}

void DealTable::add(const std::string& id) {
  if (!fits_manifest(id)) {
    fail(ErrorCode::kData,
         "subject '{}': a manifest cannot hold this id; rename its files in UTF-8, with no space at either end", id);
  }
  if (ids_.insert(id).second) rows_.emplace_back(header_.size())[id_column_] = id;
}

void DealTable::keep_places_of(const DealTable& earlier) {
  if (!earlier.was_dealt_) {
    fail(ErrorCode::kData, "{}: exists, and has no column '{}' of an earlier deal; move it, or choose another --out",
         earlier.name_, deal_.column);
  }
  const std::map<std::string, std::string> kept = earlier.places();
  for (Row& row : rows_) {
    const auto place = kept.find(row[id_column_]);
    if (row[deal_column_].empty() && place != kept.end()) row[deal_column_] = place->second;
  }
}

size_t DealTable::column(const std::string& name, std::string_view key) const {
  const size_t number = std::ranges::find(header_, plain_name(name), plain_name) - header_.begin();
  if (number < header_.size()) return number;
  if (name_.empty()) fail(ErrorCode::kData, "{}: names a column, but the spec has no subjects.manifest; add one", key);
  fail(ErrorCode::kData, "{}: has no column '{}', for {}; its columns are {}", name_, name, key, list_text(header_));
}

std::optional<int64_t> DealTable::place_of(const Row& row) const {
  const std::string& cell = row[deal_column_];
  if (cell.empty()) return std::nullopt;
  return deal_.fold ? parse_number<int64_t>(cell) : std::distance(deal_.split.begin(), deal_.split.find(cell));
}

GroupKey DealTable::key_of(const Row& row, const Options& options) const {
  return options.group.empty() ? key_of_id(row[id_column_])
                               : key_of_group(row[column(options.group, "subjects.group")]);
}

void DealTable::deal_rows(const std::vector<const Row*>& rows, const Options& options,
                          std::map<GroupKey, int64_t>& places) const {
  const size_t name_column = options.group.empty() ? id_column_ : column(options.group, "subjects.group");
  const size_t stratum_column = options.stratify.empty() ? 0 : column(options.stratify, "--stratify");
  std::vector<const Row*> by_name = rows;
  std::ranges::sort(by_name, {}, [&](const Row* row) -> const std::string& { return (*row)[name_column]; });
  std::vector<Group> groups;
  std::map<GroupKey, size_t> numbers;
  std::map<std::pair<size_t, GroupKey>, int64_t> votes;
  for (const Row* row : by_name) {
    const auto [entry, is_new] = numbers.try_emplace(key_of(*row, options), groups.size());
    if (is_new) groups.push_back({entry->first});
    const size_t number = entry->second;
    Group& group = groups[number];
    ++group.subjects;
    if (const auto place = places.find(group.key); place != places.end()) group.place = place->second;
    if (options.stratify.empty()) continue;
    // A group has the stratum of most of its subjects.
    const GroupKey stratum = key_of_group((*row)[stratum_column]);
    const int64_t for_own = ++votes[{number, stratum}];
    if (for_own > votes[{number, group.stratum}]) group.stratum = stratum;
  }
  if (options.by_id) {
    for (Group& group : groups) group.place = group.place.value_or(place_by_key(deal_, group.key));
  } else if (places.empty() && options.stratify.empty()) {
    deal_in_turn(deal_, groups);
  } else {
    deal_to_shortest(deal_, groups);
  }
  for (const Group& group : groups) places[group.key] = *group.place;
}

int64_t DealTable::deal(const std::set<std::string>& chosen, const Options& options) {
  if (deal_.folds > std::ssize(rows_)) {
    fail(ErrorCode::kData, "subjects.folds: {} are more than the {} subjects; give fewer", deal_.folds, rows_.size());
  }
  std::map<GroupKey, int64_t> places;
  std::vector<const Row*> all;
  std::vector<const Row*> first;
  for (const Row& row : rows_) {
    const GroupKey key = key_of(row, options);
    if (key.empty()) continue;
    all.push_back(&row);
    if (chosen.contains(row[id_column_])) first.push_back(&row);
    const std::optional<int64_t> place = place_of(row);
    if (!place || places.try_emplace(key, *place).first->second == *place) continue;
    fail(ErrorCode::kData, "{}: subject {} has {} {}, unlike an earlier row of its group; give all of them the same",
         name_, row[id_column_], deal_.column, row[deal_column_]);
  }
  deal_rows(first, options, places);
  deal_rows(all, options, places);
  int64_t dealt = 0;
  for (Row& row : rows_) {
    const auto place = places.find(key_of(row, options));
    if (!row[deal_column_].empty() || place == places.end()) continue;
    row[deal_column_] = name_of_place(deal_, place->second);
    ++dealt;
  }
  return dealt;
}

bool DealTable::includes(const DealTable& other) const {
  const auto has_column = [&](const std::string& name) {
    return name == other.header_[other.id_column_] || std::ranges::count(header_, plain_name(name), plain_name) > 0;
  };
  return std::ranges::all_of(other.header_, has_column) && std::ranges::includes(ids_, other.ids_);
}

std::map<std::string, std::string> DealTable::places() const {
  std::map<std::string, std::string> places;
  for (const Row& row : rows_) {
    if (!row[deal_column_].empty()) places[row[id_column_]] = row[deal_column_];
  }
  return places;
}

std::string DealTable::text() const {
  std::string text = has_mark_ ? "\xef\xbb\xbf" : "";
  // Quotes tell readers that heed them that an id such as 007 is text.
  const auto append = [&](const Row& row, bool has_id) {
    for (size_t i = 0; i < row.size(); ++i) {
      text += cell_text(row[i], has_id && i == id_column_);
      text += i + 1 < row.size() ? delimiter_ : '\n';
    }
  };
  append(header_, false);
  for (const Row& row : rows_) append(row, true);
  return text;
}

}  // namespace patchfeed
