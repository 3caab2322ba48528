#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "formats/unpacker.h"
#include "formats/volume.h"
#include "storage/storage.h"

namespace patchfeed {

// What a format is recognised by: content, never the file's name.
struct Probe {
  Storage& storage;
  ArrayName name;
  std::shared_ptr<const File> file;
  bool gzipped = false;
  std::string head;  // the first kHeadBytes, unpacked if gzipped; fewer if the file is shorter

  static constexpr int64_t kHeadBytes = 1024;
  [[nodiscard]] Packing packing() const { return gzipped ? Packing::kGzip : Packing::kNone; }
  // The head at any length. Formats bound `length` first.
  [[nodiscard]] std::string read_head(int64_t length) const;
};

// One row of the table in formats.cc.
struct Format {
  std::string_view name;
  bool (*matches)(const Probe&);
  // For a container, the probe's inner path is never empty.
  std::unique_ptr<Volume> (*open)(const Probe&);
  // The inner paths of a container's arrays. Null for a format with one array to a file.
  std::vector<std::string> (*list)(const Probe&);
};

extern const Format kHdf5Format;
extern const Format kNiftiFormat;
extern const Format kNpyFormat;

}  // namespace patchfeed
