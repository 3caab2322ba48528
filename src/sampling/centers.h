#pragma once

#include <vector>

#include "dataset/mask_index.h"
#include "sampling/sampler.h"

namespace patchfeed {

// The voxels of each subject that a sampler may use as centres: a lattice, thinned by the spec's mask if it has one.
class Centers {
 public:
  // Warns of subjects that the mask leaves empty, and throws kData if it leaves all so.
  Centers(const SamplerContext& context, FunctionRef<Lattice(const Coords& shape)> lattice_for);

  [[nodiscard]] int64_t subjects() const { return std::ssize(lattices_); }
  [[nodiscard]] bool masked() const { return !indexes_.empty(); }
  [[nodiscard]] const Lattice& lattice(int64_t subject) const { return lattices_[subject]; }
  [[nodiscard]] int64_t count(int64_t subject) const;
  // The subject's nth centre in C order.
  [[nodiscard]] Coords at(int64_t subject, int64_t nth, Reader& reader) const;

  [[nodiscard]] Digest index_digest() const;
  [[nodiscard]] int64_t index_bytes() const;

 private:
  void index_mask(const SamplerContext& context, size_t mask);

  std::vector<Lattice> lattices_;
  std::vector<std::unique_ptr<MaskIndex>> indexes_;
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
