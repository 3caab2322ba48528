#pragma once

#include <map>
#include <optional>
#include <string>
#include <tuple>
#include <vector>

#include "catalog/cut.h"
#include "formats/formats.h"
#include "kernels/value_map.h"

namespace patchfeed {

struct SourceSpec {
  std::string name;
  std::vector<std::string> paths;  // patterns, stacked as channels
  bool is_label = false;
  std::string axes;  // a letter for each axis of the array, 'c' for the channel; or empty
  std::optional<RawLayout> raw;
  std::vector<int64_t> channels;  // those to keep, or empty for all
  std::vector<Relabel> remap;     // sorted by `from`
  std::optional<long double> nodata;
  bool heeds_file_nodata = true;
  bool is_companion = false;    // has a shape of its own, and is served whole
  std::vector<double> spacing;  // in place of the file's, for its spatial axes in its own order; or empty
  std::optional<bool> aligned;  // true pairs its voxels with the reference's, and false trusts the headers
  bool states_kind = false;     // else its files may make it a label; see settle_sources
  std::vector<double> offset;   // of its first voxel's middle, on the axes of `spacing`; or empty
  bool is_optional = false;     // a subject may lack its files
  bool is_reference = false;    // as the spec states, or else as settle_sources finds
  bool is_within = false;       // the sampler keeps its windows to what this one covers

  // What the fields ask of it.
  bool is_served = false;
  bool lacks_fill = false;    // one of them states no fill
  bool reads_levels = false;  // one of them may shrink it

  std::map<std::string, int64_t> classes;  // the label for each {class} or segment; "*" for the other segments
  std::map<int64_t, int64_t> colors;       // the label for each 0xRRGGBB
  static constexpr int64_t kOtherColors = -1;
  bool has_spacing_file = false;          // beside each of its arrays
  std::vector<double> clip{};             // the least and the most value, before interpolation; or empty
  std::optional<double> above{};          // makes it a mask of the values beyond this
  std::optional<int64_t> above_column{};  // in its place: the one of SelectionSpec::columns that has each subject's

  [[nodiscard]] bool is_aligned() const { return aligned.value_or(false); }
};

// How subjects are dealt into folds or named parts.
struct DealSpec {
  std::optional<int64_t> fold;  // the one that is held out
  int64_t folds = 0;            // 0 where only `column` knows
  std::map<std::string, double> split;
  uint64_t seed = 0;
  std::string column;  // of the manifest, which pins the deal; or empty

  [[nodiscard]] bool splits() const { return fold || !split.empty() || !column.empty(); }
};

// Which subjects a stream has.
struct SelectionSpec {
  std::vector<std::string> ids;
  std::vector<std::string> exclude;
  std::string manifest;
  std::map<std::string, std::string> where;  // a manifest's column, and the text that it must hold
  std::string group;                         // a manifest's column whose equal values stay in one part
  std::vector<std::string> columns;          // those that fields serve
  DealSpec deal;
  std::string part;                      // of the deal; empty for all
  std::string weight;                    // a manifest's column that says how often a subject is drawn; or empty
  std::map<std::string, double> shares;  // of the samples, for each text in that column; empty if it has numbers

  // A subject's numbers are those of `columns`, and then its weight.
  [[nodiscard]] size_t number_count() const { return columns.size() + (weight.empty() ? 0 : 1); }
  [[nodiscard]] bool narrows() const { return !ids.empty() || !exclude.empty() || !manifest.empty() || !part.empty(); }
};

struct CatalogSpec {
  std::vector<SourceSpec> sources;  // sorted by name
  int spatial_rank = 0;             // 0 leaves it to the data
  std::vector<int> transpose;       // a permutation of the spatial axes, or empty
  Box region;                       // of rank 0 for everything; an open end is far beyond any shape
  std::string orientation;          // three of RLAPSI, fastest axis first; or empty
  std::vector<double> spacing;      // before `transpose`, 0 keeping an axis's own; or empty
  SelectionSpec selection;
  bool every_axis_is_spatial = false;  // but for a channel that the file or a source's `axes` marks
  std::string spacing_axes;            // a letter for each entry of `spacing`, where that names its axes
  double unit = 0;                     // of the spec's lengths, in metres; 0 for the one that the files share
  CutSpec cut{};
};

// The source whose voxels the coordinates count. Until settle_sources has seen the headers, it is only the likeliest.
inline size_t reference_source(const std::vector<SourceSpec>& sources) {
  const auto precedence = [](const SourceSpec& source) {
    return std::tuple(!source.is_reference, source.is_companion, source.is_optional, source.is_aligned(),
                      source.is_label);
  };
  return std::ranges::min_element(sources, {}, precedence) - sources.begin();
}

}  // namespace patchfeed
