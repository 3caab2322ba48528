#include "support/scratch.h"

#include <cstdlib>
#include <filesystem>
#include <fstream>

namespace patchfeed::test {

namespace fs = std::filesystem;

Scratch::Scratch() : folder_(fs::canonical(fs::temp_directory_path()) / "patchfeed-test-XXXXXX") {
  if (mkdtemp(folder_.data()) == nullptr) throw std::runtime_error("cannot make " + folder_);
}

Scratch::~Scratch() {
  std::error_code ignored;
  fs::remove_all(folder_, ignored);
}

std::string Scratch::write(const std::string& name, std::string_view content) const {
  fs::create_directories(fs::path(path(name)).parent_path());
  if (!(std::ofstream(path(name), std::ios::binary) << content << std::flush)) {
    throw std::runtime_error("cannot write " + path(name));
  }
  return path(name);
}

testing::AssertionResult fails(ErrorCode code, std::initializer_list<std::string_view> phrases,
                               const std::function<void()>& action) {
  try {
    action();
  } catch (const Error& error) {
    const std::string_view message = error.what();
    if (error.code() != code) {
      return testing::AssertionFailure() << "code " << static_cast<int>(error.code()) << ": " << message;
    }
    for (const std::string_view phrase : phrases) {
      if (message.find(phrase) == std::string_view::npos) {
        return testing::AssertionFailure() << "no '" << phrase << "' in: " << message;
      }
    }
    return testing::AssertionSuccess();
  }
  return testing::AssertionFailure() << "no error";
}

}  // namespace patchfeed::test
