#include <gdcmReader.h>
#include <gdcmSequenceOfItems.h>

#include <algorithm>
#include <cstring>
#include <istream>
#include <limits>
#include <optional>
#include <set>
#include <stdexcept>

#include "answers.h"

namespace patchfeed::dicom {
namespace {

constexpr int kMaxDepth = 8;
constexpr int kTagBytes = 4;
constexpr uint16_t kPixelGroup = 0x7fe0;
constexpr uint16_t kFloats = 0x08;
constexpr uint16_t kDoubles = 0x09;
constexpr uint16_t kIntegers = 0x10;

// The start of a file. A seek may go beyond it, and a read there ends the parse unless the file ends too.
class Start final : public std::streambuf {
 public:
  Start(std::string& bytes, bool is_whole) : is_whole_(is_whole) {
    setg(bytes.data(), bytes.data(), bytes.data() + bytes.size());
  }

  [[nodiscard]] bool was_too_short() const { return was_too_short_; }
  // Whether the file ends inside a value, of which GDCM may take what there is.
  [[nodiscard]] bool was_cut_off() const { return was_cut_off_; }
  // Where the last seek from the current place began.
  [[nodiscard]] int64_t last_skip() const { return last_skip_; }

 private:
  struct TooShort : std::exception {};

  int_type underflow() override {
    if (is_whole_) return traits_type::eof();
    was_too_short_ = true;
    throw TooShort();
  }

  std::streamsize xsgetn(char* out, std::streamsize count) override {
    const std::streamsize taken = std::streambuf::xsgetn(out, count);
    // A sound file ends where a tag would start.
    was_cut_off_ = taken < count && count > kTagBytes;
    return taken;
  }

  pos_type seekoff(off_type offset, std::ios::seekdir from, std::ios::openmode /*mode*/) override {
    const int64_t size = egptr() - eback();
    const int64_t now = gptr() - eback() + beyond_;
    if (from == std::ios::cur) last_skip_ = now;
    // GDCM 3.2 looks for the end before it reads a value, and must not take this part's end for the file's.
    const int64_t end = is_whole_ ? size : size + std::numeric_limits<uint32_t>::max();
    const int64_t target = offset + (from == std::ios::beg ? 0 : from == std::ios::cur ? now : end);
    if (target < 0) return {-1};
    beyond_ = std::max<int64_t>(0, target - size);
    setg(eback(), eback() + target - beyond_, egptr());
    return {target};
  }

  pos_type seekpos(pos_type position, std::ios::openmode mode) override {
    return seekoff(position, std::ios::beg, mode);
  }

  bool is_whole_;
  bool was_too_short_ = false;
  bool was_cut_off_ = false;
  int64_t beyond_ = 0;
  int64_t last_skip_ = 0;
};

void end_record(std::string& out, size_t start, Tag tag) {
  const RecordHead head{tag, static_cast<uint32_t>(out.size() - start - sizeof(RecordHead))};
  std::memcpy(out.data() + start, &head, sizeof(head));
}

// NOLINTNEXTLINE(misc-no-recursion): bounded by kMaxDepth.
void append_attributes(const gdcm::DataSet& set, bool with_contours, int depth, std::string& out) {
  for (const gdcm::DataElement& element : set.GetDES()) {
    const auto tag = static_cast<Tag>(element.GetTag().GetElementTag());
    if (std::ranges::binary_search(kValueTags, tag)) {
      const gdcm::ByteValue* value = element.GetByteValue();
      if (value != nullptr && value->GetLength() > 0)
        append_record(out, tag, {value->GetPointer(), value->GetLength()});
      continue;
    }
    const bool is_wanted =
        std::ranges::binary_search(kSequenceTags, tag) && (with_contours || tag != Tag::kRoiContours);
    if (!is_wanted || depth == kMaxDepth) continue;
    const size_t sequence = out.size();
    append_record(out, tag, "");
    if (element.IsEmpty()) continue;
    const gdcm::SmartPointer<gdcm::SequenceOfItems> items = element.GetValueAsSQ();
    if (items == nullptr) throw std::runtime_error("not a sequence");
    for (auto item = items->Begin(); item != items->End(); ++item) {
      const size_t start = out.size();
      append_record(out, Tag::kItem, "");
      append_attributes(item->GetNestedDataSet(), with_contours, depth + 1, out);
      end_record(out, start, Tag::kItem);
    }
    end_record(out, sequence, tag);
  }
}
static_assert(std::ranges::is_sorted(kValueTags) && std::ranges::is_sorted(kSequenceTags));

// GDCM does not tell where it stopped, so this looks at the tag and length that end at `offset`.
std::optional<PixelPlace> pixels_at(std::string_view bytes, int64_t offset, bool is_big_endian) {
  const auto number = [&](int64_t at, int size) {
    uint32_t value = 0;
    for (int i = 0; i < size; ++i) {
      value = value << 8 | static_cast<uint8_t>(bytes[at + (is_big_endian ? i : size - 1 - i)]);
    }
    return value;
  };
  for (const int64_t head : {12, 8}) {  // with a VR, and without
    const int64_t at = offset - head;
    if (at < 0 || offset > std::ssize(bytes) || number(at, 2) != kPixelGroup) continue;
    const uint32_t element = number(at + 2, 2);
    if (element != kFloats && element != kDoubles && element != kIntegers) continue;
    return PixelPlace{offset, number(offset - 4, 4), element == kIntegers ? 0 : 1,
                      bytes.substr(at + 4, 2) == "OW" ? 1 : 0};
  }
  return std::nullopt;
}

bool has(const gdcm::DataSet& set, Tag tag) { return set.FindDataElement(gdcm::Tag(static_cast<uint32_t>(tag))); }

}  // namespace

Outcome answer_header(const Request& request, std::string& bytes, std::string& out) {
  Start start(bytes, request.is_whole != 0);
  std::istream stream(&start);
  stream.exceptions(std::ios::badbit);
  gdcm::Reader reader;
  reader.SetStream(stream);
  const std::set<gdcm::Tag> pixels{{kPixelGroup, kFloats}, {kPixelGroup, kDoubles}, {kPixelGroup, kIntegers}};
  const bool was_read = reader.ReadUpToTag({kPixelGroup, kFloats - 1}, pixels);
  const gdcm::File& file = reader.GetFile();
  const bool with_contours = request.question == Question::kContours;
  // A structure set's contours, which are most of it, follow its list of regions.
  const bool is_enough = !with_contours && has(file.GetDataSet(), Tag::kRois) && !has(file.GetDataSet(), Tag::kRows);
  if (start.was_too_short() && !is_enough) return Outcome::kNeedsMore;
  if ((!was_read || start.was_cut_off()) && !is_enough) return Outcome::kDamaged;

  append_attributes(file.GetHeader(), false, 0, out);
  append_attributes(file.GetDataSet(), with_contours, 0, out);
  const bool is_big_endian = file.GetHeader().GetDataSetTransferSyntax().GetSwapCode() == gdcm::SwapCode::BigEndian;
  if (is_big_endian) append_record(out, Tag::kIsBigEndian, "");
  if (const auto place = pixels_at(bytes, start.last_skip(), is_big_endian)) {
    append_record(out, Tag::kPixelPlace, bytes_of(*place));
  }
  return Outcome::kDone;
}

}  // namespace patchfeed::dicom
