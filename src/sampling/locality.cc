#include "sampling/locality.h"

#include "base/random.h"

namespace patchfeed {

int64_t place_in_tour(int64_t index, int64_t samples, int64_t window) {
  const int64_t lane = index % window;
  return lane * (samples / window) + std::min(lane, samples % window) + index / window;
}

int64_t subject_at_stop(uint64_t seed, int64_t epoch, int64_t subjects, int64_t stop) {
  return Permutation(subjects, draw(seed, DrawStream::kLocalSubjects, epoch, 0))(stop);
}

Visit even_visit(const SamplerSpec& spec, uint64_t seed, int64_t subjects, int64_t epoch, int64_t index) {
  if (!spec.locality) {
    return {Permutation(subjects, draw(seed, DrawStream::kSubjectOrder, epoch, index / subjects))(index % subjects)};
  }
  // The first stops have one sample more, where the samples do not divide.
  const int64_t place = place_in_tour(index, spec.samples, spec.locality->window);
  const int64_t longer_stops = spec.samples % subjects;
  const int64_t share = spec.samples / subjects;
  const bool is_longer = place < longer_stops * (share + 1);
  const int64_t count = is_longer ? share + 1 : share;
  const int64_t aligned = is_longer ? place : place - longer_stops;
  return {subject_at_stop(seed, epoch, subjects, aligned / count), aligned % count, count};
}

BlockPoint find_in_blocks(const Lattice& lattice, const Coords& block_voxels, uint64_t seed, int64_t epoch,
                          int64_t subject, int64_t nth) {
  const int64_t rotation = below(draw(seed, DrawStream::kLocalRotation, epoch, subject)[0], lattice.size());
  BlockPoint point{lattice, 0, (nth + rotation) % lattice.size()};
  Lattice& block = point.block;
  for (int axis = 0; axis < lattice.count.rank(); ++axis) {
    const int64_t length = std::min(lattice.count[axis], ceil_div(block_voxels[axis], lattice.stride[axis]));
    const int64_t layer = block.size() / lattice.count[axis] * length;
    const int64_t layers_before = point.nth / layer;
    point.first += layers_before * layer;
    point.nth %= layer;
    block.first[axis] += layers_before * length * lattice.stride[axis];
    block.count[axis] = std::min(length, lattice.count[axis] - layers_before * length);
  }
  return point;
}

Digest with_locality(Digest digest, const std::optional<Locality>& locality) {
  if (locality) digest.add("locality").add(locality->window).add(shape_text(locality->block));
  return digest;
}

}  // namespace patchfeed
