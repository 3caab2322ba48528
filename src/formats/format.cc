#include "formats/format.h"

#include <filesystem>

#include "base/error.h"
#include "formats/gzip.h"

namespace patchfeed {

namespace fs = std::filesystem;

Probe Probe::of_file(Storage& storage, const ArrayName& name) {
  Probe probe{storage, name, storage.files.open(name.file)};
  probe.head = probe.read_head(kHeadBytes);
  const std::string_view head = probe.head;
  // The method's byte too, since an MRC file starts with its width, which may be anything.
  if (looks_gzipped(head) && head.substr(2).starts_with('\x08')) probe.packing = Packing::kGzip;
  if (head.starts_with("BZh") && head.find("1AY&SY") == 4) probe.packing = Packing::kBzip2;
  if (probe.packing != Packing::kNone) probe.head = probe.read_head(kHeadBytes);
  return probe;
}

std::string Probe::read_head(int64_t length) const {
  if (packing == Packing::kNone) return file->read_text(0, length);
  std::string text(length, '\0');
  text.resize(make_unpacker(packing, {file, 0, file->size()})->read(std::as_writable_bytes(std::span(text))));
  return text;
}

void Probe::require_unpacked(std::string_view format) const {
  if (packing == Packing::kNone) return;
  fail(ErrorCode::kData, "{}: {} cannot be read inside {}; unpack it with {} -d", name.file, format, name_of(packing),
       name_of(packing));
}

std::shared_ptr<const File> Probe::open_beside(std::string_view other) const {
  if (other.empty() || other.find('\0') != std::string_view::npos) {
    fail(ErrorCode::kData, "{}: its header names no valid data file; write the file again", name.file);
  }
  const std::string path = fs::path(name.file).parent_path() / other;
  if (auto found = storage.files.open_if_present(path)) return found;
  fail(ErrorCode::kData, "{}: its data file {} is missing; copy that too", name.file, path);
}

std::vector<std::string> names_in_folder(const Probe& probe, const std::string& folder) {
  std::vector<std::string> names;
  probe.storage.files.list(folder, [&](std::string_view name) {
    if (name.starts_with('.')) return;
    probe.memory.add(128 + std::ssize(name));
    names.emplace_back(name);
  });
  return names;
}

}  // namespace patchfeed
