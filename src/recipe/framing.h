#pragma once

#include "recipe/augment.h"
#include "recipe/field.h"
#include "sampling/sampler.h"

namespace patchfeed {

// What a sample's steps act on; under `whole`, the subject's region.
Window window_of(const SamplerSpec& sampler, const Subject& subject);

// Where one field of one sample lies among the stream's voxels, whichever arrays it is then made from.
struct Framing {
  Framing(const CatalogSpec& catalog, const SamplerSpec& sampler, const Field& field, const Sample& sample,
          const Augmentation& augmentation);

  Window window;
  Footprint footprint;  // as if the stream's voxels were the stored ones
  // The field's `scale` on each of the stream's axes.
  Point steps{};
  // Flips have made left of right.
  bool swaps_sides = false;
  // They have, and the field has labels to swap.
  bool is_mirrored = false;
  // From the field's indices to the stream's voxels, without the elastic warp.
  VoxelMap to_stream;
};

}  // namespace patchfeed
