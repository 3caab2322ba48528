#pragma once

#include <memory>
#include <mutex>
#include <vector>

#include "cache/storage.h"
#include "catalog/source_spec.h"
#include "kernels/value_map.h"

// What the labels of composed_label.h are built from.
namespace patchfeed {

std::optional<int> channel_axis_of(const SourceSpec& source, const ArrayInfo& info);
// The description of a label that lies where `info` does.
ArrayInfo label_like(ArrayInfo info, const SourceSpec& source);

// Makes its values tile by tile, from the same box of each of its parts.
class ComposedLabel : public Volume {
 public:
  [[nodiscard]] const Digest& version() const final;
  bool prepare(Heartbeat heartbeat) final;
  [[nodiscard]] bool warm(int threads, Heartbeat heartbeat) const final;
  void read(const Box& box, Reader& reader, PieceSink sink) const final;
  void plan(const Box& box, ReadPlan& plan) const final;
  [[nodiscard]] int64_t mappable_bytes() const final;
  [[nodiscard]] int64_t working_bytes() const final;

 protected:
  // The parts' `channel_axis` becomes one channel. `rules` stands for all that decides the labels but the parts.
  ComposedLabel(Storage& storage, const SourceSpec& source, const std::string& name,
                std::vector<std::shared_ptr<Volume>> parts, std::optional<int> channel_axis, const Digest& rules);

  // Fills `labels`, which is `tile` in C order. `scratch` has three bytes for each.
  virtual void compose(const Box& tile, Reader& reader, std::span<uint16_t> labels, std::byte* scratch) const = 0;

  // Visits each part's channels that compose() reads.
  virtual void for_each_channel(FunctionRef<void(size_t, int64_t)> visit) const = 0;

  // Fills the dense `out` with one channel of a part.
  void read_channel(size_t part, int64_t channel, const Box& tile, const ValueMap& map, int64_t element_size,
                    std::byte* out, Reader& reader) const;
  [[nodiscard]] const ArrayInfo& part_info(size_t part) const { return parts_[part]->info(); }
  [[nodiscard]] int64_t channels() const { return channels_; }

 private:
  [[nodiscard]] Box in_channel(Box box, int64_t channel) const;

  BlockCache& blocks_;
  std::vector<std::shared_ptr<Volume>> parts_;
  std::optional<int> channel_axis_;
  int64_t channels_;
  mutable std::once_flag versioned_;
  mutable Digest version_;
};

// One channel of one part, and the labels for its values.
struct Layer {
  size_t part = 0;
  int64_t channel = 0;
  std::vector<Relabel> remap;  // sorted
  int64_t otherwise = 0;

  // It borrows from this.
  [[nodiscard]] ValueMap map(const Encoding& from, std::optional<long double> nodata, DType to) const {
    return {from, to, false, {.nodata = nodata, .remap = remap, .otherwise = otherwise, .rounds = true}};
  }
};

// Where layers overlap, the higher label wins.
std::unique_ptr<Volume> label_of_layers(Storage& storage, const SourceSpec& source, const std::string& name,
                                        std::vector<std::shared_ptr<Volume>> parts, std::optional<int> channel_axis,
                                        std::vector<Layer> layers);

}  // namespace patchfeed
