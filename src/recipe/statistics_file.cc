#include "recipe/statistics_file.h"

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/unicode.h"

namespace patchfeed {
namespace {

using nlohmann::json;
using Over = NormalizeSpec::Over;

// The second has entries that are not over the dataset, whose numbers a reader of the first would take all the same.
constexpr int kDatasetVersion = 1;
constexpr int kRecipeVersion = 2;
// The third has entries with a recipe for each channel, with `nonzero`, or with `from`.
constexpr int kChannelsVersion = 3;
constexpr int64_t kMaxBytes = kMiB;

// In the order of Over.
constexpr std::array<std::string_view, 4> kOverNames{"patch", "subject", "dataset", "fixed"};
constexpr std::array<std::pair<const char*, std::vector<double> NormalizeSpec::*>, 4> kFixedKeys{{
    {"low", &NormalizeSpec::low},
    {"high", &NormalizeSpec::high},
    {"mean", &NormalizeSpec::mean},
    {"std", &NormalizeSpec::deviation},
}};

FieldStatistics recipe_from(const json& entry, const std::string& path) {
  const auto* const over = std::ranges::find(kOverNames, entry.value("over", "dataset"));
  FieldStatistics field{entry.at("source"),
                        {entry.at("kind"), static_cast<Over>(over - kOverNames.begin()), entry.value("mask", ""),
                         entry.at("percentiles").get<std::array<double, 2>>()}};
  NormalizeSpec& recipe = field.recipe;
  for (const auto& [key, member] : kFixedKeys) recipe.*member = entry.value(key, std::vector<double>());
  recipe.skips_zeros = entry.value("nonzero", false);
  recipe.measured = entry.value("from", "");
  const auto [lowest, highest] = *recipe.percentiles;
  const std::string& kind = recipe.kind;
  bool sound = over != kOverNames.end() && lowest >= 0 && lowest < highest && highest <= 100 &&
               (kind == "clip" || kind == "zscore" || kind == "percentiles" || kind == "ct" || kind == "window" ||
                (kind == "none" && recipe.over == Over::kFixed));
  for (const json& channel : entry.at("channels")) {
    field.channels.push_back(
        {channel.at("count"), channel.at("mean"), channel.at("std"), channel.at("low"), channel.at("high")});
    sound = sound && field.channels.back().deviation >= 0 && field.channels.back().low <= field.channels.back().high;
  }
  if (!sound) fail(ErrorCode::kData, "{}: has an unknown kind or impossible numbers; run patchfeed stats again", path);
  return field;
}

FieldStatistics entry_from(const json& entry, const std::string& path) {
  if (!entry.contains("by_channel")) return recipe_from(entry, path);
  FieldStatistics field{entry.at("source")};
  for (const json& own : entry.at("by_channel")) {
    field.by_channel.push_back(recipe_from(own, path));
    if (field.by_channel.back().channels.size() == entry.at("by_channel").size()) continue;
    fail(ErrorCode::kData, "{}: has not one recipe for each channel; run patchfeed stats again", path);
  }
  return field;
}

json json_of(const FieldStatistics& field) {
  json entry{{"source", field.source}};
  for (const FieldStatistics& own : field.by_channel) entry["by_channel"].push_back(json_of(own));
  if (!field.by_channel.empty()) return entry;
  const NormalizeSpec& recipe = field.recipe;
  entry.update({{"kind", recipe.kind},
                {"over", kOverNames.at(static_cast<size_t>(recipe.over))},
                {"percentiles", *recipe.percentiles}});
  if (!recipe.mask.empty()) entry["mask"] = recipe.mask;
  if (recipe.skips_zeros) entry["nonzero"] = true;
  if (!recipe.measured.empty()) entry["from"] = recipe.measured;
  for (const auto& [key, member] : kFixedKeys) {
    if (!(recipe.*member).empty()) entry[key] = recipe.*member;
  }
  for (const ChannelStatistics& one : field.channels) {
    entry["channels"].push_back(
        {{"count", one.count}, {"mean", one.mean}, {"std", one.deviation}, {"low", one.low}, {"high", one.high}});
  }
  return entry;
}

}  // namespace

std::string statistics_text(const std::map<std::string, FieldStatistics>& by_field) {
  json fields = json::object();
  int version = kDatasetVersion;
  for (const auto& [name, field] : by_field) {
    fields[name] = json_of(field);
    if (field.recipe.over != Over::kDataset) version = std::max(version, kRecipeVersion);
    if (!field.by_channel.empty() || field.recipe.skips_zeros || !field.recipe.measured.empty())
      version = kChannelsVersion;
  }
  return json{{"patchfeed_statistics", version}, {"fields", fields}}.dump(2) + "\n";
}

bool is_statistics_text(const std::string& text) {
  return json::parse(text, nullptr, false).contains("patchfeed_statistics");
}

NormalizeSpec follow(const NormalizeSpec& own, const FieldStatistics& saved, const std::string& field) {
  NormalizeSpec spec = saved.recipe;
  if (own.percentiles.value_or(*spec.percentiles) != spec.percentiles) {
    fail(ErrorCode::kData, "{}: its percentiles are not those of fields.{}; run patchfeed stats again", own.file,
         field);
  }
  // Fixed numbers suit only their own kind.
  const bool outdates_fixed = spec.over == Over::kFixed && !own.kind.empty() && own.kind != spec.kind;
  if (own.over == Over::kDataset || outdates_fixed) spec = {spec.kind, Over::kDataset, spec.mask, spec.percentiles};
  if (!own.kind.empty()) spec.kind = own.kind;
  spec.skips_zeros &= spec.kind == "zscore";
  if (!own.mask.empty()) spec.mask = own.mask;
  return spec;
}

FieldStatistics read_statistics(Storage& storage, const std::string& path, const std::string& field,
                                const std::string& source) {
  const std::shared_ptr<const File> file = storage.files.open_if_present(storage.roots.expand(path));
  if (!file) fail(ErrorCode::kData, "{}: missing; write it with patchfeed stats SPEC --out FILE", path);
  try {
    const json all = json::parse(decode_text(file->read_text(0, kMaxBytes), path));
    const json& version = all.at("patchfeed_statistics");
    if (version != kDatasetVersion && version != kRecipeVersion && version != kChannelsVersion) {
      fail(ErrorCode::kData, "{}: is from a later release; upgrade patchfeed, or run patchfeed stats again", path);
    }
    const json& fields = all.at("fields");
    if (fields.contains(field)) return entry_from(fields.at(field), path);
    const json* found = nullptr;
    bool agreed = true;
    for (const json& entry : fields) {
      if (entry.at("source") != source) continue;
      agreed = agreed && (found == nullptr || *found == entry);
      found = &entry;
    }
    if (found != nullptr && agreed) return entry_from(*found, path);
  } catch (const json::exception&) {
    fail(ErrorCode::kData, "{}: is not a file that patchfeed stats wrote; run it again", path);
  }
  fail(ErrorCode::kData, "{}: has no field '{}', nor one entry for source '{}'; use the names of the spec that made it",
       path, field, source);
}

}  // namespace patchfeed
