#include "formats/npy.h"

#include "base/error.h"
#include "base/number.h"
#include "formats/format.h"
#include "formats/header_fields.h"

namespace patchfeed {
namespace {

constexpr std::string_view kMagic = "\x93NUMPY";
constexpr int64_t kMaxHeaderBytes = 64 * kKiB;

[[noreturn]] void fail_header(const std::string& name, std::string_view cause) {
  fail(ErrorCode::kData, "{}: the NPY header {}; write the file again with numpy.save", name, cause);
}

std::string_view skip(std::string_view text, std::string_view characters) {
  return text.substr(std::min(text.find_first_not_of(characters), text.size()));
}

// The rest of the header's Python dict from the value of `key` on.
std::string_view value_of(std::string_view dict, std::string_view key, const std::string& name) {
  const size_t found = dict.find(key);
  if (found == std::string_view::npos) fail_header(name, fmt::format("has no '{}'", key));
  return skip(skip(dict.substr(found + key.size()), "'\""), " \t:");
}

Encoding parse_descr(std::string_view value, const std::string& name) {
  if (value.starts_with('[')) {
    fail(ErrorCode::kData, "{}: holds records; save one field as an array of numbers", name);
  }
  value = skip(value, "'\"");
  const std::string_view descr = value.substr(0, value.find_first_of("'\""));
  const std::string_view code = skip(descr, "<>|=");
  std::optional<DType> dtype;
  if (code.size() == 2) dtype = dtype_of_kind(code[0], code[1] - '0');
  if (!dtype) {
    fail(ErrorCode::kData, "{}: dtype '{}' is not supported; save it as bool, an integer, or float16, 32 or 64", name,
         descr.substr(0, 32));
  }
  return {*dtype, descr.starts_with('>')};
}

Coords parse_shape(std::string_view value, const std::string& name) {
  if (!value.starts_with('(')) fail_header(name, "has a malformed shape");
  Coords shape;
  // Python 2 wrote long integers with an L.
  for (value = skip(value.substr(1), " "); !value.starts_with(')'); value = skip(value, "L, ")) {
    const std::string_view digits = value.substr(0, value.find_first_of("L, )"));
    const std::optional<int64_t> length = parse_number<int64_t>(digits);
    if (!length) fail_header(name, "has a malformed shape");
    add_axis(shape, *length, name);
    value.remove_prefix(digits.size());
  }
  return shape;
}

}  // namespace

std::unique_ptr<Volume> open_npy_stream(Storage& storage, const std::string& name, DenseData stream,
                                        std::string_view format) {
  const auto read_head = [&](int64_t length) {
    const Extent extent{stream.file, stream.stream_start,
                        std::min(stream.stream_size, stream.file->size() - stream.stream_start)};
    if (stream.packing == Packing::kNone) return stream.file->read_text(extent.offset, std::min(length, extent.size));
    std::string text(length, '\0');
    text.resize(make_unpacker(stream.packing, extent)->read(std::as_writable_bytes(std::span(text))));
    return text;
  };
  std::string header = read_head(Probe::kHeadBytes);
  if (header.size() < 12 || !header.starts_with(kMagic)) fail_header(name, "is truncated or missing");
  const int version = header[6] & 0xff;
  if (version < 1 || version > 3) fail_header(name, fmt::format("has the unknown version {}", version));
  const HeaderFields fields(header, false);
  const int64_t start = version == 1 ? 10 : 12;
  const int64_t end = start + (version == 1 ? fields.get<uint16_t>(8) : fields.get<uint32_t>(8));
  if (end > kMaxHeaderBytes) fail_header(name, "is longer than 64 KiB");
  if (end > std::ssize(header)) header = read_head(end);
  if (std::ssize(header) < end) fail_header(name, "is truncated");
  const std::string_view dict = std::string_view(header).substr(start, end - start);

  ArrayInfo info{.format = std::string(format)};
  info.encoding = parse_descr(value_of(dict, "descr", name), name);
  info.shape = parse_shape(value_of(dict, "shape", name), name);
  const std::string_view order = value_of(dict, "fortran_order", name);
  if (!order.starts_with("True") && !order.starts_with("False")) fail_header(name, "has a malformed fortran_order");
  stream.offset = end;
  return make_dense_volume(storage, name, info,
                           {{stream}, order.starts_with("True") ? fortran_strides(info) : Coords()});
}

const Format kNpyFormat{"NPY", [](const Probe& probe) { return probe.head.starts_with(kMagic); },
                        [](const Probe& probe) {
                          return open_npy_stream(probe.storage, probe.name.file, {probe.file, 0, probe.packing}, "NPY");
                        }};

std::string npy_header(DType dtype, const Coords& shape) {
  std::string lengths;
  for (const int64_t length : shape) lengths += fmt::format("{}, ", length);
  std::string dict =
      fmt::format("{{'descr': '{}{}{}', 'fortran_order': False, 'shape': ({}), }}", size_of(dtype) == 1 ? '|' : '<',
                  dtype == DType::kBFloat16 ? 'u' : kind_of(dtype), size_of(dtype), lengths);
  constexpr int64_t kPrefixBytes = 10;
  constexpr int64_t kBytesForAnAxis = 21;
  dict.resize(round_up(kPrefixBytes + 64 + kBytesForAnAxis * shape.rank(), 64) - kPrefixBytes, ' ');
  dict.back() = '\n';
  return std::string(kMagic) + '\x01' + '\x00' + static_cast<char>(dict.size() % 256) +
         static_cast<char>(dict.size() / 256) + dict;
}

}  // namespace patchfeed
