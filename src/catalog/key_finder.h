#pragma once

#include <optional>
#include <string>
#include <vector>

#include "cache/storage.h"
#include "catalog/path_pattern.h"
#include "catalog/source_spec.h"

namespace patchfeed {

// For subjects that a list or a manifest names: fills their paths' stars, and finds which optional sources they lack,
// without listing the folders of other subjects. Its arguments are borrowed.
class KeyFinder {
 public:
  KeyFinder(Storage& storage, const CatalogSpec& catalog, Heartbeat heartbeat);

  [[nodiscard]] bool has_work() const { return !paths_.empty(); }
  // A subject, of the stream or not, whose arrays may serve as models for those that lack them.
  void offer_as_model(const std::string& id, const std::string& keys);
  // The subject's PathKeys, given those from its row. Throws kData.
  std::string complete(const std::string& id, const std::string& keys);
  // For the subjects that were completed. Throws kData if nobody has an optional source.
  std::string models();

 private:
  struct Path {
    const SourceSpec* source;
    const std::string* text;
    std::vector<std::string> columns;
    std::optional<ArrayName> model;
    bool needs_model = false;
  };

  // Adds the stars to `keys`, and notes a model. False if the subject has no such array.
  bool find(Path& path, const std::string& id, PathKeys& keys);

  Storage& storage_;
  const std::string& manifest_;
  Heartbeat heartbeat_;
  std::vector<Path> paths_;
};

}  // namespace patchfeed
