#pragma once

#include <vector>

#include "catalog/mask_index.h"
#include "sampling/sampler.h"

namespace patchfeed {

// One for each subject, or none.
using MaskIndexes = std::vector<std::unique_ptr<MaskIndex>>;

// Makes each subject's index from its array of the spec's mask. Warns of subjects whose mask is zero `where`, and
// throws kData if all are.
MaskIndexes index_masks(const SamplerContext& context, std::string_view where,
                        FunctionRef<std::unique_ptr<MaskIndex>(int64_t, const SourceArray&, Heartbeat)> make);
Digest digest_of(const MaskIndexes& indexes);
int64_t file_bytes_of(const MaskIndexes& indexes);

// The centres of the windows that lie inside `region`. On an axis that is too short, the one window straddles it.
Lattice window_centers(const Box& region, const Coords& window);

// The voxels of each subject that a sampler may use as centres: a lattice, thinned by the spec's mask if it has one.
class Centers {
 public:
  // Warns of subjects that the mask leaves empty, and throws kData if it leaves all so.
  Centers(const SamplerContext& context, FunctionRef<Lattice(const Box& region)> lattice_for);

  [[nodiscard]] int64_t subjects() const { return std::ssize(lattices_); }
  [[nodiscard]] bool masked() const { return !indexes_.empty(); }
  [[nodiscard]] const Lattice& lattice(int64_t subject) const { return lattices_[subject]; }
  [[nodiscard]] int64_t count(int64_t subject) const;
  // The subject's nth centre in C order.
  [[nodiscard]] Coords at(int64_t subject, int64_t nth, Reader& reader) const;

  [[nodiscard]] Digest index_digest() const { return digest_of(indexes_); }
  [[nodiscard]] int64_t index_bytes() const { return file_bytes_of(indexes_); }

 private:
  std::vector<Lattice> lattices_;
  MaskIndexes indexes_;
};

// The part of a sampler that follows from its Centers.
class CenterSampler : public Sampler {
 public:
  [[nodiscard]] Digest index_digest() const final { return centers_.index_digest(); }
  [[nodiscard]] int64_t index_bytes() const final { return centers_.index_bytes(); }

 protected:
  explicit CenterSampler(Centers centers) : centers_(std::move(centers)) {}
  [[nodiscard]] const Centers& centers() const { return centers_; }

 private:
  Centers centers_;
};

}  // namespace patchfeed
