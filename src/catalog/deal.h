#pragma once

#include <span>
#include <string>
#include <vector>

#include "catalog/source_spec.h"

// Dealing groups of subjects into folds or named parts, as docs/order.md defines it. A place is a fold's number, or a
// part's among the split's names.
namespace patchfeed {

// Equal for subjects that must stay together.
using GroupKey = std::u32string;

// The key of a subject that is a group by itself.
GroupKey key_of_id(std::string_view id);
// The key of a value of `subjects.group`, whatever its Unicode form, its case, its spaces and the spelling of its
// numbers.
GroupKey key_of_group(std::string_view value);

// Depends on no other group. `deal` has folds or a split.
int64_t place_by_key(const DealSpec& deal, const GroupKey& key);

// The text that stands for a place in a manifest.
std::string name_of_place(const DealSpec& deal, int64_t place);
// A manifest's cell in that spelling. Throws kData, naming `where`, if `deal` has no such place.
std::string place_in_cell(const DealSpec& deal, const std::string& cell, const std::string& where);
bool is_in_part(const DealSpec& deal, const std::string& place_name, const std::string& part);

struct Group {
  GroupKey key;
  int64_t subjects = 0;
  GroupKey stratum;
  std::optional<int64_t> place;
};

// Shuffles the groups, which come in byte order of their names, and gives each place its share of them.
void deal_in_turn(const DealSpec& deal, std::span<Group> groups);
// Puts each group that has no place yet where its stratum is the farthest short of its share of the subjects.
void deal_to_shortest(const DealSpec& deal, std::span<Group> groups);

}  // namespace patchfeed
