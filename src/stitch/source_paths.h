#pragma once

#include <set>
#include <string>

namespace patchfeed {

// The data that an output must leave alone.
class SourcePaths {
 public:
  // `array` is the file's path with the inner one. `mark` is the file's file_mark(), by which it is known where the
  // daemon sees it under another path.
  void add(const std::string& file, const std::string& array, const std::string& mark);
  // Throws kUsage if the output is, holds or lies in any of it. But IMAGE/labels/NAME may lie in an image, unless it
  // is a source itself.
  void check_spared_by(const std::string& output) const;

 private:
  std::set<std::string> files_;
  std::set<std::string> arrays_;
  std::set<std::string> marks_;
};

}  // namespace patchfeed
