#include "formats/recoded_volume.h"

#include <fmt/core.h>

#include <bit>
#include <cstring>

#include "formats/derived_volume.h"
#include "formats/element.h"

namespace patchfeed {
namespace {

// Takes and gives an element's bytes as stored, in the low bits. `Recode` is a type, so that the loop inlines it.
template <typename Recode>
class RecodedVolume final : public DerivedVolume {
 public:
  // `rule` differs where `recode` does.
  RecodedVolume(std::unique_ptr<Volume> volume, ArrayInfo info, std::string rule, Recode recode)
      : DerivedVolume(std::move(volume), std::move(info), std::move(rule)), recode_(std::move(recode)) {}

  void read(const Box& box, Reader& reader, PieceSink sink) const override {
    constexpr int64_t kBlock = 2048;
    constexpr std::array kBySize{&RecodedVolume::recode_row<uint8_t>, &RecodedVolume::recode_row<uint16_t>,
                                 &RecodedVolume::recode_row<uint32_t>, &RecodedVolume::recode_row<uint64_t>};
    const int64_t size = size_of(info().encoding.dtype);
    const auto recode = kBySize.at(std::countr_zero(static_cast<uint64_t>(size)));
    const int last = box.rank() - 1;
    alignas(8) std::array<std::byte, kBlock * 8> buffer;
    stored().read(box, reader, [&](const View& piece) {
      for_each_tile(piece.box, slab_shape(piece.box.size, kBlock), [&](const Box& block) {
        const MutableView recoded{buffer.data(), block, c_strides(block.size, size)};
        const int64_t length = last < 0 ? 1 : block.size[last];
        for_each_tile(block, slab_shape(block.size, length), [&](const Box& row) {
          (this->*recode)(piece.at(row.start), last < 0 ? 0 : piece.strides[last], length, recoded.at(row.start));
        });
        sink({recoded.data, block, recoded.strides});
      });
    });
  }

 private:
  template <typename Bits>
  void recode_row(const std::byte* row, int64_t step, int64_t length, std::byte* out) const {
    for (int64_t i = 0; i < length; ++i) {
      Bits bits = 0;
      std::memcpy(&bits, row + i * step, sizeof bits);
      bits = static_cast<Bits>(recode_(bits));
      std::memcpy(out + i * sizeof bits, &bits, sizeof bits);
    }
  }

  Recode recode_;
};

template <typename Recode>
std::unique_ptr<Volume> recoded(std::unique_ptr<Volume> stored, ArrayInfo info, std::string rule, Recode recode) {
  return std::make_unique<RecodedVolume<Recode>>(std::move(stored), std::move(info), std::move(rule),
                                                 std::move(recode));
}

}  // namespace

std::unique_ptr<Volume> as_label(std::unique_ptr<Volume> volume) {
  if (!volume->info().has_shifted_labels) return volume;
  ArrayInfo info = volume->info();
  info.has_shifted_labels = false;
  info.declared_dtype = std::exchange(info.encoding.dtype, DType::kUInt8);
  info.notes.emplace_back("labels in signed bytes, where -128 means 0");
  return recoded(std::move(volume), std::move(info), "plus 128", [](uint64_t bits) { return bits ^ 0x80U; });
}

std::unique_ptr<Volume> with_missing_values(std::unique_ptr<Volume> volume, const std::vector<long double>& others) {
  ArrayInfo info = volume->info();
  if (others.empty() || !info.nodata) return volume;
  const auto bits_of = [&](long double value) {
    const uint64_t used = ~uint64_t{0} >> (64 - 8 * size_of(info.encoding.dtype));
    return std::bit_cast<uint64_t>(element_of(value, info.encoding).value_or(Element{})) & used;
  };
  const uint64_t nodata = bits_of(*info.nodata);
  std::vector<uint64_t> missing;
  std::string rule = fmt::format("missing {}", nodata);
  for (const long double value : others) {
    missing.push_back(bits_of(value));
    rule += fmt::format(" {}", missing.back());
    info.notes.push_back(fmt::format("the stored value {:g} is missing too", static_cast<double>(value)));
  }
  return recoded(std::move(volume), std::move(info), std::move(rule),
                 [nodata, missing](uint64_t bits) { return std::ranges::count(missing, bits) > 0 ? nodata : bits; });
}

}  // namespace patchfeed
