#include "formats/zarr/writer/zarr_folder.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/url.h"
#include "formats/writing/raw_file.h"
#include "formats/writing/staging.h"
#include "formats/zarr/complete.h"
#include "store/object_store.h"

namespace patchfeed {

namespace fs = std::filesystem;
using Json = nlohmann::json;

std::optional<std::string> image_of_label(const std::string& path) {
  const fs::path label = normal_path(path);
  if (label.parent_path().filename() != "labels") return std::nullopt;
  const fs::path image = label.parent_path().parent_path();
  // A folder of results is often called labels too.
  if (label.extension() == ".zarr" && image.extension() != ".zarr") return std::nullopt;
  return image.string();
}

ZarrFolder::ZarrFolder(std::string path)
    : path_(std::move(path)), bucket_(is_url(path_) ? std::make_shared<ObjectStore>() : nullptr) {}

std::vector<std::string> ZarrFolder::names() const {
  std::vector<std::string> found;
  if (bucket_) {
    bucket_->list(path_, ObjectStore::Depth::kChildren, [&](const ObjectStore::Listed& entry) {
      found.emplace_back(entry.name);
      return true;
    });
    return found;
  }
  std::error_code error;
  if (!fs::is_directory(path_, error)) return found;
  for (const fs::directory_entry& entry : fs::directory_iterator(path_, error))
    found.push_back(entry.path().filename());
  errno = error.value();
  if (error && errno != ENOENT) fail_to_write(path_);
  return found;
}

std::optional<std::string> ZarrFolder::bytes(const std::string& key) const {
  const std::string path = path_ + "/" + key;
  if (bucket_) return bucket_->get(path);
  const Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (!file && errno == ENOENT) return std::nullopt;
  std::string all(std::max<off_t>(0, lseek(file.get(), 0, SEEK_END)), '\0');
  if (!file || read_fully(file.get(), 0, std::as_writable_bytes(std::span(all))) != std::ssize(all))
    fail(ErrorCode::kData, "{}: cannot read it back: {}; write it again", path, errno_text());
  return all;
}

Json ZarrFolder::parse(const std::string& key) const {
  const std::string path = path_ + "/" + key;
  return bucket_ ? Json::parse(bucket_->get(path).value_or(""), nullptr, false)
                 : Json::parse(std::ifstream(path), nullptr, false);
}

Json ZarrFolder::document(const std::string& key) const {
  const Json parsed = parse(key);
  return parsed.is_object() ? parsed : Json::object();
}

Json ZarrFolder::attributes() const {
  const Json v3 = document("zarr.json");
  const Json found = v3.empty() ? document(".zattrs") : v3.value("attributes", Json());
  return found.is_object() ? found : Json::object();
}

bool ZarrFolder::holds_no_array() const {
  return std::ranges::all_of(names(), [](const std::string& name) { return name == kLedgerFolder; });
}

bool ZarrFolder::is_complete() const {
  return !holds_no_array() && attributes().value(zarr::kCompleteAttribute, Json(true)) != false;
}

void ZarrFolder::put(const std::string& key, const Json& document) const {
  const std::string path = path_ + "/" + key;
  const std::string text = document.dump(2);
  if (bucket_) return bucket_->put(path, std::as_bytes(std::span(text)));
  OutputFile file(path);
  if (!write_fully(file.descriptor(), 0, std::as_bytes(std::span(text)))) fail_to_write(path);
  file.publish();
}

void ZarrFolder::list_label(const std::string& name, bool is_v2) const {
  // Locking the folder itself leaves no file in the image.
  const Descriptor lock(bucket_ ? -1 : open(path_.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (lock) TEMP_FAILURE_RETRY(flock(lock.get(), LOCK_EX));
  const std::string key = is_v2 ? ".zattrs" : "zarr.json";
  const std::vector<std::string> present = names();
  Json group = Json::object();
  if (!is_v2) group = {{"zarr_format", 3}, {"node_type", "group"}};
  if (std::ranges::count(present, key) > 0) group = parse(key);
  try {
    if (!is_v2) group["attributes"]["ome"].emplace("version", "0.5");
    Json& labels = is_v2 ? group["labels"] : group["attributes"]["ome"]["labels"];
    if (std::find(labels.begin(), labels.end(), name) != labels.end()) return;
    labels.push_back(name);
  } catch (const Json::exception&) {
    fail(ErrorCode::kData, "{}/{}: is no list of labels, so {} is written but not entered in it; add it by hand", path_,
         key, name);
  }
  if (is_v2 && std::ranges::count(present, ".zgroup") == 0) put(".zgroup", {{"zarr_format", 2}});
  put(key, group);
}

}  // namespace patchfeed
