#pragma once

#include <set>

#include "cache/storage.h"
#include "catalog/deal.h"

namespace patchfeed {

// Whether a manifest's cell gives this id back unchanged.
bool fits_manifest(const std::string& id);

// A manifest in memory, whose column DealSpec::column is being filled in. A cell that is filled never changes.
class DealTable {
 public:
  // One with no rows, and no column but the id and the deal.
  explicit DealTable(DealSpec deal);
  // Reads a manifest, and adds the deal's column if it lacks that. `path_keys` are as for Manifest. Throws kData.
  DealTable(Storage& storage, const std::string& path, DealSpec deal, const std::vector<std::string>& path_keys = {});

  // Adds a row unless the id has one. Throws kData if the id does not fit a manifest.
  void add(const std::string& id);
  // For the rows that have no place yet. Throws kData if `earlier` was read from a file with no deal.
  void keep_places_of(const DealTable& earlier);

  struct Options {
    std::string group;     // a column, as SelectionSpec::group
    std::string stratify;  // a column
    bool by_id = false;    // gives the places of an unpinned spec
  };
  // Gives a place to every row that has a group, and returns how many lacked one. The subjects in `chosen` are
  // balanced among themselves, and the others come after them. Throws kData.
  int64_t deal(const std::set<std::string>& chosen, const Options& options);

  [[nodiscard]] bool has(const std::string& id) const { return ids_.contains(id); }
  // Whether its file had the deal's column.
  [[nodiscard]] bool was_dealt() const { return was_dealt_; }
  // Whether it says no more of its subjects than their places.
  [[nodiscard]] bool is_bare() const { return header_.size() == 2; }
  // Whether its file has lines above the header, which text() leaves out.
  [[nodiscard]] bool has_title() const { return has_title_; }
  // Whether its file is a datalist, which text() cannot replace.
  [[nodiscard]] bool was_datalist() const { return was_datalist_; }
  // Whether this has every column and id that `other` has.
  [[nodiscard]] bool includes(const DealTable& other) const;
  // Each row's place by its name, for those that have one.
  [[nodiscard]] std::map<std::string, std::string> places() const;
  // UTF-8, with its file's separator, so that decimal commas keep their meaning.
  [[nodiscard]] std::string text() const;

 private:
  using Row = std::vector<std::string>;

  [[nodiscard]] size_t column(const std::string& name, std::string_view key) const;
  [[nodiscard]] std::optional<int64_t> place_of(const Row& row) const;
  // Deals the groups of these rows, among themselves. `places` has those that are settled, and gains the others.
  void deal_rows(const std::vector<const Row*>& rows, const Options& options,
                 std::map<GroupKey, int64_t>& places) const;
  [[nodiscard]] GroupKey key_of(const Row& row, const Options& options) const;

  DealSpec deal_;
  std::string name_;
  Row header_;
  std::vector<Row> rows_;
  std::set<std::string> ids_;
  size_t id_column_ = 0;
  size_t deal_column_ = 1;
  char delimiter_ = ',';
  bool has_mark_ = false;  // of byte order, without which spreadsheets misread UTF-8
  bool has_title_ = false;
  bool was_dealt_ = false;
  bool was_datalist_ = false;
  Budget::Share share_;
};

}  // namespace patchfeed
