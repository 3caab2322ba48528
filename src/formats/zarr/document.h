#pragma once

#include <nlohmann/json.hpp>
#include <string>

#include "formats/attributes.h"
#include "formats/header_memory.h"
#include "formats/zarr/tree.h"

// For the files that interpret the JSON of Zarr and its relatives; no other includes this.
namespace patchfeed::zarr {

using Json = nlohmann::json;

struct Document {
  std::shared_ptr<const File> file;  // null if there is none
  HeaderMemory memory;
  Json json;
};
// Leaves out the users' own attributes and a group's consolidated metadata, which may be large. Throws kData if it is
// too long, too deep or not JSON.
Document read_document(const Tree& tree, const std::string& path);

// Whether there is a document with this key in it somewhere. It does not fail for a file that is no JSON.
bool mentions(const Tree& tree, const std::string& path, std::string_view key);

enum class Version { kV2, kV3 };
// Where they are kept differs between Zarr's versions.
std::string attributes_path(const std::string& folder, Version version);
Document read_attributes(const Tree& tree, const std::string& folder, Version version);

// These give null, or nothing, where the JSON has another form.
const Json& member(const Json& object, const char* key);
const Json& item(const Json& array, size_t index);
std::string_view text_of(const Json& value);
// Also of a number in quotes, and of "NaN".
std::optional<long double> number_of(const Json& value);
// Of a list of at most kMaxRank whole numbers from `least` to kMaxCount.
std::optional<Coords> sizes_of(const Json& value, int64_t least);

class JsonAttributes final : public Attributes {
 public:
  explicit JsonAttributes(Document document) : document_(std::move(document)) {}

  [[nodiscard]] std::vector<long double> numbers(const std::string& name) const override;
  [[nodiscard]] std::vector<std::string> texts(const std::string& name) const override;
  [[nodiscard]] const Json& json() const { return document_.json; }

 private:
  [[nodiscard]] const Json& at(const std::string& name) const;

  Document document_;
};

}  // namespace patchfeed::zarr
