#pragma once

#include <fmt/core.h>

#include <nlohmann/json.hpp>
#include <optional>

#include "base/box.h"

namespace patchfeed::cli {

using Json = nlohmann::ordered_json;

inline Json json_of(const Coords& coords) { return std::vector(coords.begin(), coords.end()); }
inline Json text_or_null(const std::string& text) { return text.empty() ? Json() : Json(text); }
template <typename T>
Json json_of(const std::optional<T>& value) {
  return value ? Json(*value) : Json();
}

// In ASCII, so that no name in it can drive a terminal. An `indent` of -1 gives one line.
inline void print_json(const Json& json, int indent = 2) {
  fmt::print("{}\n", json.dump(indent, ' ', true, Json::error_handler_t::replace));
}

}  // namespace patchfeed::cli
