#include "spec/schema.h"

#include <algorithm>
#include <iterator>
#include <sstream>

#include "base/error.h"
#include "base/system.h"
#include "base/text.h"
#include "patchfeed/v1/spec.pb.h"

namespace patchfeed {

using google::protobuf::FieldDescriptor;
using google::protobuf::Message;

std::string choice_fault(const FieldDescriptor& field, const std::string& value) {
  std::istringstream words(field.options().GetExtension(v1::choices));
  const std::vector<std::string> choices{std::istream_iterator<std::string>(words), {}};
  if (choices.empty() || value.empty() || std::ranges::count(choices, value) > 0) return "";
  return fmt::format("unknown value '{}'; the nearest is '{}', of {}", value, nearest(value, choices),
                     list_text(choices));
}

bool is_key(const FieldDescriptor& field) { return !field.options().GetExtension(v1::wire_only); }

const FieldDescriptor& map_form_of(const FieldDescriptor& field) {
  const FieldDescriptor* named = field.containing_type()->FindFieldByName("named_" + std::string(field.name()));
  return named == nullptr ? field : *named;
}

bool is_set(const Message& message, const FieldDescriptor& field) {
  const auto* reflection = message.GetReflection();
  return field.is_repeated() ? reflection->FieldSize(message, &field) > 0 : reflection->HasField(message, &field);
}

void check_known(const Message& message, const std::string& key) {
  const auto* reflection = message.GetReflection();
  if (const auto& unknown = reflection->GetUnknownFields(message); !unknown.empty()) {
    fail(ErrorCode::kSpec, "{}: has field number {}, which this daemon (release {}) does not know; upgrade the daemon",
         key.empty() ? "the spec" : key, unknown.field(0).number(), release_version());
  }
  std::vector<const FieldDescriptor*> fields;
  reflection->ListFields(message, &fields);
  for (const FieldDescriptor* field : fields) {
    const std::string field_key = child_key(key, field->name());
    if (field->is_map()) {
      if (field->message_type()->map_value()->message_type() == nullptr) continue;
      for (int i = 0; i < reflection->FieldSize(message, field); ++i) {
        const Message& entry = reflection->GetRepeatedMessage(message, field, i);
        const auto* type = field->message_type();
        check_known(entry.GetReflection()->GetMessage(entry, type->map_value()),
                    child_key(field_key, entry.GetReflection()->GetString(entry, type->map_key())));
      }
    } else if (field->is_repeated()) {
      for (int i = 0; field->message_type() != nullptr && i < reflection->FieldSize(message, field); ++i) {
        check_known(reflection->GetRepeatedMessage(message, field, i), field_key);
      }
    } else if (field->cpp_type() == FieldDescriptor::CPPTYPE_MESSAGE) {
      check_known(reflection->GetMessage(message, field), field_key);
    } else if (field->cpp_type() == FieldDescriptor::CPPTYPE_STRING) {
      const std::string fault = choice_fault(*field, reflection->GetString(message, field));
      if (!fault.empty()) fail(ErrorCode::kSpec, "{}: {}", field_key, fault);
    }
  }
}

}  // namespace patchfeed
