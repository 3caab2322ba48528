#include "pipeline/statistics_file.h"

#include <nlohmann/json.hpp>

#include "core/error.h"

namespace patchfeed {
namespace {

using nlohmann::json;

constexpr int kVersion = 1;
constexpr int64_t kMaxBytes = kMiB;

FieldStatistics entry_from(const json& entry, const std::string& path) {
  FieldStatistics field{entry.at("source"), entry.at("kind"), entry.at("percentiles")};
  bool sound = field.kind == "clip" || field.kind == "zscore" || field.kind == "percentiles" || field.kind == "ct";
  for (const json& channel : entry.at("channels")) {
    field.channels.push_back(
        {channel.at("count"), channel.at("mean"), channel.at("std"), channel.at("low"), channel.at("high")});
    sound = sound && field.channels.back().deviation >= 0 && field.channels.back().low <= field.channels.back().high;
  }
  if (!sound) fail(ErrorCode::kData, "{}: has an unknown kind or impossible numbers; run patchfeed stats again", path);
  return field;
}

}  // namespace

std::string statistics_text(const std::map<std::string, FieldStatistics>& by_field) {
  json fields = json::object();
  for (const auto& [name, field] : by_field) {
    fields[name] = {{"source", field.source}, {"kind", field.kind}, {"percentiles", field.percentiles}};
    for (const ChannelStatistics& one : field.channels) {
      fields[name]["channels"].push_back(
          {{"count", one.count}, {"mean", one.mean}, {"std", one.deviation}, {"low", one.low}, {"high", one.high}});
    }
  }
  return json{{"patchfeed_statistics", kVersion}, {"fields", fields}}.dump(2) + "\n";
}

bool is_statistics_text(const std::string& text) {
  return json::parse(text, nullptr, false).contains("patchfeed_statistics");
}

FieldStatistics read_statistics(Storage& storage, const std::string& path, const std::string& field,
                                const std::string& source) {
  const std::shared_ptr<const File> file = storage.files.open_if_present(storage.roots.expand(path));
  if (!file) fail(ErrorCode::kData, "{}: missing; write it with patchfeed stats SPEC --out FILE", path);
  try {
    const json all = json::parse(file->read_text(0, kMaxBytes));
    if (all.at("patchfeed_statistics") != kVersion) {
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
