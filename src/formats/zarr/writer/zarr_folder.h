#pragma once

#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>
#include <vector>

namespace patchfeed {

class ObjectStore;

// The folder in an unfinished array that records who writes it.
inline constexpr const char* kLedgerFolder = "patchfeed-run";

// For a path IMAGE/labels/NAME, the image's.
std::optional<std::string> image_of_label(const std::string& path);

// Where a Zarr is to be written, on a disk or in a bucket. Keys are paths below it.
class ZarrFolder {
 public:
  explicit ZarrFolder(std::string path);

  [[nodiscard]] std::vector<std::string> names() const;
  // Nothing if it is absent. Thread-safe.
  [[nodiscard]] std::optional<std::string> bytes(const std::string& key) const;
  // An empty object if it is absent, or is not a JSON object.
  [[nodiscard]] nlohmann::json document(const std::string& key) const;
  // The attributes of the array or group, in either version.
  [[nodiscard]] nlohmann::json attributes() const;
  // Whether it has nothing but, perhaps, a ledger.
  [[nodiscard]] bool holds_no_array() const;
  // Whether it has an array or group that no writer has left unfinished.
  [[nodiscard]] bool is_complete() const;

  // Adds a label to the list of this group, labels/ of an OME-Zarr image, and makes the group if need be. On a disk,
  // other processes may do so at the same time.
  void list_label(const std::string& name, bool is_v2) const;

 private:
  [[nodiscard]] nlohmann::json parse(const std::string& key) const;
  void put(const std::string& key, const nlohmann::json& document) const;

  std::string path_;
  std::shared_ptr<ObjectStore> bucket_;  // null on a disk
};

}  // namespace patchfeed
