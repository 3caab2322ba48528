#pragma once

#include <optional>
#include <string>

#include "formats/hdf5/library.h"
#include "formats/volume.h"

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

// A string, or an array of strings or of characters with `separator` between them. Empty if there is none.
std::string text_attribute(hid_t object, const char* path, const char* name, std::string_view separator = "");

// Sets the spacing and the channel axis, where the conventions of Fiji, Imaris or dimension labels give them.
void read_conventions(hid_t file, hid_t dataset, const std::string& inner, ArrayInfo& info);

}  // namespace patchfeed::hdf5
