#pragma once

#include <functional>
#include <vector>

#include "catalog/mask_index.h"
#include "sampling/sampler.h"

namespace patchfeed {

// A MaskIndex for each subject, made from its array of the spec's mask.
class MaskIndexes {
 public:
  using Scan = std::function<void(const SourceArray& mask, const Box& region, Heartbeat, RunSink)>;

  // `settings` covers all that decides the runs but the mask and the region. Warns of subjects whose mask is zero
  // `where`, and throws kData if all are.
  MaskIndexes(const SamplerContext& context, std::string_view where, const Digest& settings, const Scan& scan);

  [[nodiscard]] int64_t count(int64_t subject) const { return entries_.tail<int64_t>(subject); }
  [[nodiscard]] MaskIndex of(int64_t subject) const {
    return {entries_.table(), entries_.entry(subject), count(subject)};
  }
  // The subjects whose count is not 0, and the nth of them.
  [[nodiscard]] int64_t nonempty_count() const { return nonempty_count_; }
  [[nodiscard]] int64_t nonempty(int64_t nth) const;

  [[nodiscard]] const Digest& digest() const { return digest_; }
  [[nodiscard]] int64_t file_bytes() const { return entries_.table().size(); }

 private:
  SubjectTable entries_;
  Digest digest_;
  int64_t nonempty_count_ = 0;
  Budget::Share share_;
  std::vector<int64_t> nonempty_before_;  // for each empty subject
};

// The centres of the windows that lie inside `region`. On an axis that is too short, the one window straddles it.
Lattice window_centers(const Box& region, const Coords& window);

// The voxels of each subject that a sampler may use as centres: a lattice, thinned by the spec's mask if it has one.
class Centers {
 public:
  // `settings` covers all that `lattice_for` goes by but the region. Warns of subjects that the mask leaves empty, and
  // throws kData if it leaves all so.
  Centers(const SamplerContext& context, const Digest& settings, std::function<Lattice(const Box& region)> lattice_for);

  [[nodiscard]] int64_t subjects() const { return catalog_.size(); }
  [[nodiscard]] bool masked() const { return indexes_.has_value(); }
  [[nodiscard]] Lattice lattice(int64_t subject) const { return lattice_for_(catalog_.region(subject)); }
  [[nodiscard]] int64_t count(int64_t subject) const;
  // The subject's nth centre in C order.
  [[nodiscard]] Coords at(int64_t subject, int64_t nth, Reader& reader) const;
  // The subjects that have a centre, and the nth of them.
  [[nodiscard]] int64_t nonempty_count() const { return masked() ? indexes_->nonempty_count() : subjects(); }
  [[nodiscard]] int64_t nonempty(int64_t nth) const { return masked() ? indexes_->nonempty(nth) : nth; }

  [[nodiscard]] Digest index_digest() const { return masked() ? indexes_->digest() : Digest(); }
  [[nodiscard]] int64_t index_bytes() const { return masked() ? indexes_->file_bytes() : 0; }

 private:
  const Catalog& catalog_;
  std::function<Lattice(const Box&)> lattice_for_;
  std::optional<MaskIndexes> indexes_;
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
