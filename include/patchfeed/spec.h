#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "patchfeed/error.h"
#include "patchfeed/export.h"

namespace patchfeed {

class Spec;

// For patchfeed's own programs. Not part of the API.
namespace detail {
// With `geometry: true` on these fields.
Spec with_geometry(const Spec& spec, const std::vector<std::string>& fields);
}  // namespace detail

// What to stream; docs/spec.md has the keys. Immutable, and cheap to copy. Reading one checks its keys and types and
// throws ErrorCode::kSpec with the line; the rest is checked when a Loader opens it.
class PATCHFEED_API Spec {
 public:
  // YAML or JSON. Relative paths start at the file's folder.
  static Spec from_file(const std::filesystem::path& path);
  // Relative paths start at `folder`.
  static Spec from_string(const std::string& text, const std::filesystem::path& folder = ".");

 private:
  friend class Loader;
  friend Spec detail::with_geometry(const Spec& spec, const std::vector<std::string>& fields);
  struct Impl;
  explicit Spec(std::shared_ptr<const Impl> impl) : impl_(std::move(impl)) {}
  std::shared_ptr<const Impl> impl_;
};

}  // namespace patchfeed
