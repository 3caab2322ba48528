// The libFuzzer target of the sources' path patterns. An input is a pattern, and then a file's path on each line. Any
// Error is a pass; a crash, a sanitizer's report, another exception or a timeout is a finding.

#include <set>

#include "base/error.h"
#include "catalog/path_search.h"
#include "formats/text_fields.h"
#include "store/memory_store.h"

namespace patchfeed {
namespace {

constexpr size_t kMostFiles = 16;

void fuzz(std::string_view input) {
  const std::vector<std::string_view> lines = split(input, '\n');
  // Under this folder, no pattern is a URL.
  const std::string folder = "/data/";
  const std::string pattern = folder + std::string(lines[0]);
  const auto store = std::make_shared<MemoryStore>();
  std::set<std::string> files;
  for (size_t i = 1; i < std::min(lines.size(), kMostFiles); ++i) files.insert(folder + std::string(lines[i]));
  for (const std::string& file : files) store->put(file, "x");
  Storage storage({.memory = 256 * kMiB, .cache_size = 0, .store = store});
  SourceSpec source{.name = "image"};
  source.classes = {{"liver", 1}, {"tumour", 2}};

  const PathSearch search(storage, source, pattern);
  const PathSearch other(storage, source, folder + "{id}");
  (void)search.outranks(other);
  for (const std::string& file : files) {
    (void)search.takes(ArrayName::parse(file));
    (void)search.matches(ArrayName::parse(file), other);
  }
  search.for_each([] {},
                  [&](const PathMatch& match) {
                    PathKeys keys;
                    for (const auto& [key, value] : match.keys) keys.set(key, value);
                    keys.set_stars(pattern, match.stars);
                    const std::string* const id = match.value(kIdKey);
                    (void)locate(storage.roots, pattern, id != nullptr ? *id : "", keys.packed());
                  });
  if (has_star(pattern) && !has_id(pattern)) (void)only_match(storage, source, pattern, [] {});
}

}  // namespace
}  // namespace patchfeed

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  try {
    patchfeed::fuzz({reinterpret_cast<const char*>(data), size});
  } catch (const patchfeed::Error& error) {
    if (error.code() == patchfeed::ErrorCode::kInternal) throw;
  }
  return 0;
}
