#include "formats/tiff/directory.h"

#include <tiffio.h>

#include <algorithm>
#include <array>

namespace patchfeed::tif {
namespace {

constexpr uint64_t kMaxEntries = 4096;  // as in libtiff

uint64_t width_of(uint64_t type) { return type <= TIFF_IFD8 ? TIFFDataWidth(static_cast<TIFFDataType>(type)) : 0; }

}  // namespace

bool has_signature(std::string_view head) {
  using std::string_view_literals::operator""sv;
  const std::array signatures{"II*\0"sv, "MM\0*"sv, "II+\0"sv, "MM\0+"sv};
  return std::ranges::count(signatures, head.substr(0, 4)) > 0;
}

Directory::Directory(const File& file, uint64_t offset) : file_(file) {
  const std::string header = read_at(0, 16);
  if (header.size() < 16 || !has_signature(header)) return;
  is_big_endian_ = header[0] == 'M';
  if (integer(header.substr(2, 2)) == TIFF_VERSION_BIG) word_ = 8;
  if (offset == 0) offset = integer(header.substr(word_, word_));
  const size_t count_bytes = word_ == 8 ? 8 : 2;
  const uint64_t count = std::min(integer(read_at(offset, count_bytes)), kMaxEntries);
  entries_ = read_at(offset + count_bytes, count * (4 + 2 * word_));
}

std::optional<uint64_t> Directory::number(uint16_t tag, uint64_t index) const {
  const std::optional<Entry> entry = find(tag);
  if (!entry || (entry->type != TIFF_SHORT && entry->type != TIFF_LONG && entry->type != TIFF_LONG8))
    return std::nullopt;
  const uint64_t width = width_of(entry->type);
  const std::string bytes = index < entry->count ? read(*entry, index * width, width) : "";
  return bytes.size() == width ? std::optional(integer(bytes)) : std::nullopt;
}

double Directory::rational(uint16_t tag) const {
  const std::optional<Entry> entry = find(tag);
  const std::string bytes = entry && entry->type == TIFF_RATIONAL ? read(*entry, 0, 8) : "";
  const uint64_t divisor = bytes.size() == 8 ? integer(bytes.substr(4)) : 0;
  return divisor == 0 ? 0 : static_cast<double>(integer(bytes.substr(0, 4))) / static_cast<double>(divisor);
}

std::string Directory::bytes(uint16_t tag, int64_t limit) const {
  const std::optional<Entry> entry = find(tag);
  return entry ? read(*entry, 0, limit) : "";
}

std::optional<Directory::Entry> Directory::find(uint16_t tag) const {
  const size_t size = 4 + 2 * word_;
  for (std::string_view rest = entries_; rest.size() >= size; rest.remove_prefix(size)) {
    if (integer(rest.substr(0, 2)) != tag) continue;
    const uint64_t count = std::min<uint64_t>(integer(rest.substr(4, word_)), file_.size());
    return Entry{integer(rest.substr(2, 2)), count, rest.substr(4 + word_, word_)};
  }
  return std::nullopt;
}

std::string Directory::read(const Entry& entry, uint64_t start, uint64_t length) const {
  const uint64_t size = entry.count * width_of(entry.type);
  if (start >= size) return "";
  length = std::min(length, size - start);
  if (size <= word_) return std::string(entry.field.substr(start, length));
  return read_at(std::min<uint64_t>(integer(entry.field), file_.size()) + start, length);
}

std::string Directory::read_at(uint64_t offset, uint64_t length) const {
  if (offset >= static_cast<uint64_t>(file_.size()) || length == 0) return "";
  return file_.read_text(static_cast<int64_t>(offset), static_cast<int64_t>(length));
}

uint64_t Directory::integer(std::string_view bytes) const {
  uint64_t value = 0;
  for (size_t i = 0; i < bytes.size(); ++i) {
    value = value << 8U | static_cast<uint8_t>(bytes[is_big_endian_ ? i : bytes.size() - 1 - i]);
  }
  return value;
}

}  // namespace patchfeed::tif
