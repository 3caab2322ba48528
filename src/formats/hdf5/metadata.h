#pragma once

#include <optional>
#include <string>
#include <vector>

#include "formats/attributes.h"
#include "formats/hdf5/library.h"

// What a dataset's type and attributes say. Call these within a Session.
namespace patchfeed::hdf5 {

struct ElementType {
  Encoding encoding;
  bool converted = false;  // its bits are laid out unusually, so the library must convert them
};
// Empty for strings, records and the like.
std::optional<ElementType> element_type_of(hid_t type);
// The type to read a dataset in, so that its elements come out as element_type_of() says.
Id memory_type_of(Session& session, hid_t dataset);

// A string, or an array of characters. Empty if there is none.
std::string text_attribute(hid_t object, const char* path, const char* name);

// The attributes of the object at `path` from `location`, which must outlive them.
class ObjectAttributes final : public Attributes {
 public:
  explicit ObjectAttributes(hid_t location, std::string path = ".") : location_(location), path_(std::move(path)) {}

  [[nodiscard]] std::vector<long double> numbers(const std::string& name) const override;
  [[nodiscard]] std::vector<std::string> texts(const std::string& name) const override;
  [[nodiscard]] bool has(const char* name) const;

 private:
  hid_t location_;
  std::string path_;
};

}  // namespace patchfeed::hdf5
