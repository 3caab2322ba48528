#pragma once

#include <map>
#include <string>
#include <vector>

namespace patchfeed {

// The folders and URL prefixes that may be read. Immutable.
class Roots {
 public:
  // Each entry is DIR or NAME=DIR, where DIR may be a URL, or a bare scheme such as s3:// for all of its URLs. Throws
  // kUsage if one is not a folder.
  explicit Roots(const std::vector<std::string>& entries);

  // The entries for a program that reads on its own user's behalf: every file and every URL.
  static std::vector<std::string> everything();

  // Turns root://NAME/rest into an ordinary path, takes a URL's secrets out of it, and leaves other paths alone.
  [[nodiscard]] std::string expand(const std::string& path) const;

  // The path with every link and ".." resolved; it need not exist. Throws kAccess, naming the root to add, if that
  // is outside every root, and in the same words whether or not anything is there.
  [[nodiscard]] std::string resolve(const std::string& path) const;

 private:
  [[nodiscard]] std::string resolve_url(const std::string& path) const;

  std::vector<std::string> prefixes_;  // of URLs; each ends in '/'
  std::vector<std::string> folders_;   // each ends in '/'
  std::map<std::string, std::string> named_;
};

}  // namespace patchfeed
