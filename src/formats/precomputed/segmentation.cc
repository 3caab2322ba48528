#include <bit>
#include <cstring>

#include "formats/codecs.h"
#include "formats/precomputed/scale_volume.h"

// Each block of a channel has a table of its labels, and for each voxel an index of a few bits. Offsets count words of
// 32 bits from the channel's start.
namespace patchfeed::precomputed {
namespace {

class Words {
 public:
  explicit Words(std::span<const std::byte> bytes) : bytes_(bytes) {}

  template <typename T = uint32_t>
  [[nodiscard]] T at(uint64_t word) const {
    if (4 * word + sizeof(T) > bytes_.size()) throw ChunkFault("its compressed segmentation points beyond its end");
    T value = 0;
    std::memcpy(&value, &bytes_[4 * word], sizeof value);
    return value;
  }

 private:
  std::span<const std::byte> bytes_;
};

template <typename Label>
void decode_channel(const Words& words, uint64_t start, const Coords& shape, const Coords& block, std::byte* out) {
  uint64_t header = start;
  for_each_tile(Box::whole(shape), block, [&](const Box& box) {
    const uint32_t first = words.at(header++);
    const uint64_t indices = start + words.at(header++);
    const uint64_t table = start + (first & 0xffffffU);
    const uint32_t bits = first >> 24U;
    if (bits > 32 || std::popcount(bits) > 1) throw ChunkFault("its compressed segmentation has an invalid width");
    const uint64_t mask = (uint64_t{1} << bits) - 1;
    for (int64_t row = 0; row < box.size[0] * box.size[1]; ++row) {
      const int64_t z = row / box.size[1];
      const int64_t y = row % box.size[1];
      std::byte* target =
          out + (((box.start[0] + z) * shape[1] + box.start[1] + y) * shape[2] + box.start[2]) * sizeof(Label);
      auto bit = static_cast<uint64_t>((z * block[1] + y) * block[2]) * bits;
      for (int64_t x = 0; x < box.size[2]; ++x, bit += bits) {
        const uint64_t index = bits == 0 ? 0 : words.at(indices + bit / 32) >> (bit % 32) & mask;
        const auto label = words.at<Label>(table + index * (sizeof(Label) / 4));
        std::memcpy(target + x * sizeof label, &label, sizeof label);
      }
    }
  });
}

}  // namespace

void decode_segmentation(std::span<const std::byte> in, const Coords& shape, const Layout& layout,
                         std::span<std::byte> out) {
  const Words words(in);
  const int64_t channel_bytes = std::ssize(out) / layout.channels;
  const auto decode = channel_bytes == 8 * shape.product() ? decode_channel<uint64_t> : decode_channel<uint32_t>;
  for (int64_t channel = 0; channel < layout.channels; ++channel) {
    decode(words, words.at(channel), shape, layout.block, out.data() + channel * channel_bytes);
  }
}

}  // namespace patchfeed::precomputed
