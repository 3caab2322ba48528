#include <cctype>
#include <cmath>
#include <numeric>

#include "formats/text_fields.h"
#include "kernels/float_kernels.h"
#include "spec/cut_keys.h"
#include "spec/keys.h"
#include "spec/layout_keys.h"

namespace patchfeed {
namespace {

RawLayout raw_from(const v1::Raw& raw, const std::string& key) {
  if (raw.shape().empty() || raw.shape_size() > kMaxRank)
    refuse(key + ".shape", "give 1 to 8 lengths, slowest axis first");
  const std::optional<DType> dtype = dtype_named(raw.dtype());
  if (!dtype) refuse(key + ".dtype", "missing; give the elements' type, such as uint16");
  if (raw.offset() < 0) refuse(key + ".offset", "is negative; give the bytes before the first element");
  return {lengths(raw.shape(), raw.shape_size(), key + ".shape"), {*dtype, raw.byte_order() == "big"}, raw.offset()};
}

std::optional<long double> nodata_from(const std::string& given, const std::string& key) {
  const std::string text = lowercase(given);
  if (text.empty() || text == "none") return std::nullopt;
  if (text == "nan" || text == ".nan") return std::numeric_limits<double>::quiet_NaN();
  const std::optional<double> real = parse_number<double>(text);
  if (!real) refuse(key, "give a number, nan or none");
  // Only 64-bit integers need more than a double.
  return std::abs(*real) >= 0x1p53 && std::abs(*real) <= 0x1p64 ? *parse_number<long double>(text) : *real;
}

std::vector<double> spacing_from(const Reals& spacing, int rank, bool may_be_zero, const std::string& key) {
  if (!spacing.empty() && rank > 0 && spacing.size() != rank) {
    refuse(key, fmt::format("has {} axes; give a voxel's length on each of {}, slowest first", spacing.size(), rank));
  }
  for (const double length : spacing) {
    if (length != 0 || !may_be_zero) between(length, 1e-15, 1e15, key);
  }
  return {spacing.begin(), spacing.end()};
}

SourceSpec source_from(const std::string& name, const v1::Source& source, int rank) {
  const std::string key = "sources." + name;
  if (source.path().empty()) refuse(key + ".path", "missing; name the file, with {id} where subjects differ");
  std::vector<std::string> paths;
  for (const std::string& path : source.path()) paths.push_back(checked_path(path, key + ".path"));
  const std::string axes = lowercase(source.axes());
  if (!std::ranges::all_of(axes, [&](char c) { return c >= 'a' && c <= 'z' && std::ranges::count(axes, c) == 1; })) {
    refuse(key + ".axes", "give each axis a letter of its own, c for the channel, as in zyxc");
  }
  SourceSpec spec{name, std::move(paths), source.kind() == "label", axes};
  if (source.has_raw()) spec.raw = raw_from(source.raw(), key + ".raw");
  spec.channels.assign(source.channels().begin(), source.channels().end());
  if (std::ranges::any_of(spec.channels, [](int64_t channel) { return channel < 0; })) {
    refuse(key + ".channels", "has a negative number; count channels from 0");
  }
  spec.states_kind = !source.kind().empty();
  std::map<Label, Label> remap;
  for (const auto& [from, to] : source.remap()) {
    if (remap.emplace(label_from(from, key + ".remap"), label_from(to, key + ".remap")).second) continue;
    refuse(key + ".remap", "has a label twice; remove one");
  }
  for (const auto& [from, to] : remap) spec.remap.push_back({from, to});
  spec.nodata = nodata_from(source.nodata(), key + ".nodata");
  spec.heeds_file_nodata = spec.nodata || source.nodata().empty();
  spec.is_companion = source.companion();
  if (source.has_aligned()) spec.aligned = source.aligned();
  // A still beside a time-lapse has one axis fewer, which only its file shows.
  spec.spacing = spacing_from(source.spacing(), source.spacing_size() == rank - 1 ? 0 : rank, false, key + ".spacing");
  spec.offset.assign(source.offset().begin(), source.offset().end());
  if (spec.offset.empty()) return spec;
  for (const double place : spec.offset) between(place, -1e15, 1e15, key + ".offset");
  if (spec.offset.size() != spec.spacing.size())
    refuse(key + ".offset", "goes with spacing; give both, with an entry for each spatial axis");
  if (spec.is_aligned() || spec.is_companion)
    refuse(key + ".offset", "does not go with aligned: true or companion; remove one");
  return spec;
}

DealSpec deal_from(const v1::SubjectChoice& choice) {
  DealSpec deal{.folds = choice.folds(),
                .split = {choice.split().begin(), choice.split().end()},
                .seed = choice.seed(),
                .column = choice.deal()};
  for (const auto& [name, share] : deal.split) between(share, 1e-12, 1e12, "subjects.split." + name);
  if (choice.has_folds() && !deal.split.empty()) refuse("subjects.split", "does not go with folds; remove one");
  if (choice.has_fold() && !deal.split.empty()) refuse("subjects.fold", "is for folds only; remove it");
  if (choice.has_folds()) {
    if (deal.folds < 2) refuse("subjects.folds", "give 2 or more");
    if (!choice.has_fold() || choice.fold() < 0 || choice.fold() >= deal.folds) {
      refuse("subjects.fold", fmt::format("give the one that is held out, from 0 to {}", deal.folds - 1));
    }
  }
  if (choice.has_fold() && (choice.has_folds() || !deal.column.empty())) deal.fold = choice.fold();
  if (!deal.splits() && (!choice.part().empty() || choice.has_fold() || !choice.group().empty() || deal.seed != 0)) {
    refuse("subjects", "part, fold, group and seed need folds or split; add one");
  }
  return deal;
}

SelectionSpec selection_from(const v1::SubjectChoice& choice) {
  SelectionSpec spec{.ids = {choice.ids().begin(), choice.ids().end()},
                     .exclude = {choice.exclude().begin(), choice.exclude().end()},
                     .manifest = choice.manifest(),
                     .where = {choice.where().begin(), choice.where().end()},
                     .group = choice.group(),
                     .deal = deal_from(choice),
                     .part = choice.part()};
  if (!spec.manifest.empty()) spec.manifest = checked_path(spec.manifest, "subjects.manifest");
  if (spec.manifest.empty() && (!spec.where.empty() || !spec.group.empty() || !spec.deal.column.empty())) {
    refuse("subjects.manifest", "missing, though where, group or deal names its columns; add it");
  }
  if (spec.deal.splits() && spec.part.empty()) {
    const std::vector<std::string> names = dealt_parts(choice);
    refuse("subjects.part",
           fmt::format("missing; give {}, here or as the loader's part",
                       names.empty() ? "a value of the column " + choice.deal() : "one of " + list_text(names)));
  }
  return spec;
}

std::string orientation_from(std::string letters) {
  for (char& letter : letters) letter = static_cast<char>(std::toupper(letter & 0xff));
  const auto has = [&](const char* pair) { return letters.find_first_of(pair) != std::string::npos; };
  if (!letters.empty() && !(letters.size() == 3 && has("RL") && has("AP") && has("SI"))) {
    refuse("orientation", "give one each of R or L, A or P, and S or I, for where x, y and z point, as in RAS");
  }
  return letters;
}

std::vector<int> transpose_from(const Numbers& axes, int rank) {
  std::vector<int64_t> identity(rank);
  std::iota(identity.begin(), identity.end(), 0);
  if (!axes.empty() && !std::is_permutation(axes.begin(), axes.end(), identity.begin(), identity.end())) {
    refuse("transpose", fmt::format("give each of the spatial axes 0 to {} once", rank - 1));
  }
  return {axes.begin(), axes.end()};
}

void add_named_spacing(const v1::StreamSpec& spec, CatalogSpec& catalog) {
  const auto& named = spec.named_spacing();
  if (!catalog.spacing.empty()) refuse("spacing", "is both a list and named; give one");
  constexpr std::string_view kLetters = "tzyx";
  for (const auto& [name, length] : named) {
    if (name.size() != 1 || kLetters.find(name) == std::string::npos)
      refuse("spacing." + name, "is no axis; use z, y, x or t");
    if (length != 0) between(length, 1e-15, 1e15, "spacing." + name);
  }
  // Saved state has the list, so this is that list wherever the axes come in the usual order.
  const size_t unnamed = std::max<size_t>(catalog.spatial_rank, named.size()) - named.size();
  std::string letters;
  for (size_t place = kLetters.size(), added = 0; place-- > 0;) {
    if (named.contains(std::string(1, kLetters[place])) || added++ < unnamed) letters.insert(0, 1, kLetters[place]);
  }
  for (const char letter : letters) catalog.spacing.push_back(named.contains({letter}) ? named.at({letter}) : 0);
  catalog.spacing_axes = letters;
}

// Users write the list in either order, and the wrong one gives plausible patches.
void refuse_ambiguous_spacing(const CatalogSpec& catalog) {
  const std::vector<double>& spacing = catalog.spacing;
  if (spacing.size() != catalog.transpose.size()) return;
  std::vector<std::string> entries;
  bool is_ambiguous = false;
  for (size_t axis = 0; axis < spacing.size(); ++axis) {
    is_ambiguous |= spacing[axis] != spacing[catalog.transpose[axis]];
    entries.push_back(fmt::format("{}: {}", "tzyx"[kMaxSpatialRank - spacing.size() + axis], spacing[axis]));
  }
  if (!is_ambiguous) return;
  refuse("spacing", fmt::format("a list may mean the axes before transpose or after it; name them, which for the order "
                                "before it is spacing: {{{}}}",
                                list_text(entries)));
}

// What the reference, the sampler and the fields ask of each source.
void add_uses(const v1::StreamSpec& spec, CatalogSpec& catalog) {
  std::vector<SourceSpec>& sources = catalog.sources;
  if (!spec.reference().empty()) sources[source_number(sources, spec.reference(), "reference")].is_reference = true;
  const std::string& within = spec.sampler().within();
  if (!within.empty()) sources[source_number(sources, within, "sampler.within")].is_within = true;
  for (const auto& [name, field] : spec.fields()) {
    const auto source = std::ranges::find(sources, field.source(), &SourceSpec::name);
    if (source == sources.end()) continue;
    source->is_served = true;
    source->lacks_fill |= !field.has_fill() && field.exact_fill().empty();
    source->reads_levels |=
        !source->is_companion && (!catalog.spacing.empty() || (!spec.reference().empty() && !source->is_reference) ||
                                  std::ranges::any_of(field.scale(), [](double scale) { return scale > 1; }));
  }
}

}  // namespace

Box box_from(const Ranges& ranges, int rank, const std::string& key) {
  if (!ranges.empty() && ranges.size() != rank) {
    refuse(key, fmt::format("has {} axes; give [low, high] for each of {}", ranges.size(), rank));
  }
  Box box;
  for (const v1::Range& range : ranges) {
    const int64_t high = range.has_high() ? std::min(range.high(), kMaxCount) : kMaxCount;
    if (range.low() < 0 || range.low() >= high) {
      refuse(key, fmt::format("axis {} has no voxels, or starts below 0; give 0 <= low < high", box.rank()));
    }
    box.start.push_back(range.low());
    box.size.push_back(high - range.low());
  }
  return box;
}

std::vector<std::string> dealt_parts(const v1::SubjectChoice& choice) {
  if (!choice.split().empty()) return sorted_names(choice.split(), "subjects.split");
  if (choice.has_folds() || choice.has_fold()) return {"train", "val"};
  return {};
}

CatalogSpec catalog_from(const v1::StreamSpec& spec, int rank) {
  // Where the data decides the rank, the catalog checks it.
  const auto or_own = [&](int axes) { return rank > 0 ? rank : std::min(axes, kMaxSpatialRank); };
  CatalogSpec catalog{
      .spatial_rank = rank,
      .transpose = transpose_from(spec.transpose(), or_own(spec.transpose_size())),
      .region = box_from(spec.sampler().region(), or_own(spec.sampler().region_size()), "sampler.region"),
      .orientation = orientation_from(spec.orientation()),
      .spacing = spacing_from(spec.spacing(), rank, true, "spacing"),
      .selection = selection_from(spec.subjects()),
      .every_axis_is_spatial = rank == 0,
      .unit = unit_named(spec.unit())};
  refuse_ambiguous_spacing(catalog);
  if (!spec.named_spacing().empty()) add_named_spacing(spec, catalog);
  for (const std::string& name : sorted_names(spec.sources(), "sources")) {
    catalog.sources.push_back(source_from(name, spec.sources().at(name), rank));
  }
  add_layout_keys(spec, catalog);
  add_cut_keys(spec, catalog);
  add_uses(spec, catalog);
  if (std::ranges::all_of(catalog.sources, &SourceSpec::is_companion)) {
    refuse("sources", "all are companions; remove companion from the main one");
  }
  return catalog;
}

}  // namespace patchfeed
