#pragma once

#include <memory>

#include "catalog/catalog.h"
#include "sampling/sampler_spec.h"

namespace patchfeed {

struct Sample {
  int64_t subject = 0;
  Coords center;
  int64_t point = 0;  // for `points`: its number among them
  // Keeps the subject's volumes alive. A sampler sets it only if it read them; Job::draw always does.
  std::shared_ptr<const Subject> opened;
};

// The centre of the field that is `box`.
inline Coords center_of(const Box& box) {
  Coords center = box.start;
  for (int axis = 0; axis < box.rank(); ++axis) center[axis] += box.size[axis] / 2;
  return center;
}

// A pure function from (epoch, index) to a sample, as docs/order.md defines it. Thread-safe.
class Sampler {
 public:
  virtual ~Sampler() = default;

  // Samples in an epoch; at least 1.
  [[nodiscard]] virtual int64_t size() const = 0;
  [[nodiscard]] virtual Sample at(int64_t epoch, int64_t index, Reader& reader) const = 0;
  // For the samplers that go with `shard`, unshuffled: visits in order the runs of places [first, end) of the subject's
  // samples that touch a block of its region.
  using PlaceSink = FunctionRef<void(int64_t first, int64_t end)>;
  virtual void places_touching(int64_t subject, const Box& block, PlaceSink visit) const;
  // The numbers that come with each sample: a point's further columns.
  [[nodiscard]] virtual size_t number_count() const { return 0; }
  virtual void read_numbers(const Sample& /*sample*/, std::span<double> /*numbers*/, Reader& /*reader*/) const {}

  // Of the keys that decide its samples. Saved state holds it, so a new key may enter only when it is set.
  [[nodiscard]] virtual Digest settings_digest() const = 0;
  // Of the voxels that it draws from.
  [[nodiscard]] virtual Digest index_digest() const = 0;
  [[nodiscard]] virtual int64_t index_bytes() const = 0;
};

// What making a sampler takes. The sampler may keep the catalog, and no other of these references.
struct SamplerContext {
  const SamplerSpec& spec;
  uint64_t seed;
  const Catalog& catalog;
  Storage& storage;
  int threads;
  Reporter& reporter;
};

// Builds any index that is not cached.
std::unique_ptr<Sampler> make_sampler(const SamplerContext& context);

// The rows of make_sampler's table.
std::unique_ptr<Sampler> make_dense_sampler(const SamplerContext& context);
std::unique_ptr<Sampler> make_grid_sampler(const SamplerContext& context);
std::unique_ptr<Sampler> make_point_sampler(const SamplerContext& context);
std::unique_ptr<Sampler> make_targeted_sampler(const SamplerContext& context);
std::unique_ptr<Sampler> make_uniform_sampler(const SamplerContext& context);
std::unique_ptr<Sampler> make_whole_sampler(const SamplerContext& context);

}  // namespace patchfeed
