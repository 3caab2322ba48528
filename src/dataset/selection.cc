#include "dataset/selection.h"

#include <cmath>
#include <set>

#include "core/error.h"
#include "core/random.h"
#include "dataset/csv.h"
#include "formats/text_fields.h"

namespace patchfeed {
namespace {

using ById = std::map<std::string, Selected>;

void check_id(const std::string& id, const std::string& where) {
  if (id.find('/') == std::string::npos && id != "." && id != ".." && printable(id) == id) return;
  fail(ErrorCode::kData, "{}: '{}' cannot stand for {{id}}; give that part of the path alone, in UTF-8", where, id);
}

// East Asian keyboards type ASCII as U+FF01 to U+FF5E, which are EF BC 81 to EF BD 9E in UTF-8.
std::string without_full_width(std::string text) {
  for (size_t at = text.find('\xef'); at != std::string::npos && at + 2 < text.size(); at = text.find('\xef', at + 1)) {
    const int ascii = (static_cast<uint8_t>(text[at + 1]) - 0xbc) * 64 + (static_cast<uint8_t>(text[at + 2]) - 0x60);
    if (ascii >= '!' && ascii <= '~') text.replace(at, 3, 1, static_cast<char>(ascii));
  }
  return text;
}

// As a careless hand may vary it.
std::string loosely(const std::string& text) {
  std::string loose = lowercase(without_full_width(text));
  if (loose.ends_with('.')) loose.pop_back();
  return loose;
}

ById read_manifest(Storage& storage, const SelectionSpec& spec, Heartbeat heartbeat, ProblemSink sink) {
  CsvReader table(storage.files.open(storage.roots.expand(spec.manifest)));
  std::vector<std::pair<size_t, std::string>> conditions;
  conditions.reserve(spec.where.size());
  for (const auto& [name, text] : spec.where) conditions.emplace_back(table.column(name, "subjects.where"), text);
  std::vector<size_t> columns;
  columns.reserve(spec.columns.size());
  for (const std::string& name : spec.columns) columns.push_back(table.column(name, "a field's column"));
  const size_t group = spec.group.empty() ? table.id_column() : table.column(spec.group, "subjects.group");

  int64_t room = storage.budget.unreserved();
  ById rows;
  int64_t near_misses = 0;
  std::string first_near_miss;
  while (table.next()) {
    heartbeat();
    const auto holds = [&](const auto& condition) { return table.text(condition.first) == condition.second; };
    const auto nearly_holds = [&](const auto& condition) {
      return loosely(table.text(condition.first)) == loosely(condition.second);
    };
    if (const auto failed = std::ranges::find_if_not(conditions, holds); failed != conditions.end()) {
      if (std::ranges::all_of(conditions, nearly_holds) && near_misses++ == 0) {
        first_near_miss = fmt::format("{}: has '{}' where subjects.where asks for '{}'", table.where(),
                                      table.text(failed->first), failed->second);
      }
      continue;
    }
    Selected row{table.text(table.id_column()), {}, table.text(group)};
    check_id(row.id, table.where());
    if (row.group.empty()) fail(ErrorCode::kData, "{}: has no {}; fill it in", table.where(), spec.group);
    for (const size_t column : columns) row.numbers.push_back(table.number(column));
    room -= kKiB + 3 * std::ssize(row.id) + std::ssize(row.group) + 8 * std::ssize(columns);
    if (room < 0)
      fail(ErrorCode::kResources, "{}: the subjects outgrow the memory budget; raise --memory", table.where());
    if (!rows.emplace(row.id, row).second) {
      fail(ErrorCode::kData, "{}: subject {} has an earlier row too; keep one", table.where(), row.id);
    }
  }
  if (near_misses > 0) {
    sink({Problem::Severity::kWarning, "spec", spec.manifest, "",
          fmt::format("{}; such rows ({}) are left out, so spell them alike if they belong", first_near_miss,
                      near_misses)});
  }
  if (rows.empty() && !spec.where.empty()) {
    fail(ErrorCode::kData, "{}: no row has the text of subjects.where, which leaves no subject; spell the two alike",
         spec.manifest);
  }
  return rows;
}

// The places [first, end) of the shuffled groups that a `split` gives to the part.
std::pair<int64_t, int64_t> places_of_part(const SelectionSpec& spec, int64_t groups) {
  double total = 0;
  double before = 0;
  for (const auto& [name, share] : spec.split) {
    if (name == spec.part) before = total;
    total += share;
  }
  const auto place = [&](double share) {
    return static_cast<int64_t>(std::floor(share / total * static_cast<double>(groups) + 0.5));
  };
  return {place(before), place(before + spec.split.at(spec.part))};
}

void keep_part(const SelectionSpec& spec, ById& subjects) {
  std::map<std::string, bool> kept;
  for (const auto& [id, subject] : subjects) kept[subject.group] = false;
  const Permutation shuffle(std::ssize(kept), draw(spec.seed, DrawStream::kSplit, 0, 0));
  const auto [first, end] = spec.folds > 0 ? std::pair<int64_t, int64_t>() : places_of_part(spec, std::ssize(kept));
  int64_t number = 0;
  for (auto& [group, keep] : kept) {
    const int64_t place = shuffle(number++);
    keep = spec.folds > 0 ? (place % spec.folds == spec.fold) == (spec.part == "val") : place >= first && place < end;
  }
  std::erase_if(subjects, [&](const auto& entry) { return !kept.at(entry.second.group); });
}

}  // namespace

std::vector<Selected> select_subjects(Storage& storage, const CatalogSpec& catalog, Heartbeat heartbeat,
                                      ProblemSink sink, std::vector<Unpaired>* unpaired) {
  const SelectionSpec& spec = catalog.selection;
  ById subjects;
  if (!spec.manifest.empty()) {
    subjects = read_manifest(storage, spec, heartbeat, sink);
    const std::set<std::string> listed(spec.ids.begin(), spec.ids.end());
    for (const std::string& id : listed) {
      if (subjects.contains(id)) continue;
      fail(ErrorCode::kData, "{}: has no subject {}; add its row, or remove it from subjects.ids", spec.manifest, id);
    }
    if (!listed.empty()) std::erase_if(subjects, [&](const auto& entry) { return !listed.contains(entry.first); });
  } else {
    for (const std::string& id : spec.ids) check_id(id, "subjects.ids");
    for (const std::string& id :
         spec.ids.empty() ? discover_subjects(storage, catalog.sources, heartbeat, spec.exclude, unpaired) : spec.ids) {
      subjects[id] = {id, {}, id};
    }
  }
  for (const std::string& id : spec.exclude) subjects.erase(id);
  if (!spec.part.empty() && !subjects.empty()) keep_part(spec, subjects);
  if (subjects.empty()) {
    fail(ErrorCode::kData, "subjects: leaves no subject; widen the choice, or use fewer folds or a larger part");
  }
  std::vector<Selected> selected;
  selected.reserve(subjects.size());
  for (auto& [id, subject] : subjects) selected.push_back(std::move(subject));
  return selected;
}

}  // namespace patchfeed
