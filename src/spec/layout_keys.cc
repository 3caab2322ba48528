#include "spec/layout_keys.h"

#include <algorithm>
#include <charconv>
#include <limits>

#include "catalog/composed_label.h"
#include "catalog/path_pattern.h"
#include "formats/text_fields.h"
#include "spec/keys.h"

namespace patchfeed {
namespace {

constexpr size_t kMaxClasses = 4096;

using Labels = google::protobuf::Map<std::string, int64_t>;

void check_labels(const Labels& labels, const std::string& key) {
  if (labels.size() > kMaxClasses)
    refuse(key, fmt::format("has {} entries; give at most {}", labels.size(), kMaxClasses));
  for (const auto& [name, label] : labels) {
    if (label >= 0 && label <= std::numeric_limits<uint16_t>::max()) continue;
    refuse(fmt::format("{}.{}", key, name), fmt::format("is {}; give a label from 0 to 65535", label));
  }
}

std::map<int64_t, int64_t> colors_from(const Labels& labels, const std::string& key) {
  std::map<int64_t, int64_t> colors;
  for (const auto& [text, label] : labels) {
    uint32_t color = 0;
    const char* const end = text.data() + text.size();
    if (text != "*" && (text.size() != 7 || text[0] != '#' || std::from_chars(&text[1], end, color, 16).ptr != end)) {
      refuse(key, fmt::format("'{}' is no colour; write it in quotes, as in \"#ff0000\"", text));
    }
    if (!colors.emplace(text == "*" ? SourceSpec::kOtherColors : color, label).second) {
      refuse(key, fmt::format("has {} twice; remove one", text));
    }
  }
  return colors;
}

void add_labels(const v1::Source& given, SourceSpec& source) {
  const std::string key = "sources." + source.name;
  check_labels(given.classes(), key + ".classes");
  check_labels(given.colors(), key + ".colors");
  source.classes = {given.classes().begin(), given.classes().end()};
  source.colors = colors_from(given.colors(), key + ".colors");
  if (given.nearest_color() &&
      (source.colors.empty() || !source.colors.emplace(SourceSpec::kOtherColors, kNearestColor).second)) {
    refuse(key + ".nearest_color", "needs colors, with no entry \"*\"; add those, or remove it");
  }
  if (std::ranges::any_of(source.paths, has_class)) {
    if (source.classes.empty())
      refuse(key + ".classes", "missing, though the path has {class}; give each name a label");
    for (const auto& [name, label] : source.classes) {
      if (!name.empty() && name != "*" && name != ".." && name.find('/') == std::string::npos) continue;
      refuse(key + ".classes", fmt::format("'{}' cannot stand for {{class}}; give that part of the path alone", name));
    }
  }
  if (source.classes.empty() && source.colors.empty()) return;
  if (!source.classes.empty() && !source.colors.empty())
    refuse(key + ".colors", "does not go with classes; remove one");
  if (given.kind() == "image") refuse(key + ".kind", "classes and colors make a label; remove kind");
  source.is_label = true;
  source.states_kind = true;
}

void add_weights(const v1::Sampler& sampler, SelectionSpec& selection) {
  if (!sampler.has_subject_weights()) return;
  const std::string key = "sampler.subject_weights";
  if (sampler.kind() != "uniform" && sampler.kind() != "label" && sampler.kind() != "weighted") {
    refuse(key, "is for kind uniform, label, weighted only; remove it");
  }
  if (sampler.has_locality()) refuse(key, "does not go with locality; remove one");
  selection.weight = sampler.subject_weights().column();
  if (selection.weight.empty()) refuse(key + ".column", "missing; name a column of the manifest");
  if (selection.manifest.empty()) refuse("subjects.manifest", "missing, though " + key + " names its column; add it");
  for (const auto& [group, share] : sampler.subject_weights().shares()) {
    selection.shares[group] = between(share, 0, 1e12, fmt::format("{}.shares.{}", key, group));
  }
}

}  // namespace

void add_layout_keys(const v1::StreamSpec& spec, CatalogSpec& catalog) {
  for (SourceSpec& source : catalog.sources) {
    const v1::Source& given = spec.sources().at(source.name);
    add_labels(given, source);
    source.is_optional = given.optional();
    source.has_spacing_file = given.spacing_file();
    if (source.has_spacing_file && !source.spacing.empty())
      refuse("sources." + source.name + ".spacing_file", "does not go with spacing; remove one");
    if (source.is_optional && !std::ranges::all_of(source.paths, has_id)) {
      refuse("sources." + source.name + ".optional", "is for files that only some subjects have; put {id} in the path");
    }
    if (source.is_optional && source.name == spec.reference()) {
      refuse("reference", fmt::format("sources.{} is optional; name a source that every subject has", source.name));
    }
  }
  const auto may_lack_grid = [](const SourceSpec& source) { return source.is_optional || source.is_companion; };
  if (std::ranges::all_of(catalog.sources, may_lack_grid) &&
      std::ranges::any_of(catalog.sources, &SourceSpec::is_optional)) {
    refuse("sources", "all are optional or companions; remove optional from one that every subject has");
  }
  add_weights(spec.sampler(), catalog.selection);
}

}  // namespace patchfeed
