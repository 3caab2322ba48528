#include "formats/dicom/header.h"

#include <algorithm>

#include "base/error.h"
#include "formats/dicom/helper.h"
#include "formats/header_fields.h"
#include "formats/unpacker.h"

namespace patchfeed::dicom {
namespace {

using std::string_view_literals::operator""sv;

constexpr size_t kMetaStart = 132;
constexpr size_t kMetaBytes = 1024;
constexpr std::string_view kExplicitLittle = "1.2.840.10008.1.2.1";
constexpr std::string_view kExplicitBig = "1.2.840.10008.1.2.2";
constexpr std::string_view kDeflated = "1.2.840.10008.1.2.1.99";
// What GDCM may take for each byte of a header. Small elements cost it most.
constexpr int64_t kLeastFactor = 4;
constexpr int64_t kMostFactor = 64;
constexpr int64_t kLeastMemory = kMiB;

// The start of a file, as GDCM is to see it.
struct Start {
  std::string bytes;
  bool is_whole = false;
  std::string syntax;
  int64_t deflated_from = 0;
};

// Nearly every transfer syntax has the same header, and GDCM refuses those that are newer than it. So it is told the
// plain one.
std::string take_syntax(std::string& bytes) {
  const std::string_view meta = std::string_view(bytes).substr(0, kMetaBytes);
  const size_t element = meta.find("\x02\x00\x10\x00UI"sv);
  if (element == std::string_view::npos || element + 8 > meta.size()) return "";
  const std::string_view padded = meta.substr(element + 8, HeaderFields(meta, false).get<uint16_t>(element + 6));
  std::string syntax(padded.substr(0, padded.find_first_not_of("0123456789.")));
  if (syntax.size() >= kExplicitLittle.size() && syntax != kExplicitBig) {
    std::string plain(kExplicitLittle);
    plain.resize(padded.size());
    bytes.replace(element + 8, plain.size(), plain);
  }
  return syntax;
}

Start read_start(const std::shared_ptr<const File>& file, int64_t length) {
  Start start{file->read_text(0, length), length >= file->size()};
  if (!looks_like_dicom(start.bytes)) return {};
  start.syntax = take_syntax(start.bytes);
  if (start.syntax != kDeflated) return start;
  if (start.bytes.size() < kMetaStart + 12 || start.bytes.compare(kMetaStart, 6, "\x02\0\0\0UL"sv) != 0) {
    fail_damaged(*file, "it is deflated, and does not say from where");
  }
  start.deflated_from =
      static_cast<int64_t>(kMetaStart) + 12 + HeaderFields(start.bytes, false).get<uint32_t>(kMetaStart + 8);
  if (start.deflated_from >= std::ssize(start.bytes)) fail_damaged(*file, "its header is cut off");
  start.bytes.resize(length);
  const auto out = std::as_writable_bytes(std::span(start.bytes)).subspan(start.deflated_from);
  const int64_t count =
      make_unpacker(Packing::kDeflate, {file, start.deflated_from, file->size() - start.deflated_from})->read(out);
  start.is_whole = count < std::ssize(out);
  start.bytes.resize(start.deflated_from + count);
  return start;
}

}  // namespace

bool looks_like_dicom(std::string_view head) {
  if (head.size() >= kMetaStart && head.substr(kMetaStart - 4).starts_with("DICM")) return true;
  // With no preamble, at one of the usual first elements. An MRC file starts with its width, which may be 8.
  if (head.starts_with("\x08\0\0\0"sv)) return head.size() > 14 && head.substr(12).starts_with("\x08\0"sv);
  return std::ranges::any_of(std::array{"\x02\0\0\0UL"sv, "\x02\0\x01\0OB"sv, "\x02\0\x10\0UI"sv, "\x08\0\x05\0"sv,
                                        "\x08\0\x08\0"sv, "\x08\0\x12\0"sv, "\x08\0\x16\0"sv, "\0\x08\0\x05"sv},
                             [&](std::string_view first) { return head.starts_with(first); });
}

std::string_view HeaderReader::read(const std::shared_ptr<const File>& file, Question question) {
  int64_t length = question == Question::kContours ? std::max(usual_bytes_, file->size()) : usual_bytes_;
  int64_t factor = kLeastFactor;
  while (length <= kMaxHeaderBytes) {
    const int64_t held = kHelperBytes + kLeastMemory + length;
    memory_.grow_to(held);
    Start start = read_start(file, length);
    if (start.bytes.empty()) return "";
    const int64_t parsing = factor * std::ssize(start.bytes);
    memory_.grow_to(held + parsing);
    const Request request{.question = question, .is_whole = start.is_whole ? 1 : 0, .memory = kLeastMemory + parsing};
    const Outcome outcome = ask_helper(file->name(), request, std::as_bytes(std::span(start.bytes)), [&](int64_t size) {
      memory_.grow_to(held + parsing + size + kKiB);
      records_.reserve(size + kKiB);
      records_.resize(size);
      return std::as_writable_bytes(std::span(records_));
    });
    if (outcome == Outcome::kDone) {
      append_record(records_, Tag::kTransferSyntax, start.syntax.substr(0, 64));
      if (start.deflated_from > 0) append_record(records_, Tag::kDeflatedFrom, std::to_string(start.deflated_from));
      usual_bytes_ = std::min(length, 256 * kKiB);
      return records_;
    }
    if (outcome == Outcome::kDamaged || (start.is_whole && factor == kMostFactor)) {
      fail_damaged(*file, "GDCM cannot parse its header");
    }
    (start.is_whole ? factor : length) *= 2;
  }
  fail(ErrorCode::kData, "{}: its DICOM header is damaged, or exceeds the limit of {}; export the file again",
       file->name(), bytes_text(kMaxHeaderBytes));
}

void fail_damaged(const File& file, std::string_view cause) {
  fail(ErrorCode::kData, "{}: a damaged or truncated DICOM file: {}; copy or export it again", file.name(), cause);
}

}  // namespace patchfeed::dicom
