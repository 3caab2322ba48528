#include "catalog/datalist.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/unicode.h"

namespace patchfeed {
namespace {

using Json = nlohmann::ordered_json;

// The most that parsing takes for each byte of the file.
constexpr int64_t kBytesPerByte = 40;
constexpr size_t kMaxColumns = 256;
constexpr int kMaxDepth = 16;

std::string part_of(const std::string& section) {
  if (section == "training") return "train";
  if (section == "validation" || section == "valid") return "val";
  return section == "testing" ? "test" : section;
}

std::string cell_of(const Json& value) {
  return value.is_string() ? value.get<std::string>() : value.is_null() ? "" : value.dump();
}

class DatalistReader {
 public:
  DatalistReader(const File& file, Datalist& list) : file_(file), list_(list) {}

  void add_section(const std::string& name, const Json& entries) {
    // Other keys hold lists too, such as the names of the modalities.
    const bool is_known = part_of(name) == "train" || part_of(name) == "val" || part_of(name) == "test";
    if (!entries.is_array() || entries.empty() || !(entries.front().is_object() || is_known)) return;
    list_.sections.push_back(name);
    for (const Json& entry : entries) {
      list_.rows.emplace_back();
      const Json keys = entry.is_object() ? entry : Json{{"image", entry}};
      for (const auto& [key, value] : keys.items()) add_value(key, value);
      if (!keys.contains("section")) set("section", name);
      if (!keys.contains("part")) set("part", part_of(name));
    }
  }

 private:
  void add_value(const std::string& key, const Json& value) {
    if (value.is_object()) return;
    if (!value.is_array()) return set(key, cell_of(value));
    if (value.size() == 1 && value[0].is_primitive()) return set(key, cell_of(value[0]));
    // Long lists of numbers, such as boxes, are no columns.
    for (size_t i = 0; i < value.size() && value[i].is_primitive() && (i < 16 || value[i].is_string()); ++i) {
      set(fmt::format("{}_{}", key, i), cell_of(value[i]));
    }
  }

  void set(const std::string& key, std::string cell) {
    const size_t column = std::ranges::find(list_.header, key) - list_.header.begin();
    if (column == list_.header.size()) list_.header.push_back(key);
    if (column >= kMaxColumns || cell.find('\0') != std::string::npos) {
      fail(ErrorCode::kData, "{}: its entries have over {} keys, or a zero byte; give each the same few keys",
           file_.name(), kMaxColumns);
    }
    std::vector<std::string>& row = list_.rows.back();
    row.resize(std::max(row.size(), column + 1));
    row[column] = std::move(cell);
  }

  const File& file_;
  Datalist& list_;
};

Json parse(const File& file) try {
  const auto limit_depth = [&](int depth, Json::parse_event_t, Json&) {
    if (depth > kMaxDepth) fail(ErrorCode::kData, "{}: is nested too deep for a datalist; check the path", file.name());
    return true;
  };
  return Json::parse(decode_text(file.read_text(0, file.size()), file.name()), limit_depth, true, true);
} catch (const Json::exception& error) {
  const std::string_view cause = error.what();
  fail(ErrorCode::kData, "{}: not valid JSON: {}; correct it, and save it as UTF-8", file.name(),
       cause.substr(cause.find(' ') + 1));
}

}  // namespace

bool is_datalist(const File& file) {
  // The marks of byte order, and UTF-16's zeros, are passed over too.
  std::string head = file.read_text(0, 1024);
  std::erase_if(head, [](char c) { return (c & 0xff) <= ' ' || (c & 0xff) >= 0x80; });
  return head.starts_with("{\"") || head.starts_with("[{") || head == "{}";
}

Datalist read_datalist(const File& file, Budget& budget) {
  Datalist list;
  list.share =
      budget.reserve(kBytesPerByte * file.size(), "the datalist " + file.name(), "raise --memory, or write it as CSV");
  const Json json = parse(file);
  DatalistReader reader(file, list);
  if (json.is_array()) {
    reader.add_section("training", json);
  } else {
    for (const auto& [name, entries] : json.items()) reader.add_section(name, entries);
  }
  if (list.rows.empty()) {
    fail(ErrorCode::kData, R"({}: lists no subjects; write them as in {{"training": [{{"image": "a.nii.gz"}}]}})",
         file.name());
  }
  return list;
}

}  // namespace patchfeed
