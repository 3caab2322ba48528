#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "formats/dicom/tags.h"

// What goes over the socket to patchfeed-dicom, the helper program that runs GDCM. It greets with kProtocol, and then
// answers each Request and its bytes with a Reply and its bytes. It opens no file and keeps nothing between requests.
namespace patchfeed::dicom {

// Raise it when anything here or in tags.h changes.
inline constexpr int64_t kProtocol = 2;

enum class Question : int32_t {
  kHeader,    // the start of a file; the answer is its attributes up to the pixels, without contours
  kContours,  // the same, with them
  kJpeg,      // these are one frame; the answer is its samples, each pixel's together
  kJpegLs,
  kJpeg2000,
  kRle,
};

struct Request {
  Question question = Question::kHeader;
  int32_t is_whole = 1;  // else the file goes on
  int64_t size = 0;
  int64_t memory = 0;  // that the helper may take for it, the bytes included
  // Of a frame.
  int32_t rows = 0;
  int32_t columns = 0;
  int16_t samples = 0;
  int16_t bits_allocated = 0;
  int16_t bits_stored = 0;
  int16_t is_signed = 0;
};

enum class Outcome : int64_t { kDone, kNeedsMore, kNeedsMemory, kDamaged };

struct Reply {
  Outcome outcome = Outcome::kDamaged;
  int64_t size = 0;
  double cpu_seconds = 0;
};

struct PixelPlace {
  static constexpr int64_t kEncapsulated = 0xffff'ffff;

  int64_t offset = 0;
  int64_t length = 0;
  int32_t is_float = 0;
  int32_t is_words = 0;  // its VR is OW
};

// Attributes travel as records: a tag, a length and a value. Binary values are in this machine's byte order. A
// sequence's value is a record of Tag::kItem for each item.
struct RecordHead {
  Tag tag = Tag::kItem;
  uint32_t size = 0;
};

template <typename T>
std::string_view bytes_of(const T& value) {
  return {reinterpret_cast<const char*>(&value), sizeof(T)};
}

inline void append_record(std::string& out, Tag tag, std::string_view value) {
  out.append(bytes_of(RecordHead{tag, static_cast<uint32_t>(value.size())})).append(value);
}

}  // namespace patchfeed::dicom
