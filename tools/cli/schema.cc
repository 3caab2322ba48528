// The spec's JSON Schema, from spec.proto: its types, its comments, and the options that spec_yaml.cc reads too.
#include <fmt/format.h>
#include <google/protobuf/descriptor.pb.h>

#include "base/error.h"
#include "commands.h"
#include "formats/text_fields.h"
#include "json_output.h"
#include "patchfeed/v1/spec.pb.h"
#include "spec/schema.h"

namespace patchfeed::cli {
namespace {

namespace pb = google::protobuf;

// Generated code has no comments, so the build embeds protoc's full description of the file.
constexpr unsigned char kDescriptorSet[] = {
#include "spec_descriptor.inc"
};

template <typename Described>
void add_description(const Described& described, Json& schema) {
  pb::SourceLocation location;
  if (!described.GetSourceLocation(&location)) return;
  std::string text;
  for (const std::string_view word : words(location.leading_comments))
    text.append(text.empty() ? "" : " ").append(word);
  if (!text.empty()) schema["description"] = text;
}

Json any_of(Json one, Json other) { return {{"anyOf", Json::array({std::move(one), std::move(other)})}}; }
Json or_null(Json schema) { return any_of(std::move(schema), {{"type", "null"}}); }

class SchemaWriter {
 public:
  Json document(const pb::Descriptor& root) {
    Json schema{{"$schema", "http://json-schema.org/draft-07/schema#"}, {"title", "patchfeed spec"}};
    schema.update(message(root));
    // A part has every key but `parts`.
    definitions_[std::string(root.name())]["properties"].erase("parts");
    schema["definitions"] = definitions_;
    return schema;
  }

 private:
  Json message(const pb::Descriptor& type) {
    Json schema{{"type", "object"}, {"additionalProperties", false}};
    Json in_order = Json::array();
    for (int i = 0; i < type.field_count(); ++i) {
      if (!is_key(*type.field(i))) continue;
      // A key with no value is as good as none.
      Json property = or_null(field(*type.field(i)));
      in_order.push_back(property);
      add_description(*type.field(i), property);
      schema["properties"][std::string(type.field(i)->name())] = property;
    }
    if (const std::string& name = type.options().GetExtension(v1::shorthand); !name.empty()) {
      schema = any_of(schema, value(*type.FindFieldByName(name)));
    }
    if (const std::string& name = type.options().GetExtension(v1::list_form); !name.empty()) {
      schema = any_of(schema, {{"type", "array"}, {"items", value(*type.FindFieldByName(name))}});
    }
    if (type.options().GetExtension(v1::positional)) {
      schema = or_null(any_of(
          schema,
          {{"type", "array"}, {"items", in_order}, {"minItems", in_order.size()}, {"maxItems", in_order.size()}}));
    }
    add_description(type, schema);
    return schema;
  }

  Json field(const pb::FieldDescriptor& described) {
    if (described.is_map())
      return {{"type", "object"}, {"additionalProperties", value(*described.message_type()->map_value())}};
    if (!described.is_repeated()) return value(described);
    Json list{{"type", "array"}, {"items", value(described)}};
    if (const pb::FieldDescriptor& named = map_form_of(described); &named != &described)
      return any_of(list, field(named));
    return described.options().GetExtension(v1::one_or_many) ? any_of(list, value(described)) : list;
  }

  Json value(const pb::FieldDescriptor& described) {
    switch (described.cpp_type()) {
      case pb::FieldDescriptor::CPPTYPE_INT64:
        return {{"type", "integer"}};
      case pb::FieldDescriptor::CPPTYPE_UINT64:
        return {{"type", "integer"}, {"minimum", 0}};
      case pb::FieldDescriptor::CPPTYPE_DOUBLE:
        return {{"type", "number"}};
      case pb::FieldDescriptor::CPPTYPE_BOOL:
        return {{"type", "boolean"}};
      case pb::FieldDescriptor::CPPTYPE_MESSAGE:
        return reference(*described.message_type());
      default:
        break;
    }
    const std::vector<std::string_view> choices = words(described.options().GetExtension(v1::choices));
    if (!choices.empty()) return {{"enum", choices}};
    // An id, a label or a cell may look like anything.
    return {{"type", Json::array({"string", "number", "boolean"})}};
  }

  Json reference(const pb::Descriptor& type) {
    const std::string name = fmt::to_string(type.name());
    if (!definitions_.contains(name)) {
      definitions_[name] = nullptr;  // so that a type that holds itself ends here
      Json definition = message(type);
      definitions_[name] = std::move(definition);
    }
    return {{"$ref", "#/definitions/" + name}};
  }

  Json definitions_ = Json::object();
};

}  // namespace

void schema(const SchemaFlags& /*flags*/) {
  const pb::Descriptor& compiled = *v1::StreamSpec::descriptor();
  pb::FileDescriptorProto options;
  compiled.file()->dependency(0)->CopyTo(&options);
  pb::FileDescriptorSet files;
  pb::DescriptorPool pool;
  if (!files.ParseFromArray(kDescriptorSet, sizeof kDescriptorSet) || pool.BuildFile(options) == nullptr ||
      pool.BuildFile(files.file(0)) == nullptr) {
    fail(ErrorCode::kInternal, "the spec's embedded definition is damaged; build patchfeed again");
  }
  print_json(SchemaWriter().document(*pool.FindMessageTypeByName(compiled.full_name())));
}

}  // namespace patchfeed::cli
