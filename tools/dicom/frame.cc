#include <gdcmJPEG2000Codec.h>
#include <gdcmJPEGCodec.h>
#include <gdcmJPEGLSCodec.h>
#include <gdcmRLECodec.h>
#include <gdcmSequenceOfFragments.h>
#include <gdcmTransferSyntax.h>

#include <array>
#include <cstring>
#include <memory>
#include <sstream>
#include <utility>

#include "answers.h"

namespace patchfeed::dicom {
namespace {

std::unique_ptr<gdcm::ImageCodec> codec_for(const Request& request, int64_t size) {
  if (request.question == Question::kJpeg) return std::make_unique<gdcm::JPEGCodec>();
  if (request.question == Question::kJpeg2000) {
    auto codec = std::make_unique<gdcm::JPEG2000Codec>();
    // It would start a thread for each processor, with a stack of its own, for every frame.
    codec->SetNumberOfThreadsForDecompression(0);
    return codec;
  }
  auto codec = std::make_unique<gdcm::JPEGLSCodec>();
  codec->SetBufferLength(size);
  return codec;
}

// GDCM decodes these into a buffer of the size that it was told, whatever the codestream says.
bool has_stated_shape(const Request& request, const std::string& bytes, int64_t size) {
  if (request.question != Question::kJpegLs && request.question != Question::kJpeg2000) return true;
  const std::unique_ptr<gdcm::ImageCodec> codec = codec_for(request, size);
  std::istringstream stream(bytes);
  gdcm::TransferSyntax syntax;
  return codec->GetHeaderInfo(stream, syntax) && std::cmp_equal(codec->GetDimensions()[0], request.columns) &&
         std::cmp_equal(codec->GetDimensions()[1], request.rows) &&
         codec->GetPixelFormat().GetSamplesPerPixel() == request.samples;
}

// It has no bytes if that fails. It takes `bytes`, to spare a copy.
gdcm::DataElement decode(gdcm::ImageCodec& codec, const Request& request, const gdcm::PixelFormat& format,
                         std::string& bytes) {
  const std::array dimensions{static_cast<unsigned>(request.columns), static_cast<unsigned>(request.rows), 1U};
  codec.SetNumberOfDimensions(2);
  codec.SetDimensions(dimensions.data());
  codec.SetPlanarConfiguration(0);
  // Told this, it converts no colours but those of JPEG 2000's own transform.
  codec.SetPhotometricInterpretation(format.GetSamplesPerPixel() == 1 ? gdcm::PhotometricInterpretation::MONOCHROME2
                                                                      : gdcm::PhotometricInterpretation::RGB);
  codec.SetPixelFormat(format);

  if (bytes.size() % 2 != 0) bytes.push_back('\0');
  gdcm::Fragment fragment;
  fragment.SetByteValue(bytes.data(), static_cast<uint32_t>(bytes.size()));
  std::string().swap(bytes);
  const gdcm::SmartPointer<gdcm::SequenceOfFragments> fragments = new gdcm::SequenceOfFragments;
  fragments->AddFragment(fragment);
  gdcm::DataElement packed(gdcm::Tag(0x7fe0, 0x0010));
  packed.SetValue(*fragments);
  gdcm::DataElement unpacked;
  return codec.Decode(packed, unpacked) ? unpacked : gdcm::DataElement();
}

// Values are padded to an even length.
bool has_length(const gdcm::ByteValue& value, int64_t length) {
  return (int64_t{value.GetLength()} + 1) / 2 == (length + 1) / 2;
}

// RLE has a plane for each byte of each sample, the highest first. GDCM mixes up those of wide colours, so it is given
// each plane as a frame of its own.
Outcome answer_rle(const Request& request, const std::string& bytes, std::string& out) {
  // GDCM 3.2 refuses a frame that decodes to less than its header's size, so each starts with a run that is dropped.
  constexpr std::string_view kLeadingRun = "\x81-";
  constexpr int64_t kLead = 128;
  // The number of planes, and where each starts.
  std::array<uint32_t, 16> head{};
  const int64_t pixels = int64_t{request.rows} * request.columns;
  const int unit = request.bits_allocated / 8;
  const int planes = request.samples * unit;
  if (bytes.size() < sizeof(head) || planes >= std::ssize(head)) return Outcome::kDamaged;
  std::memcpy(head.data(), bytes.data(), sizeof(head));
  if (std::cmp_not_equal(head[0], planes)) return Outcome::kDamaged;
  out.resize(pixels * planes);
  for (int plane = 0; plane < planes; ++plane) {
    const size_t start = head[plane + 1];
    const size_t end = plane + 1 < planes ? head[plane + 2] : bytes.size();
    if (start < sizeof(head) || start > end || end > bytes.size()) return Outcome::kDamaged;
    std::string frame(bytes_of(decltype(head){1, sizeof(head)}));
    frame.append(kLeadingRun).append(bytes, start, end - start);
    gdcm::RLECodec codec;
    codec.SetBufferLength(kLead + pixels);
    const gdcm::DataElement decoded = decode(codec, request, gdcm::PixelFormat(1, 8, 8, 7, 0), frame);
    const gdcm::ByteValue* const value = decoded.GetByteValue();
    if (value == nullptr || !has_length(*value, kLead + pixels)) return Outcome::kDamaged;
    const char* const in = value->GetPointer() + kLead;
    char* const first = &out[plane / unit * unit + unit - 1 - plane % unit];
    for (int64_t i = 0; i < pixels; ++i) first[i * planes] = in[i];
  }
  return Outcome::kDone;
}

}  // namespace

Outcome answer_frame(const Request& request, std::string& bytes, std::string& out) {
  if (request.question == Question::kRle) return answer_rle(request, bytes, out);
  const int64_t count = int64_t{request.rows} * request.columns * request.samples;
  const int64_t size = count * request.bits_allocated / 8;
  if (!has_stated_shape(request, bytes, size)) return Outcome::kDamaged;
  // Only JPEG has a decoder for each precision. The caller clears the unused bits.
  const int stored =
      request.question == Question::kJpeg && request.bits_allocated > 8 ? request.bits_stored : request.bits_allocated;
  const gdcm::PixelFormat format(request.samples, request.bits_allocated, stored, stored - 1, request.is_signed);
  const std::unique_ptr<gdcm::ImageCodec> codec = codec_for(request, size);
  const gdcm::DataElement decoded = decode(*codec, request, format, bytes);
  const gdcm::ByteValue* const value = decoded.GetByteValue();
  if (value == nullptr) return Outcome::kDamaged;
  // A codestream of up to 8 bits gives bytes, though the file may allocate 16.
  const bool is_narrow =
      request.bits_allocated == 16 && (!has_length(*value, size) || codec->GetPixelFormat().GetBitsAllocated() == 8);
  if (!has_length(*value, size) && !(is_narrow && has_length(*value, count))) return Outcome::kDamaged;
  if (is_narrow) {
    out.resize(size);
    for (int64_t i = 0; i < count; ++i) out[2 * i] = value->GetPointer()[i];
  } else {
    out.assign(value->GetPointer(), size);
  }
  return Outcome::kDone;
}

}  // namespace patchfeed::dicom
