#include <mutex>

#include "base/error.h"
#include "base/random.h"
#include "sampling/centers.h"
#include "sampling/locality.h"

namespace patchfeed {
namespace {

Lattice every_stride(const Box& region, const Coords& stride) {
  const Coords& shape = region.size;
  Lattice lattice = Lattice::over(region);
  for (int axis = 0; axis < shape.rank(); ++axis) {
    lattice.stride[axis] = std::min(stride[axis], shape[axis]);  // the same points, and no overflow
    lattice.count[axis] = ceil_div(shape[axis], stride[axis]);
  }
  return lattice;
}

// Subjects laid end to end, each as long as it has centres.
class Tour {
 public:
  Tour(const Centers& centers, FunctionRef<int64_t(int64_t)> subject_at) {
    int64_t total = 0;
    ends_.reserve(centers.subjects());
    for (int64_t stop = 0; stop < centers.subjects(); ++stop) {
      ends_.push_back(total += centers.count(subject_at(stop)));
      if (total > kMaxCount) fail(ErrorCode::kSpec, "sampler: an epoch has over 2^60 samples; set sampler.stride");
    }
  }

  [[nodiscard]] int64_t length() const { return ends_.back(); }
  [[nodiscard]] int64_t start(int64_t stop) const { return stop == 0 ? 0 : ends_[stop - 1]; }
  // The stop that `place` falls in, and how far into it.
  [[nodiscard]] std::pair<int64_t, int64_t> find(int64_t place) const {
    const int64_t stop = std::ranges::upper_bound(ends_, place) - ends_.begin();
    return {stop, place - start(stop)};
  }

 private:
  std::vector<int64_t> ends_;
};

class DenseSampler final : public CenterSampler {
 public:
  explicit DenseSampler(const SamplerContext& context)
      : CenterSampler(Centers(
            context, Digest().add("stride").add(shape_text(context.spec.stride)),
            [stride = context.spec.stride](const Box& region) { return every_stride(region, stride); },
            [hole = context.spec.outside](const Box&) { return hole; })),
        spec_(context.spec),
        seed_(context.seed),
        share_(context.storage.budget.reserve((spec_.locality ? 3 : 1) * 8 * centers().subjects(),
                                              "the order of the subjects")),
        in_order_(centers(), [](int64_t stop) { return stop; }) {}

  [[nodiscard]] int64_t size() const override { return in_order_.length(); }

  [[nodiscard]] Sample at(int64_t epoch, int64_t index, Reader& reader) const override {
    if (spec_.locality) return local_sample(epoch, index, reader);
    const auto [subject, nth] = in_order_.find(
        spec_.shuffle ? Permutation(size(), draw(seed_, DrawStream::kDenseOrder, epoch, 0))(index) : index);
    return {subject, centers().at(subject, nth, reader)};
  }

  void places_touching(int64_t subject, const Box& /*block*/, PlaceSink visit) const override {
    visit(in_order_.start(subject), in_order_.start(subject + 1));
  }

  [[nodiscard]] Digest settings_digest() const override {
    return with_locality(
        with_outside(
            Digest().add("dense").add(shape_text(spec_.stride)).add(spec_.shuffle ? 1 : 0).add(spec_.mask ? 1 : 0),
            spec_),
        spec_.locality);
  }

 private:
  Sample local_sample(int64_t epoch, int64_t index, Reader& reader) const {
    const auto [stop, nth] = find_in_tour(epoch, place_in_tour(index, size(), spec_.locality->window));
    const int64_t subject = subject_at_stop(seed_, epoch, centers().subjects(), stop);
    const auto shuffled = [&](int64_t count, int64_t first, int64_t place) {
      return Permutation(count, draw(seed_, DrawStream::kLocalOrder, epoch, subject, first))(place);
    };
    if (spec_.locality->block.rank() == 0) {
      return {subject, centers().at(subject, shuffled(centers().count(subject), 0, nth), reader)};
    }
    const BlockPoint point =
        find_in_blocks(centers().lattice(subject), spec_.locality->block, seed_, epoch, subject, nth);
    return {subject, point.block.at(shuffled(point.block.size(), point.first, point.nth))};
  }

  std::pair<int64_t, int64_t> find_in_tour(int64_t epoch, int64_t place) const {
    const std::lock_guard lock(mutex_);
    auto& [known_epoch, tour] = recent_tours_[epoch % 2];
    if (!tour || known_epoch != epoch) {
      tour.emplace(centers(), [&](int64_t stop) { return subject_at_stop(seed_, epoch, centers().subjects(), stop); });
      known_epoch = epoch;
    }
    return tour->find(place);
  }

  SamplerSpec spec_;
  uint64_t seed_;
  Budget::Share share_;  // for the tours
  Tour in_order_;
  // Two, since prefetching straddles the end of an epoch.
  mutable std::array<std::pair<int64_t, std::optional<Tour>>, 2> recent_tours_;
  mutable std::mutex mutex_;
};

}  // namespace

std::unique_ptr<Sampler> make_dense_sampler(const SamplerContext& context) {
  return std::make_unique<DenseSampler>(context);
}

}  // namespace patchfeed
