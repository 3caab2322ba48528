#pragma once

#include <gtest/gtest.h>

#include <functional>
#include <initializer_list>
#include <string>
#include <string_view>

#include "patchfeed/error.h"

namespace patchfeed::test {

// A temporary folder that removes itself.
class Scratch {
 public:
  Scratch();
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;
  ~Scratch();

  [[nodiscard]] const std::string& folder() const { return folder_; }
  [[nodiscard]] std::string path(const std::string& name) const { return folder_ + "/" + name; }
  // Makes folders as needed, and returns the path.
  std::string write(const std::string& name, std::string_view content) const;  // NOLINT(modernize-use-nodiscard)

 private:
  std::string folder_;
};

// Succeeds if `action` throws an Error with `code` whose message holds all of `phrases`.
testing::AssertionResult fails(ErrorCode code, std::initializer_list<std::string_view> phrases,
                               const std::function<void()>& action);

}  // namespace patchfeed::test
