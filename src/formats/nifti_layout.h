#pragma once

#include <array>
#include <string_view>
#include <utility>

#include "patchfeed/dtype.h"

namespace patchfeed::nifti {

// Field offsets and types, from nifti1.h and nifti2.h.
struct Nifti1 {
  using Dim = int16_t;
  using Real = float;
  using Offset = float;
  using Code = int16_t;
  static constexpr std::string_view kName = "NIfTI-1";
  static constexpr std::string_view kMagic = "n+1", kPairMagic = "ni1";
  static constexpr int kSize = 348, kMagicAt = 344, kDim = 40, kDatatype = 70, kPixdim = 76, kVoxOffset = 108,
                       kSlope = 112, kFormCodes = 252, kQuaternion = 256, kSform = 280, kUnits = 123, kIntent = 68;
};

struct Nifti2 {
  using Dim = int64_t;
  using Real = double;
  using Offset = int64_t;
  using Code = int32_t;
  static constexpr std::string_view kName = "NIfTI-2";
  static constexpr std::string_view kMagic = "n+2", kPairMagic = "ni2";
  static constexpr int kSize = 540, kMagicAt = 4, kDim = 16, kDatatype = 12, kPixdim = 104, kVoxOffset = 168,
                       kSlope = 176, kFormCodes = 344, kQuaternion = 352, kSform = 400, kUnits = 500, kIntent = 504;
};

inline constexpr std::array<std::pair<int, DType>, 10> kDatatypes{{{2, DType::kUInt8},
                                                                   {4, DType::kInt16},
                                                                   {8, DType::kInt32},
                                                                   {16, DType::kFloat32},
                                                                   {64, DType::kFloat64},
                                                                   {256, DType::kInt8},
                                                                   {512, DType::kUInt16},
                                                                   {768, DType::kUInt32},
                                                                   {1024, DType::kInt64},
                                                                   {1280, DType::kUInt64}}};

}  // namespace patchfeed::nifti
