#include "sampling/points.h"

#include <algorithm>
#include <map>

#include "base/error.h"
#include "catalog/axes.h"
#include "catalog/csv.h"
#include "catalog/viewpoint.h"
#include "formats/text_fields.h"

namespace patchfeed {
namespace {

constexpr int kRowsToJudgeBy = 1000;
constexpr char kUnnamed = ' ';

// From a column to the axis that it names.
using Named = std::map<size_t, char>;

std::string_view usual_axes(size_t rank) { return std::string_view("tzyx").substr(4 - rank); }

// The columns named `before` + an axis + `after`. Unless there is one for every axis, only those in `leading` count,
// since a lone y further on is more likely a target than a coordinate.
Named named_like(const CsvReader& table, const PointColumns& columns, const std::vector<size_t>& leading, size_t rank,
                 const std::string& before, const std::string& after) {
  Named named;
  for (const char axis : usual_axes(rank)) {
    const std::string name = fmt::format("{}{}{}", before, axis, after);
    if (std::ranges::count(columns.header, name) > 0) named[table.column(name, "a coordinate")] = axis;
  }
  const auto is_further = [&](const auto& entry) { return std::ranges::count(leading, entry.first) == 0; };
  const bool is_bare = before.empty() && after.empty();
  // Likewise size_x, size_y and size_z after the coordinates.
  if (named.size() < rank || (!is_bare && std::ranges::all_of(named, is_further))) std::erase_if(named, is_further);
  return is_bare || named.size() > 1 ? named : Named();
}

// x, y and z, or else names that differ only in that letter, such as coordX or "X (px)".
Named named_axes(const CsvReader& table, const PointColumns& columns, const std::vector<size_t>& leading, size_t rank) {
  Named best = named_like(table, columns, leading, rank, "", "");
  for (const size_t column : leading) {
    const std::string& name = columns.header[column];
    for (size_t at = name.find_first_of("xyz"); at != std::string::npos; at = name.find_first_of("xyz", at + 1)) {
      Named named = named_like(table, columns, leading, rank, name.substr(0, at), name.substr(at + 1));
      if (named.size() > best.size()) best = std::move(named);
    }
  }
  return best;
}

// In nibabel and ITK i is the fastest axis, and in NumPy the slowest, so over their files it may mean either.
void refuse_ambiguous_ijk(const PointColumns& columns, const CatalogSpec& catalog) {
  constexpr std::array<std::string_view, 7> kEndings{".nii", ".nii.gz", ".hdr", ".nrrd", ".nhdr", ".mha", ".mhd"};
  const std::string path = lowercase(catalog.sources[reference_source(catalog.sources)].paths.front());
  std::string names;
  for (const size_t column : columns.coordinates) names += columns.header[column];
  if (columns.are_stated || names != "ijk" || !std::ranges::is_sorted(catalog.transpose) ||
      std::ranges::none_of(kEndings, [&](std::string_view ending) { return path.ends_with(ending); })) {
    return;
  }
  fail(ErrorCode::kSpec,
       "sampler.coordinates: missing, and the points' columns i, j and k may be in either order; write [k, j, i] for "
       "the indices of nibabel or ITK, or [i, j, k] for slowest axis first");
}

void find_coordinates(const CsvReader& table, size_t rank, Space space, PointColumns& columns) {
  std::vector<size_t> leading;
  for (size_t column = table.id_column() + 1; column < columns.header.size() && leading.size() < rank; ++column) {
    if (!columns.header[column].empty()) leading.push_back(column);
  }
  Named named = named_axes(table, columns, leading, rank);
  if (named.contains(table.id_column())) {
    fail(ErrorCode::kData, "{}: has no column for the subject; add one named id", table.where());
  }
  for (const size_t column : leading) {
    if (named.size() < rank) named.try_emplace(column, kUnnamed);
  }
  if (named.size() < rank) {
    fail(ErrorCode::kData, "{}: has no {} coordinates after its id; add them, or name them in sampler.coordinates",
         table.where(), rank);
  }
  for (const auto& [column, axis] : named) {
    if (space == Space::kVoxels && unit_of_heading(columns.header[column]) > 0) {
      fail(ErrorCode::kData,
           "{}: {} is a length, but points are voxel indices; for places in the world, write sampler.space: world",
           table.where(), table.header()[column]);
    }
    columns.coordinates.push_back(column);
    columns.axis_names += axis;
  }
}

// Before `transpose`. An `orientation` defines x as the last axis, whatever a source calls its stored ones.
std::string axis_names_of(const CatalogSpec& catalog, const Subject& model, size_t rank) {
  for (const SourceSpec& source : catalog.sources) {
    std::string names = source.axes;
    std::erase(names, 'c');
    if (source.is_companion || !catalog.orientation.empty() || names.size() < rank) continue;
    names = lowercase(names.substr(names.size() - rank));
    if (names.find_first_of("xy") != std::string::npos) return names;
  }
  const SourceArray& reference = reference_of(catalog, model);
  const SourceSpec& source = catalog.sources[reference_source(catalog.sources)];
  const bool is_named = names_its_axes(reference, source) || axes_beside_space(reference, source) != 0;
  return is_named ? oriented_letters(model, catalog) : std::string(usual_axes(rank));
}

// For each coordinate, the place of its axis in `names`. Those that name none take the remaining places in order.
Coords places_among(std::string_view names, const PointColumns& columns) {
  const auto rank = static_cast<int>(names.size());
  Coords axes = Coords::filled(rank, -1);
  std::vector<int> remaining;
  for (int axis = 0; axis < rank; ++axis) {
    const size_t place = columns.axis_names.find(names[axis]);
    if (place != std::string::npos && axes[static_cast<int>(place)] < 0) {
      axes[static_cast<int>(place)] = axis;
    } else {
      remaining.push_back(axis);
    }
  }
  auto next = remaining.begin();
  for (int place = 0; place < rank; ++place) {
    if (axes[place] < 0) axes[place] = *next++;
  }
  return axes;
}

}  // namespace

PointColumns find_point_columns(Storage& storage, const SamplerSpec& spec) {
  CsvReader table(storage.files.open(storage.roots.expand(spec.path)));
  PointColumns columns{.are_stated = !spec.coordinates.empty()};
  for (const std::string& name : table.header()) columns.header.push_back(plain_name(name));
  for (const std::string& name : spec.coordinates) {
    columns.coordinates.push_back(table.column(name, "sampler.coordinates"));
    columns.axis_names += kUnnamed;
  }
  if (spec.coordinates.empty()) find_coordinates(table, spec.window.rank(), spec.space, columns);
  if (columns.are_stated && spec.space != Space::kVoxels) {
    // The world's axes have names, so a heading that says one is believed in whichever order it is listed.
    const Named named = named_axes(table, columns, columns.coordinates, columns.coordinates.size());
    for (size_t i = 0; i < columns.coordinates.size(); ++i) {
      if (named.contains(columns.coordinates[i])) columns.axis_names[i] = named.at(columns.coordinates[i]);
    }
  }
  std::vector<size_t> undecided;
  for (size_t column = 0; column < columns.header.size(); ++column) {
    if (column == table.id_column() || columns.header[column].empty()) continue;
    if (std::ranges::count(columns.coordinates, column) == 0) undecided.push_back(column);
  }
  // By majority, so that a slip in one cell is an error there and not a column that vanishes.
  std::vector<int> votes(columns.header.size());
  for (int row = 0; row < kRowsToJudgeBy && table.next(); ++row) {
    for (const size_t column : undecided) {
      if (!table.is_missing(column)) votes[column] += table.is_number(column) ? 1 : -1;
    }
  }
  std::ranges::copy_if(undecided, std::back_inserter(columns.numbers),
                       [&](size_t column) { return votes[column] >= 0; });
  return columns;
}

Coords axes_of_coordinates(const PointColumns& columns, const CatalogSpec& catalog, const Subject& model) {
  refuse_ambiguous_ijk(columns, catalog);
  const auto rank = static_cast<int>(columns.coordinates.size());
  const std::string names = axis_names_of(catalog, model, rank);
  std::string in_order;
  for (int axis = 0; axis < rank; ++axis) in_order += names[catalog.transpose.empty() ? axis : catalog.transpose[axis]];
  return places_among(in_order, columns);
}

Coords world_axes_of_coordinates(const PointColumns& columns) {
  return places_among(std::string_view("xyzt").substr(0, columns.coordinates.size()), columns);
}

double unit_of_heading(const std::string& heading) {
  constexpr std::array<std::string_view, 6> kUnits{"nm", "um", "µm", "μm", "mm", "cm"};
  const std::vector<std::string_view> parts = split(heading, '_');
  if (parts.size() < 2 || std::ranges::count(kUnits, parts.back()) == 0) return 0;
  return unit_named(parts.back().size() > 2 ? "um" : parts.back());
}

}  // namespace patchfeed
