#include "inspection/dataset_json.h"

#include <nlohmann/json.hpp>

#include <filesystem>
#include "base/error.h"
#include "base/unicode.h"
#include "catalog/problem.h"
#include "formats/text_fields.h"

namespace patchfeed {
namespace {

using Json = nlohmann::json;

constexpr int64_t kBytesPerByte = 16;

Json read_json(Storage& storage, const std::string& path) {
  const std::shared_ptr<const File> file = storage.files.open(path);
  const Budget::Share share = storage.budget.reserve(kBytesPerByte * file->size(), path);
  try {
    Json json = Json::parse(decode_text(file->read_text(0, file->size()), path), nullptr, true, true);
    // A datalist may be a bare list.
    if (json.is_array() && !path.ends_with("dataset.json")) return Json::object();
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
    if (name == "ignore") dataset.ignore = label;
    if (label == 0 || name == "ignore") return;
    if (is_own_name || !dataset.classes.contains(label)) dataset.classes[label] = name;
  };
  for (const auto& [key, value] : labels.items()) {
    if (const auto label = whole_number(key); label && value.is_string()) {
      add(*label, value.get<std::string>(), true);
      continue;
    }
    for (const Json& one : value.is_array() ? value : Json::array({value})) {
      const std::optional<int64_t> label = whole_number(one);
      if (label) add(*label, key, value.size() == 1);
      if (label && value.size() > 1) dataset.regions[key].push_back(*label);
    }
  }
}

}  // namespace

DatasetJson read_dataset_json(Storage& storage, const std::string& path) {
  Json json = read_json(storage, path);
  DatasetJson dataset{path};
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

const DatasetJson* LabelLists::find(const std::string& label_file) {
  const std::filesystem::path folder = std::filesystem::path(label_file).parent_path();
  if (!folder.filename().native().starts_with("labels")) return nullptr;
  const auto [entry, is_new] = by_folder_.try_emplace(folder);
  DatasetJson& dataset = entry->second;
  if (is_new) {
    attempt(
        {}, [](const Problem&) {},
        [&] { dataset = read_dataset_json(storage_, folder.parent_path() / "dataset.json"); });
  }
  return dataset.highest_label < 0 ? nullptr : &dataset;
}

}  // namespace patchfeed
