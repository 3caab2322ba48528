#pragma once

#include <string>
#include <string_view>

namespace google::protobuf {
class FieldDescriptor;
class Message;
}  // namespace google::protobuf

namespace patchfeed {

// Why `value` is not among the field's choices, with the remedy; empty if it is, or if the field has none.
std::string choice_fault(const google::protobuf::FieldDescriptor& field, const std::string& value);

// Whether YAML has the field as a key.
bool is_key(const google::protobuf::FieldDescriptor& field);
// The field that takes the same key where its value is a map, as named_spacing does for spacing; or else `field`.
const google::protobuf::FieldDescriptor& map_form_of(const google::protobuf::FieldDescriptor& field);
// Whether the message has a value for the field, other than an empty list or a default that cannot be told from none.
bool is_set(const google::protobuf::Message& message, const google::protobuf::FieldDescriptor& field);

// Throws kSpec, naming the key, for a field or a choice that this release does not know, at any depth.
void check_known(const google::protobuf::Message& message, const std::string& key = "");

// "fields.image" and "size" give "fields.image.size".
inline std::string child_key(const std::string& parent, std::string_view name) {
  return (parent.empty() ? "" : parent + ".") + std::string(name);
}

}  // namespace patchfeed
