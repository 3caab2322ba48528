#include "inspection/dataset_json.h"

#include <fstream>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/unicode.h"
#include "formats/text_fields.h"

namespace patchfeed {
namespace {

using Json = nlohmann::json;

Json read_json(const std::string& path) {
  std::ifstream file(path, std::ios::binary);
  if (!file) fail(ErrorCode::kData, "{}: cannot read it: {}; check its permissions", path, errno_text());
  try {
    Json json =
        Json::parse(decode_text(std::string(std::istreambuf_iterator<char>(file), {}), path), nullptr, true, true);
    if (!json.is_object()) fail(ErrorCode::kData, "{}: expected keys and values; correct or remove the file", path);
    return json;
  } catch (const Json::exception& error) {
    const std::string_view cause = error.what();
    fail(ErrorCode::kData, "{}: not valid JSON: {}; correct it, and save it as UTF-8", path,
         cause.substr(cause.find(' ') + 1));
  }
}

// Tools write whole numbers as text too.
std::optional<int64_t> whole_number(const Json& value) {
  const std::optional<double> number = value.is_number()   ? value.get<double>()
                                       : value.is_string() ? parse_number<double>(value.get<std::string>())
                                                           : std::nullopt;
  if (!number || *number != std::trunc(*number) || std::abs(*number) > 0x1p53) return std::nullopt;
  return static_cast<int64_t>(*number);
}

// nnU-Net maps names to labels, or to lists of them for regions; the Decathlon maps labels to names.
void read_labels(const Json& labels, DatasetJson& dataset) {
  const auto add = [&](int64_t label, const std::string& name, bool is_own_name) {
    dataset.highest_label = std::max(dataset.highest_label, label);
    if (label == 0 || name == "ignore") return;
    if (is_own_name || !dataset.classes.contains(label)) dataset.classes[label] = name;
  };
  for (const auto& [key, value] : labels.items()) {
    if (const auto label = whole_number(key); label && value.is_string()) {
      add(*label, value.get<std::string>(), true);
      continue;
    }
    for (const Json& one : value.is_array() ? value : Json::array({value})) {
      if (const auto label = whole_number(one)) add(*label, key, value.size() == 1);
    }
  }
}

}  // namespace

DatasetJson read_dataset_json(const std::string& path) {
  Json json = read_json(path);
  DatasetJson dataset;
  const Json& names = json[json.contains("channel_names") ? "channel_names" : "modality"];
  std::map<int64_t, std::string> by_number;
  for (const auto& [key, name] : names.items()) {
    if (const auto number = whole_number(key); number && name.is_string()) by_number[*number] = name.get<std::string>();
  }
  for (const auto& [number, name] : by_number) dataset.channels.emplace_back(trim(name));
  if (json["labels"].is_object()) read_labels(json["labels"], dataset);
  if (json["file_ending"].is_string()) dataset.file_ending = trim(json["file_ending"].get<std::string>());
  return dataset;
}

}  // namespace patchfeed
