#include <gdcmJPEG2000Codec.h>
#include <gdcmJPEGCodec.h>
#include <gdcmJPEGLSCodec.h>
#include <gdcmRLECodec.h>
#include <gdcmSequenceOfFragments.h>
#include <gdcmTransferSyntax.h>

#include <array>
#include <memory>
#include <sstream>
#include <utility>

#include "answers.h"

namespace patchfeed::dicom {
namespace {

std::unique_ptr<gdcm::ImageCodec> codec_for(const Request& request, int64_t size) {
  if (request.question == Question::kJpeg) return std::make_unique<gdcm::JPEGCodec>();
  if (request.question == Question::kJpeg2000) return std::make_unique<gdcm::JPEG2000Codec>();
  if (request.question == Question::kJpegLs) {
    auto codec = std::make_unique<gdcm::JPEGLSCodec>();
    codec->SetBufferLength(size);
    return codec;
  }
  auto codec = std::make_unique<gdcm::RLECodec>();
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

// GDCM hands on the planes of a JPEG-LS stream that has a scan for each component.
bool has_planes(const Request& request, std::string_view bytes) {
  if (request.question != Question::kJpegLs || request.samples == 1) return false;
  const auto at = [&](size_t place) { return static_cast<uint8_t>(bytes.at(place)); };
  constexpr uint8_t kStartOfScan = 0xda;
  size_t marker = 2;
  while (at(marker + 1) != kStartOfScan) marker += 2 + (at(marker + 2) << 8 | at(marker + 3));
  return at(marker + 4) == 1;
}

// From planes of `count` units each to units that alternate.
std::string interleaved(std::string_view planes, size_t count, size_t unit) {
  std::string out(planes.size(), '\0');
  const size_t ways = planes.size() / count / unit;
  for (size_t way = 0; way < ways; ++way) {
    for (size_t i = 0; i < count; ++i) planes.copy(&out[(i * ways + way) * unit], unit, (way * count + i) * unit);
  }
  return out;
}

}  // namespace

Outcome answer_frame(const Request& request, std::string& bytes, std::string& out) {
  const int64_t pixels = int64_t{request.rows} * request.columns;
  const int64_t count = pixels * request.samples;
  const int64_t size = count * request.bits_allocated / 8;
  if (!has_stated_shape(request, bytes, size)) return Outcome::kDamaged;
  const bool is_planar = has_planes(request, bytes);

  const std::unique_ptr<gdcm::ImageCodec> codec = codec_for(request, size);
  const std::array<unsigned, 3> dimensions{static_cast<unsigned>(request.columns), static_cast<unsigned>(request.rows),
                                           1};
  codec->SetNumberOfDimensions(2);
  codec->SetDimensions(dimensions.data());
  codec->SetPlanarConfiguration(0);
  // Told this, it converts no colours but those of JPEG 2000's own transform.
  codec->SetPhotometricInterpretation(request.samples == 1 ? gdcm::PhotometricInterpretation::MONOCHROME2
                                                           : gdcm::PhotometricInterpretation::RGB);
  // Only JPEG has a decoder for each precision. The caller clears the unused bits.
  const int stored =
      request.question == Question::kJpeg && request.bits_allocated > 8 ? request.bits_stored : request.bits_allocated;
  codec->SetPixelFormat(
      gdcm::PixelFormat(request.samples, request.bits_allocated, stored, stored - 1, request.is_signed));

  gdcm::DataElement packed(gdcm::Tag(0x7fe0, 0x0010));
  {
    if (bytes.size() % 2 != 0) bytes.push_back('\0');
    gdcm::Fragment fragment;
    fragment.SetByteValue(bytes.data(), static_cast<uint32_t>(bytes.size()));
    std::string().swap(bytes);
    const gdcm::SmartPointer<gdcm::SequenceOfFragments> fragments = new gdcm::SequenceOfFragments;
    fragments->AddFragment(fragment);
    packed.SetValue(*fragments);
  }
  gdcm::DataElement unpacked;
  if (!codec->Decode(packed, unpacked) || unpacked.GetByteValue() == nullptr) return Outcome::kDamaged;
  const gdcm::ByteValue& value = *unpacked.GetByteValue();
  // A codestream of up to 8 bits gives bytes, though the file may allocate 16. Values are padded to an even length.
  const auto has_length = [&](int64_t length) { return (int64_t{value.GetLength()} + 1) / 2 == (length + 1) / 2; };
  const bool is_narrow = request.question != Question::kRle && request.bits_allocated == 16 &&
                         codec->GetPixelFormat().GetBitsAllocated() == 8;
  const int64_t unit = has_length(size) && !is_narrow ? size / count : 1;
  if (!has_length(size) && !(request.bits_allocated == 16 && has_length(count))) return Outcome::kDamaged;
  out.assign(value.GetPointer(), count * unit);
  if (is_planar) out = interleaved(out, pixels, unit);
  if (std::ssize(out) < size) out = interleaved(out.append(count, '\0'), count, 1);
  return Outcome::kDone;
}

}  // namespace patchfeed::dicom
