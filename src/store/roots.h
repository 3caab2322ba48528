#pragma once

#include <map>
#include <string>
#include <vector>

namespace patchfeed {

// The folders that may be read. Immutable.
class Roots {
 public:
  // Each entry is DIR or NAME=DIR. Throws kUsage if one is not a folder.
  explicit Roots(const std::vector<std::string>& entries);

  // Turns root://NAME/rest into an ordinary path, and leaves other paths alone.
  [[nodiscard]] std::string expand(const std::string& path) const;

  // The path with every link and ".." resolved; it need not exist. Throws kAccess, naming the root to add, if that
  // is outside every root, and in the same words whether or not anything is there.
  [[nodiscard]] std::string resolve(const std::string& path) const;

 private:
  std::vector<std::string> folders_;  // each ends in '/'
  std::map<std::string, std::string> named_;
};

}  // namespace patchfeed
