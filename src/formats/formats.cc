#include "formats/formats.h"

#include <algorithm>
#include <array>

#include "core/error.h"
#include "core/text.h"
#include "formats/dense_volume.h"
#include "formats/format.h"
#include "storage/gzip.h"

namespace patchfeed {
namespace {

const std::array kFormats{&kNpyFormat, &kNiftiFormat, &kHdf5Format};

Probe probe_file(Storage& storage, const ArrayName& name) {
  Probe probe{storage, name, storage.files.open(name.file)};
  probe.head = probe.read_head(Probe::kHeadBytes);
  if (looks_gzipped(probe.head)) {
    probe.gzipped = true;
    probe.head = probe.read_head(Probe::kHeadBytes);
  }
  return probe;
}

const Format& format_of(const Probe& probe) {
  if (probe.head.empty()) fail(ErrorCode::kData, "{}: the file is empty; copy or write it again", probe.name.file);
  std::vector<std::string> names;
  for (const Format* format : kFormats) {
    if (format->matches(probe)) return *format;
    names.emplace_back(format->name);
  }
  fail(ErrorCode::kData, "{}: not a format that patchfeed reads, or cut off in its header; convert it to one of {}",
       probe.name.file, list_text(names));
}

std::vector<std::string> sorted_arrays(const Format& format, const Probe& probe) {
  std::vector<std::string> arrays = format.list(probe);
  std::ranges::sort(arrays);
  return arrays;
}

}  // namespace

std::string Probe::read_head(int64_t length) const {
  if (!gzipped) return file->read_text(0, length);
  std::string text(length, '\0');
  text.resize(GzipReader({file, 0, file->size()}).read(std::as_writable_bytes(std::span(text))));
  return text;
}

std::unique_ptr<Volume> open_volume(Storage& storage, const ArrayName& name) {
  Probe probe = probe_file(storage, name);
  const Format& format = format_of(probe);
  if (format.list == nullptr && !name.inner.empty()) {
    fail(ErrorCode::kData, "{}: a {} file holds one array; leave out ':{}'", name.file, format.name, name.inner);
  }
  if (format.list != nullptr && name.inner.empty()) {
    const std::vector<std::string> arrays = sorted_arrays(format, probe);
    if (arrays.empty()) fail(ErrorCode::kData, "{}: holds no array; check that it is the right file", name.file);
    if (arrays.size() > 1) {
      fail(ErrorCode::kData, "{}: holds {} arrays ({}); name one, as in {}:{}", name.file, arrays.size(),
           list_text(arrays), name.file, arrays.front());
    }
    probe.name.inner = arrays.front();
  }
  return format.open(probe);
}

std::unique_ptr<Volume> open_raw_volume(Storage& storage, const ArrayName& name, const RawLayout& layout) {
  if (!name.inner.empty()) {
    fail(ErrorCode::kData, "{}: a raw file holds one array; leave out ':{}'", name.file, name.inner);
  }
  const auto file = storage.files.open(name.file);
  const ArrayInfo info{.format = "raw", .shape = layout.shape, .encoding = layout.encoding};
  const int64_t bytes = checked_product(layout.shape, size_of(layout.encoding.dtype));
  // The size is the only check there is on the layout, so a file that is too long is refused as well.
  if (bytes < 0 || layout.offset < 0 || file->size() - layout.offset != bytes) {
    fail(ErrorCode::kData,
         "{}: has {} bytes, but {} of {} takes {} after an offset of {}; correct the shape, dtype or offset", name.file,
         file->size(), shape_text(layout.shape), name_of(layout.encoding.dtype), bytes, layout.offset);
  }
  return make_dense_volume(storage, name.file, info, {{{file, layout.offset}}});
}

std::vector<std::string> list_arrays(Storage& storage, const std::string& path) {
  const Probe probe = probe_file(storage, {path, ""});
  const Format& format = format_of(probe);
  return format.list == nullptr ? std::vector<std::string>{""} : sorted_arrays(format, probe);
}

}  // namespace patchfeed
