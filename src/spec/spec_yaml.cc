#include "spec/spec_yaml.h"

#include <yaml-cpp/yaml.h>

#include <algorithm>
#include <cmath>
#include <optional>
#include <set>

#include "base/error.h"
#include "base/number.h"
#include "base/system.h"
#include "base/text.h"
#include "base/unicode.h"
#include "base/url.h"
#include "spec/schema.h"

namespace patchfeed {
namespace {

using google::protobuf::FieldDescriptor;
using google::protobuf::Message;

template <typename Number>
std::optional<Number> number_in(std::string text) {
  std::erase(text, '_');
  if (const std::optional<Number> number = parse_number<Number>(text)) return number;
  if constexpr (std::is_integral_v<Number>) {
    // 1e6 and 128.0, as Python may write them.
    const std::optional<double> real = parse_number<double>(text);
    if (real && *real == std::trunc(*real) && std::abs(*real) < 0x1p53 && (std::is_signed_v<Number> || *real >= 0)) {
      return static_cast<Number>(*real);
    }
  }
  return std::nullopt;
}

// Moves a whole number that the double has rounded to exact_fill.
void keep_fill_exact(const std::string& text, v1::Field& field) {
  const auto keep = [&](const auto& whole) {
    if (!whole || static_cast<long double>(*whole) == field.fill()) return;
    field.set_exact_fill(std::to_string(*whole));
    field.clear_fill();
  };
  if (text.starts_with('-')) return keep(number_in<int64_t>(text));
  keep(number_in<uint64_t>(text));
}

class Parser {
 public:
  explicit Parser(std::string origin) : origin_(std::move(origin)) {}

  void read_message(const YAML::Node& node, Message& message, const std::string& key) const {
    count(node, key);
    const auto* type = message.GetDescriptor();
    auto* const part = key.empty() ? nullptr : dynamic_cast<v1::StreamSpec*>(&message);
    std::vector<std::string> names;
    for (int i = 0; i < type->field_count(); ++i) {
      const FieldDescriptor& field = *type->field(i);
      if (is_key(field) && (part == nullptr || field.name() != "parts")) names.emplace_back(field.name());
    }
    if (read_short_form(node, message, key)) return;
    if (!node.IsMap()) fail_at(node, key, "expected keys and values, from " + list_text(names));
    for (const auto& [name, value] : entries_of(node, key)) {
      const FieldDescriptor* field = type->FindFieldByName(name.Scalar());
      if (value.IsMap() && field != nullptr) field = &map_form_of(*field);
      if (std::ranges::count(names, name.Scalar()) == 0) {
        fail_at(
            name, child_key(key, name.Scalar()),
            fmt::format("unknown key; the nearest is '{}', of {}", nearest(name.Scalar(), names), list_text(names)));
      }
      if (!value.IsNull()) read_field(value, message, *field, child_key(key, name.Scalar()));
      if (part != nullptr && !is_set(message, *field)) part->add_defaults(name.Scalar());
      if (name.Scalar() == "fill") keep_fill_exact(value.Scalar(), dynamic_cast<v1::Field&>(message));
    }
  }

 private:
  using Entries = std::vector<std::pair<YAML::Node, YAML::Node>>;
  static constexpr int kMaxMergeDepth = 4;

  [[noreturn]] void fail_at(const YAML::Node& node, const std::string& key, const std::string& fault) const {
    fail(ErrorCode::kSpec, "{}:{}: {}{}", origin_, std::max(node.Mark().line, 0) + 1, key.empty() ? "" : key + ": ",
         fault);
  }

  // Anchors let a short text stand for a vast one.
  void count(const YAML::Node& node, const std::string& key) const {
    bytes_ += 1 + std::ssize(node.Scalar());
    if (bytes_ > kMaxSpecBytes) fail_at(node, key, "over 1 MiB with its anchors written out; repeat less");
  }

  // False unless the message's type has a form without keys, and `node` is in it.
  bool read_short_form(const YAML::Node& node, Message& message, const std::string& key) const {
    const auto* type = message.GetDescriptor();
    if (const std::string& name = type->options().GetExtension(v1::shorthand); !name.empty() && node.IsScalar()) {
      read_scalar(node, message, *type->FindFieldByName(name), key);
      return true;
    }
    if (const std::string& name = type->options().GetExtension(v1::list_form); !name.empty() && node.IsSequence()) {
      read_field(node, message, *type->FindFieldByName(name), key);
      return true;
    }
    if (!type->options().GetExtension(v1::positional) || node.IsMap()) return false;
    if (node.IsNull()) return true;
    if (!node.IsSequence() || std::cmp_not_equal(node.size(), type->field_count())) {
      fail_at(node, key, "expected [low, high] for each axis, with null for an open end");
    }
    for (int i = 0; i < type->field_count(); ++i) {
      if (!node[i].IsNull()) read_scalar(node[i], message, *type->field(i), key);
    }
    return true;
  }

  // A map's entries, with those that "<<: *anchor" brings in.
  [[nodiscard]] Entries entries_of(const YAML::Node& map, const std::string& key, int depth = 0) const {
    Entries entries;
    Entries merged;
    std::set<std::string> seen;
    for (const auto& entry : map) {
      if (!entry.first.IsScalar()) fail_at(entry.first, key, "a key must be a word; put {id} paths in quotes");
      const std::string& name = entry.first.Scalar();
      if (!seen.insert(name).second) fail_at(entry.first, child_key(key, name), "is given twice; remove one");
      if (name != "<<") {
        entries.emplace_back(entry.first, entry.second);
      } else if (entry.second.IsMap() && depth < kMaxMergeDepth) {
        merged = entries_of(entry.second, key, depth + 1);
      } else {
        fail_at(entry.first, key, "'<<' takes one map, nested at most 4 deep; write the keys out");
      }
    }
    for (const auto& entry : merged) {
      if (!seen.contains(entry.first.Scalar())) entries.push_back(entry);
    }
    return entries;
  }

  void read_field(const YAML::Node& node, Message& message, const FieldDescriptor& field,
                  const std::string& key) const {
    if (field.is_map()) {
      if (!node.IsMap())
        fail_at(node, key,
                field.message_type()->map_value()->message_type() != nullptr
                    ? "expected names, each with its keys and values"
                    : "expected keys and values, as in {a: 1}");
      for (const auto& [name, value] : entries_of(node, key)) {
        Message& entry = *message.GetReflection()->AddMessage(&message, &field);
        const auto* type = field.message_type();
        read_scalar(name, entry, *type->map_key(), key);
        if (value.IsNull() && type->map_value()->message_type() == nullptr) {
          fail_at(name, child_key(key, name.Scalar()), "has no value; give one, or remove it");
        }
        read_value(value.IsNull() ? name : value, entry, *type->map_value(), child_key(key, name.Scalar()));
      }
    } else if (field.is_repeated() && node.IsSequence()) {
      // The schema cannot tell an empty list from none, which here would mean everything.
      if (node.size() == 0 && (field.name() == "ids" || field.name() == "channels" || field.name() == "axes" ||
                               field.name() == "regions" || field.name() == "affinities")) {
        fail_at(node, key, "is empty, which leaves nothing; list some, or remove the key");
      }
      for (const YAML::Node& item : node) read_value(item, message, field, key);
    } else if (field.is_repeated() && !field.options().GetExtension(v1::one_or_many)) {
      fail_at(node, key, "expected a list in brackets, with one entry for each axis");
    } else {
      read_value(node, message, field, key);
    }
  }

  [[nodiscard]] bool holds(const YAML::Node& map, const FieldDescriptor& field, const std::string& key) const {
    return std::ranges::any_of(entries_of(map, key),
                               [&](const auto& entry) { return entry.first.Scalar() == field.name(); });
  }

  // Sets a singular field, or adds to a repeated one.
  void read_value(const YAML::Node& node, Message& message, const FieldDescriptor& field,
                  const std::string& key) const {
    if (field.message_type() == nullptr) return read_scalar(node, message, field, key);
    // An anchor can make a list hold itself.
    if (field.message_type() == message.GetDescriptor() &&
        (node.IsSequence() || (node.IsMap() && holds(node, field, key)))) {
      fail_at(node, key, "has a list within its list; give one entry for each channel");
    }
    const auto* reflection = message.GetReflection();
    read_message(
        node,
        field.is_repeated() ? *reflection->AddMessage(&message, &field) : *reflection->MutableMessage(&message, &field),
        key);
  }

  template <typename Number>
  [[nodiscard]] Number number(const YAML::Node& node, const std::string& key, const char* expected) const {
    if (const std::optional<Number> value = number_in<Number>(node.Scalar())) return *value;
    double special = 0;  // .nan and .inf
    if (std::is_floating_point_v<Number> && YAML::convert<double>::decode(node, special)) {
      return static_cast<Number>(special);
    }
    fail_at(node, key, fmt::format("expected {}, not '{}'", expected, node.Scalar()));
  }

  void read_scalar(const YAML::Node& node, Message& message, const FieldDescriptor& field,
                   const std::string& key) const {
    if (!node.IsScalar()) fail_at(node, key, "expected a single value; put text with {braces} in quotes");
    count(node, key);
    using google::protobuf::Reflection;
    const auto put = [&](auto set, auto add, const auto& value) {
      (message.GetReflection()->*(field.is_repeated() ? add : set))(&message, &field, value);
    };
    bool flag = false;
    switch (field.cpp_type()) {
      case FieldDescriptor::CPPTYPE_INT64:
        return put(&Reflection::SetInt64, &Reflection::AddInt64, number<int64_t>(node, key, "a whole number"));
      case FieldDescriptor::CPPTYPE_UINT64:
        return put(&Reflection::SetUInt64, &Reflection::AddUInt64,
                   number<uint64_t>(node, key, "a whole number from 0"));
      case FieldDescriptor::CPPTYPE_DOUBLE:
        return put(&Reflection::SetDouble, &Reflection::AddDouble, number<double>(node, key, "a number"));
      case FieldDescriptor::CPPTYPE_BOOL:
        if (!YAML::convert<bool>::decode(node, flag)) fail_at(node, key, "expected true or false");
        return put(&Reflection::SetBool, &Reflection::AddBool, flag);
      default:
        return read_text(node, message, field, key);
    }
  }

  void read_text(const YAML::Node& node, Message& message, const FieldDescriptor& field, const std::string& key) const {
    const std::string& text = node.Scalar();
    if (printable(text) != redacted(text)) {
      fail_at(node, key, "holds a control character or is not UTF-8; save the file as UTF-8, and write / in paths");
    }
    if (const std::string fault = choice_fault(field, text); !fault.empty()) fail_at(node, key, fault);
    if (field.is_repeated()) {
      message.GetReflection()->AddString(&message, &field, text);
    } else {
      message.GetReflection()->SetString(&message, &field, text);
    }
  }

  std::string origin_;
  mutable int64_t bytes_ = 0;
};

// YAML allows a lone CR as a line break, and yaml-cpp does not.
std::string with_line_feeds(std::string text) {
  for (size_t i = 0; i < text.size(); ++i) {
    if (text[i] == '\r' && text[i + 1] != '\n') text[i] = '\n';
  }
  return text;
}

std::string_view remedy_for(std::string_view invalid) {
  if (invalid.find("\xc2\xa0") != std::string_view::npos) return "replace its no-break spaces with plain ones";
  if (invalid.starts_with("```")) return "remove the ``` lines around it";
  return "indent with spaces, not tabs, and put paths with {id} in quotes";
}

std::string absolute_path(const std::string& path, const std::string& folder) {
  if (path.empty() || path.starts_with('/') || path.starts_with("root://") || is_url(path)) return path;
  if (path.starts_with("~/")) return environment("HOME") + path.substr(1);
  if (printable(folder) != folder || folder.find("{id}") != std::string::npos) {
    fail(ErrorCode::kSpec, "{}: a relative path cannot start in this folder, for its name; rename it", folder);
  }
  return folder + (folder.ends_with('/') ? "" : "/") + path.substr(path.starts_with("./") ? 2 : 0);
}

// `spec` is `whole`, or one of its parts.
void make_paths_absolute(v1::StreamSpec& spec, const v1::StreamSpec& whole, const std::string& folder) {
  for (auto& [name, source] : *spec.mutable_sources()) {
    for (std::string& path : *source.mutable_path()) path = absolute_path(path, folder);
  }
  const auto make_absolute = [&](std::string* path) { *path = absolute_path(*path, folder); };
  if (spec.has_subjects()) make_absolute(spec.mutable_subjects()->mutable_manifest());
  if (spec.has_sampler()) make_absolute(spec.mutable_sampler()->mutable_path());
  for (auto& [name, field] : *spec.mutable_fields()) {
    if (field.has_boxes()) make_absolute(field.mutable_boxes()->mutable_path());
    if (field.has_landmarks()) make_absolute(field.mutable_landmarks()->mutable_path());
    if (!field.has_normalize()) continue;
    const auto settle_from = [&, &own_source = field.source()](v1::Normalize& normalize) {
      const auto has_it = [&](const v1::StreamSpec& one) { return one.sources().contains(normalize.from()); };
      if (normalize.from() == own_source || !(has_it(spec) || has_it(whole))) make_absolute(normalize.mutable_from());
    };
    settle_from(*field.mutable_normalize());
    for (v1::Normalize& own : *field.mutable_normalize()->mutable_channels()) settle_from(own);
  }
  for (auto& [name, part] : *spec.mutable_parts()) make_paths_absolute(part, whole, folder);
}

}  // namespace

v1::StreamSpec parse_spec(const std::string& bytes, const std::string& origin, const std::string& folder) {
  if (std::ssize(bytes) > kMaxSpecBytes) {
    fail(ErrorCode::kSpec, "{}: over 1 MiB, so not a spec; give the YAML file that names the data", origin);
  }
  const std::string text = decode_text(bytes, origin, ErrorCode::kSpec);
  v1::StreamSpec spec;
  try {
    std::vector<YAML::Node> documents = YAML::LoadAll(with_line_feeds(text));
    while (!documents.empty() && documents.back().IsNull()) documents.pop_back();
    if (documents.size() != 1) {
      fail(ErrorCode::kSpec, "{}: holds {} YAML documents; write one, with sources, sampler and fields", origin,
           documents.size());
    }
    Parser(origin).read_message(documents.front(), spec, "");
  } catch (const YAML::Exception& error) {
    // What the parser says at its limit of depth.
    if (error.msg == YAML::ErrorMsg::BAD_FILE) {
      fail(ErrorCode::kSpec, "{}:{}: nested hundreds deep, where a spec has under ten levels; close the brackets",
           origin, error.mark.line + 1);
    }
    fail(ErrorCode::kSpec, "{}:{}: not valid YAML: {}; {}", origin, error.mark.line + 1, error.msg, remedy_for(text));
  }
  make_paths_absolute(spec, spec, folder);
  return spec;
}

}  // namespace patchfeed
