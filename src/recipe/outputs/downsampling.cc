// Smaller copies of a field's finished labels, for deep supervision.
#include <bit>
#include <cmath>
#include <cstring>

#include "base/error.h"
#include "recipe/outputs/output.h"

namespace patchfeed {
namespace {

template <size_t kSize>
void pick_row(const std::byte* from, std::span<const int64_t> places, std::byte* to) {
  for (size_t i = 0; i < places.size(); ++i) std::memcpy(to + i * kSize, from + places[i] * kSize, kSize);
}

class Downsampling final : public Output {
 public:
  explicit Downsampling(const OutputContext& context) : field_(context.field) {
    for (const Coords& factors : context.spec.downsample) {
      Coords& shape = shapes_.emplace_back(Coords{field_.served_channels});
      for (int axis = 0; axis < factors.rank(); ++axis) {
        // Halves go to the even number, as with Python's round.
        const double length =
            std::nearbyint(static_cast<double>(field_.spec.size[axis]) / static_cast<double>(factors[axis]));
        shape.push_back(std::max<int64_t>(1, static_cast<int64_t>(length)));
      }
    }
  }

  [[nodiscard]] std::vector<RowTensor> tensors() const override {
    std::vector<RowTensor> tensors;
    tensors.reserve(shapes_.size());
    for (const Coords& shape : shapes_) {
      tensors.push_back({fmt::format("{}_{}", field_.spec.name, tensors.size() + 1), field_.served_dtype,
                         squeezed_like(field_, shape)});
    }
    return tensors;
  }

  [[nodiscard]] int64_t scratch_bytes() const override {
    return field_.shape[field_.shape.rank() - 1] * size_of(DType::kInt64);
  }

  void add_to(Digest& digest) const override {
    digest.add("downsample");
    for (const Coords& shape : shapes_) digest.add(shape_text(shape));
  }

  void write(const OutputRow& row) const override {
    for (size_t level = 0; level < shapes_.size(); ++level) write_level(row, shapes_[level], row.tensors[level]);
  }

 private:
  void write_level(const OutputRow& row, const Coords& shape, std::byte* out) const {
    constexpr std::array kBySize{pick_row<1>, pick_row<2>, pick_row<4>, pick_row<8>};
    const int64_t element_size = size_of(field_.served_dtype);
    const auto pick = kBySize.at(std::countr_zero(static_cast<uint64_t>(element_size)));
    const Coords& full = row.served.box.size;
    const int last = shape.rank() - 1;
    const std::span places(reinterpret_cast<int64_t*>(row.scratch.data()), static_cast<size_t>(shape[last]));
    for (int64_t i = 0; i < shape[last]; ++i) places[i] = nearest_stored(i, shape[last], full[last]);
    Coords run = Coords::filled(shape.rank(), 1);
    run[last] = shape[last];
    for_each_tile(Box::whole(shape), run, [&](const Box& tile) {
      Coords from = tile.start;
      for (int axis = 1; axis < last; ++axis) from[axis] = nearest_stored(from[axis], shape[axis], full[axis]);
      pick(row.served.at(from), places, out);
      out += shape[last] * element_size;
    });
  }

  const Field& field_;
  std::vector<Coords> shapes_;  // of a row, channels first
};

}  // namespace

std::shared_ptr<const Output> make_downsampling(const OutputContext& context) {
  return context.spec.downsample.empty() ? nullptr : std::make_shared<Downsampling>(context);
}

}  // namespace patchfeed
