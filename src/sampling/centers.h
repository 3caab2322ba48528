#pragma once

#include <functional>
#include <vector>

#include "catalog/box_index.h"
#include "catalog/mask_index.h"
#include "sampling/sampler.h"

namespace patchfeed {

// An index of each subject's array of the spec's mask.
class MaskIndexes {
 public:
  // Writes a MaskIndex and returns false, or a BoxIndex and returns true.
  using Write = std::function<bool(const SourceArray& mask, const Box& sampled, Advance, Append)>;

  // `settings` covers all that decides the entry but the mask and the box. Warns of subjects whose mask is zero
  // `where`, and throws kData if all are.
  MaskIndexes(const SamplerContext& context, std::string_view where, const Digest& settings, const Write& write);

  [[nodiscard]] int64_t count(int64_t subject) const { return entries_.tail<int64_t>(subject); }
  // The one that the subject has.
  [[nodiscard]] bool has_boxes(int64_t subject) const {
    return entries_.tail<int64_t>(subject, sizeof(MaskIndex::Tail)) != 0;
  }
  [[nodiscard]] MaskIndex of(int64_t subject) const { return {entries_.table(), entry(subject), count(subject)}; }
  [[nodiscard]] BoxIndex boxes_of(int64_t subject) const { return {entries_.table(), entry(subject)}; }
  // The subjects whose count is not 0, and the nth of them.
  [[nodiscard]] int64_t nonempty_count() const { return nonempty_count_; }
  [[nodiscard]] int64_t nonempty(int64_t nth) const;

  [[nodiscard]] const Digest& digest() const { return digest_; }
  [[nodiscard]] int64_t file_bytes() const { return entries_.table().size(); }

 private:
  [[nodiscard]] ByteRange entry(int64_t subject) const;

  SubjectTable entries_;  // each ends in a word that says which kind it is
  Digest digest_;
  int64_t nonempty_count_ = 0;
  Budget::Share share_;
  std::vector<int64_t> nonempty_before_;  // for each empty subject
};

// The centres of the windows that lie inside `region`. On an axis that is too short, the one window straddles it.
Lattice window_centers(const Box& region, const Coords& window);
// The same for the spec's window, with its overhang if it has one.
Lattice window_centers(const Box& region, const SamplerSpec& spec);

// The centres of the windows that touch `box`. Of rank 0 if that is.
Box centers_touching(const Box& box, const Coords& window);
// These add the spec's `outside` and `overhang` where they are set.
Digest with_outside(Digest digest, const SamplerSpec& spec);
Digest with_overhang(Digest digest, const SamplerSpec& spec);

// How many points of the lattice lie outside a box of voxels, which may have rank 0; and the nth of them.
int64_t count_around(const Lattice& lattice, const Box& hole);
Coords point_around(const Lattice& lattice, const Box& hole, int64_t nth);

// The voxels of each subject that a sampler may use as centres: a lattice, less a hole where the spec has `outside`,
// and thinned by its mask if it has one.
class Centers {
 public:
  // Both functions take a subject's sampled box, and `settings` covers all else that they go by. Warns of subjects that
  // the mask leaves empty. Throws kData if it leaves all so, or if there is no mask and the hole leaves one so.
  Centers(const SamplerContext& context, const Digest& settings, std::function<Lattice(const Box&)> lattice_for,
          std::function<Box(const Box&)> hole_for);

  [[nodiscard]] int64_t subjects() const { return catalog_.size(); }
  [[nodiscard]] bool masked() const { return indexes_.has_value(); }
  [[nodiscard]] Lattice lattice(int64_t subject) const { return lattice_for_(catalog_.sampled(subject)); }
  [[nodiscard]] int64_t count(int64_t subject) const;
  // The subject's nth centre, in the order that docs/order.md gives.
  [[nodiscard]] Coords at(int64_t subject, int64_t nth, Reader& reader) const;
  // The subjects that have a centre, and the nth of them.
  [[nodiscard]] int64_t nonempty_count() const { return masked() ? indexes_->nonempty_count() : subjects(); }
  [[nodiscard]] int64_t nonempty(int64_t nth) const { return masked() ? indexes_->nonempty(nth) : nth; }

  [[nodiscard]] Digest index_digest() const { return masked() ? indexes_->digest() : Digest(); }
  [[nodiscard]] int64_t index_bytes() const { return masked() ? indexes_->file_bytes() : 0; }

 private:
  bool write_index(const SourceArray& mask, const Box& sampled, Budget& budget, Advance advance, Append append) const;

  const Catalog& catalog_;
  std::function<Lattice(const Box&)> lattice_for_;
  std::function<Box(const Box&)> hole_for_;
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
