#include "kernels/converter.h"

#include <gtest/gtest.h>
#include <hwy/targets.h>

#include <cmath>
#include <numeric>

#include "support/arrays.h"

namespace patchfeed::test {
namespace {

// Runs each test once for every instruction set that this CPU has.
class Conversion : public testing::TestWithParam<int64_t> {
 protected:
  void SetUp() override { hwy::SetSupportedTargetsForTest(GetParam()); }
  void TearDown() override { hwy::SetSupportedTargetsForTest(0); }

  // As rows of `length`, from an odd address. Returns nothing if the converter reports an inexact value.
  static std::optional<std::string> convert(const std::string& raw, int64_t length, const Encoding& from, DType to,
                                            bool exact = false) {
    const int64_t size = size_of(from.dtype);
    const Box box = Box::whole({std::ssize(raw) / size / length, length});
    // Rows with gaps between them, which cannot be joined into one.
    std::string source = "?";
    for (size_t at = 0; at < raw.size(); at += length * size) source += raw.substr(at, length * size) + "gap";
    std::string result(box.size.product() * size_of(to), '?');
    if (!Converter(from, to, exact)
             .copy({reinterpret_cast<const std::byte*>(source.data()) + 1, box, {length * size + 3, size}},
                   {reinterpret_cast<std::byte*>(result.data()), box, c_strides(box.size, size_of(to))})) {
      return std::nullopt;
    }
    return result;
  }
};

TEST_P(Conversion, EveryPairOfDtypesRoundsAndSaturatesLikeTheOracle) {
  for (const DType from : all_dtypes()) {
    const Array array = Array::random({3 * 7 * 67}, from, 1);
    const std::array raw{array.raw(false), array.raw(true)};
    for (const DType to : all_dtypes()) {
      const std::string expected = Array{array.shape, to, array.values}.raw();
      for (const int64_t length : {3, 7, 21, 67, 3 * 7 * 67}) {
        for (const bool swapped : {false, true}) {
          EXPECT_TRUE(convert(raw[swapped], length, {from, swapped}, to) == expected)
              << name_of(from) << " to " << name_of(to) << ", rows of " << length << ", swapped " << swapped;
        }
      }
    }
  }
}

TEST_P(Conversion, BypassingTheCacheChangesNoByteAtAnyAlignment) {
  constexpr int64_t kRows = 3;
  for (const DType from : {DType::kUInt8, DType::kInt16, DType::kFloat32, DType::kFloat64}) {
    for (const DType to : {from, DType::kFloat32, DType::kInt64}) {
      for (const auto [length, pitch, start] :
           {std::array{64, 64, 0}, {64, 64, 8}, {64, 128, 0}, {67, 67, 0}, {96, 96, 32}, {128, 128, 64}}) {
        const Array array = Array::random({kRows, 2 * length}, from, 4);
        const std::string source = array.raw();
        const std::string converted = Array{array.shape, to, array.values}.raw();
        const int64_t size = size_of(to);
        alignas(64) std::array<char, 4096> result{};
        std::array<char, 4096> expected{};
        for (int64_t row = 0; row < kRows; ++row) {
          converted.copy(&expected[start + row * pitch * size], length * size, row * 2 * length * size);
        }
        const Box box = Box::whole({kRows, length});
        EXPECT_TRUE(Converter({from}, to, false, true)
                        .copy({reinterpret_cast<const std::byte*>(source.data()), box,
                               c_strides({kRows, 2 * length}, size_of(from))},
                              {reinterpret_cast<std::byte*>(&result[start]), box, {pitch * size, size}}));
        EXPECT_TRUE(result == expected) << name_of(from) << " to " << name_of(to) << ", " << length << " at " << start;
      }
    }
  }
}

TEST_P(Conversion, RowsOfAnyLengthTouchOnlyTheirOwnBytes) {
  constexpr int64_t kRows = 3;
  for (const int64_t step : {1, 3, 4}) {
    for (int64_t length = 1; length < 140; ++length) {
      // It ends with the last element, for AddressSanitizer to judge.
      std::vector<uint8_t> source((kRows * (length + 1) - 2) * step + 1);
      std::iota(source.begin(), source.end(), uint8_t{1});
      std::vector<uint8_t> expected(kRows * (length + 2));
      std::vector<uint8_t> result = expected;
      for (int64_t i = 0; i < kRows * length; ++i) {
        expected[i / length * (length + 2) + i % length] = source[(i / length * (length + 1) + i % length) * step];
      }
      const Box box = Box::whole({kRows, length});
      EXPECT_TRUE(Converter({DType::kUInt8}, DType::kUInt8, false)
                      .copy({reinterpret_cast<const std::byte*>(source.data()), box, {(length + 1) * step, step}},
                            {reinterpret_cast<std::byte*>(result.data()), box, {length + 2, 1}}));
      EXPECT_EQ(result, expected) << length << " bytes, " << step << " apart";
    }
  }
}

TEST_P(Conversion, ScalesThroughFloat64) {
  for (const Scale scale : {Scale{0.1, -1024.3}, Scale{3e36, 0}, Scale{1e308, 0}}) {
    for (const DType from : all_dtypes()) {
      const Array array = Array::random({5 * 37}, from, 2);
      for (const DType to : {DType::kFloat32, DType::kFloat16, DType::kInt16}) {
        std::string expected;
        for (const long double value : array.values) {
          const std::string scaled =
              encode(static_cast<double>(value) * scale.slope + scale.intercept, DType::kFloat32);
          expected += encode(decode(scaled.data(), DType::kFloat32), to);
        }
        EXPECT_TRUE(convert(array.raw(true), 37, {from, true, scale}, to) == expected)
            << name_of(from) << " to " << name_of(to);
      }
    }
  }
}

TEST_P(Conversion, ALabelIsExactOrReported) {
  for (const DType from : all_dtypes()) {
    for (const long double value : Array::random({24}, from, 3).values) {
      const std::string raw = Array{{17}, from, std::vector(17, value)}.raw();
      for (const DType to : all_dtypes()) {
        const long double result = decode(encode(value, to).data(), to);
        EXPECT_EQ(convert(raw, 17, {from}, to, true).has_value(),
                  result == value || (std::isnan(result) && std::isnan(value)))
            << value << " from " << name_of(from) << " to " << name_of(to);
      }
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Targets, Conversion, testing::ValuesIn(hwy::SupportedAndGeneratedTargets()),
                         [](const auto& target) { return hwy::TargetName(target.param); });

TEST(Fill, MustFitTheDtype) {
  EXPECT_TRUE(can_hold(DType::kUInt8, 255));
  EXPECT_FALSE(can_hold(DType::kUInt8, -1));
  EXPECT_FALSE(can_hold(DType::kInt32, 0.5));
  EXPECT_FALSE(can_hold(DType::kInt32, NAN));
  EXPECT_TRUE(can_hold(DType::kFloat16, 0.1));
  EXPECT_TRUE(can_hold(DType::kFloat16, NAN));
  EXPECT_FALSE(can_hold(DType::kFloat16, 1e6));
}

}  // namespace
}  // namespace patchfeed::test
