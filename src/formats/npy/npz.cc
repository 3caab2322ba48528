#include "base/error.h"
#include "formats/format.h"
#include "formats/npy.h"
#include "formats/zip.h"

// A ZIP archive of NPY files.
namespace patchfeed {
namespace {

constexpr std::string_view kExtension = ".npy";

DenseData stream_of(const Probe& probe, const zip::Entry& entry) {
  using zip::Entry;
  if (entry.method != Entry::kStored && entry.method != Entry::kDeflated && entry.method != Entry::kBzip2) {
    fail(ErrorCode::kData, "{}: {} is not supported; write it again with numpy.savez", probe.name.text(),
         entry.method_text());
  }
  const Extent bytes = zip::bytes_of(probe.file, entry);
  const Packing packing = entry.method == Entry::kDeflated ? Packing::kDeflate : Packing::kBzip2;
  return {probe.file,   0,          entry.method == Entry::kStored ? Packing::kNone : packing,
          bytes.offset, bytes.size, entry.crc32};
}

std::vector<std::string> list_npz(const Probe& probe) {
  probe.require_unpacked("NPZ");
  std::vector<std::string> arrays;
  zip::for_each_entry(*probe.file, [&](std::string_view name, const zip::Entry& /*entry*/) {
    if (!name.ends_with(kExtension)) return;
    probe.memory.add(128 + std::ssize(name));
    arrays.push_back(fmt::format("/{}", name.substr(0, name.size() - kExtension.size())));
  });
  return arrays;
}

std::unique_ptr<Volume> open_npz(const Probe& probe) {
  probe.require_unpacked("NPZ");
  const std::string wanted = probe.name.inner.substr(1) + std::string(kExtension);
  std::optional<zip::Entry> found;
  zip::for_each_entry(*probe.file, [&](std::string_view name, const zip::Entry& entry) {
    if (name == wanted) found = entry;
  });
  if (!found) {
    fail(ErrorCode::kData, "{}: has no array {}; name one of {}", probe.name.file, probe.name.inner,
         list_text(list_npz(probe)));
  }
  return open_npy_stream(probe.storage, probe.name.text(), stream_of(probe, *found), "NPZ");
}

}  // namespace

const Format kNpzFormat{"NPZ", [](const Probe& probe) { return zip::starts_archive(probe.head); }, open_npz, list_npz};

}  // namespace patchfeed
