#include "base/grid.h"

#include "base/error.h"
#include "catalog/mask_scan.h"
#include "sampling/centers.h"

namespace patchfeed {
namespace {

// One subject's windows, ranked in C order.
struct Windows {
  Windows(const Box& region, const SamplerSpec& spec) : counts(region.size) {
    for (int axis = 0; axis < region.rank(); ++axis) {
      axes[axis] = {region.start[axis], region.size[axis], spec.window[axis], spec.overlap[axis]};
      counts[axis] = axes[axis].count();
    }
  }

  [[nodiscard]] Box touching(const Box& voxels) const {
    Box windows = voxels;
    for (int axis = 0; axis < voxels.rank(); ++axis) {
      const auto [from, to] = axes[axis].touching(voxels.start[axis], voxels.end(axis));
      windows.start[axis] = from;
      windows.size[axis] = to - from;
    }
    return windows;
  }

  std::array<GridAxis, kMaxRank> axes;
  Coords counts;
};

// Gives `visit` the runs of windows that touch a non-zero voxel.
void scan_windows(const SourceArray& mask, const Box& region, const Windows& windows, Budget& budget, Advance advance,
                  RunSink visit) {
  const int64_t count = windows.counts.product();
  const Budget::Share share = budget.reserve(count / 8 + kKiB, "a bit for each window of " + mask.volume().name(),
                                             "raise --memory, or lower sampler.overlap");
  std::vector<bool> touched(count);
  const int last = region.rank() - 1;
  const Lattice voxels = Lattice::over(region);
  const Lattice ranked = Lattice::over(Box::whole(windows.counts));
  const auto touch = [&](const Box& box) {
    for_each_tile(windows.touching(box), voxels.stride,
                  [&](const Box& window) { touched[ranked.rank_of(window.start)] = true; });
  };
  if (is_coarse(mask)) {
    scan_coarse_mask(mask, region, budget, advance, touch);
  } else {
    scan_mask(mask, voxels, budget, advance, [&](int64_t start, int64_t length) {
      for (const int64_t end = start + length; start < end;) {
        Box row{voxels.at(start), voxels.stride};
        row.size[last] = std::min(end - start, region.end(last) - row.start[last]);
        start += row.size[last];
        touch(row);
      }
    });
  }
  for (int64_t start = 0, end = 0; start < count; start = end) {
    while (end < count && touched[end] == touched[start]) ++end;
    if (touched[start]) visit(start, end - start);
  }
}

class GridSampler final : public Sampler {
 public:
  explicit GridSampler(const SamplerContext& context)
      : spec_(context.spec),
        catalog_(context.catalog),
        share_(context.storage.budget.reserve(8 * catalog_.size(), "the order of the subjects")) {
    if (spec_.mask) {
      const auto write = [&](const SourceArray& mask, const Box& region, Advance advance, Append append) {
        const Windows windows(region, spec_);
        MaskIndex::write(
            [&](RunSink visit) { scan_windows(mask, region, windows, context.storage.budget, advance, visit); },
            append);
        return false;
      };
      indexes_.emplace(context, "in every window", settings(), write);
    }
    firsts_.reserve(catalog_.size() + 1);
    for (int64_t subject = 0; subject < catalog_.size(); ++subject) {
      firsts_.push_back(firsts_.back() + (indexes_ ? indexes_->count(subject)
                                                   : Windows(catalog_.sampled(subject), spec_).counts.product()));
      if (firsts_.back() > kMaxCount / spec_.views)
        fail(ErrorCode::kSpec, "sampler: an epoch has over 2^60 samples; lower overlap");
    }
  }

  [[nodiscard]] int64_t size() const override { return firsts_.back() * spec_.views; }

  [[nodiscard]] Sample at(int64_t /*epoch*/, int64_t index, Reader& reader) const override {
    index /= spec_.views;
    const int64_t subject = std::ranges::upper_bound(firsts_, index) - firsts_.begin() - 1;
    const Windows windows(catalog_.sampled(subject), spec_);
    const int64_t nth = index - firsts_[subject];
    Coords center = unravel(indexes_ ? indexes_->of(subject).select(nth, reader) : nth, windows.counts);
    for (int axis = 0; axis < center.rank(); ++axis) {
      center[axis] = windows.axes[axis].start(center[axis]) + spec_.window[axis] / 2;
    }
    return {subject, center};
  }

  void places_touching(int64_t subject, const Box& block, PlaceSink visit) const override {
    const Windows windows(catalog_.sampled(subject), spec_);
    const Box touching = windows.touching(block);
    const auto place = [&](int64_t rank) {
      return (firsts_[subject] + (indexes_ ? indexes_->of(subject).count_below(rank) : rank)) * spec_.views;
    };
    const Coords strides = c_strides(windows.counts, 1);
    Coords run = Coords::filled(touching.rank(), 1);
    for (int axis = run.rank() - 1; axis >= 0; --axis) {
      run[axis] = touching.size[axis];
      if (run[axis] < windows.counts[axis]) break;
    }
    for_each_tile(touching, run, [&](const Box& part) {
      int64_t rank = 0;
      for (int axis = 0; axis < part.rank(); ++axis) rank += part.start[axis] * strides[axis];
      visit(place(rank), place(rank + part.size.product()));
    });
  }

  [[nodiscard]] Digest settings_digest() const override { return settings().add(spec_.mask ? 1 : 0); }
  [[nodiscard]] Digest index_digest() const override { return indexes_ ? indexes_->digest() : Digest(); }
  [[nodiscard]] int64_t index_bytes() const override { return indexes_ ? indexes_->file_bytes() : 0; }

 private:
  [[nodiscard]] Digest settings() const {
    return Digest().add("grid").add(shape_text(spec_.window)).add(shape_text(spec_.overlap));
  }

  SamplerSpec spec_;
  const Catalog& catalog_;
  Budget::Share share_;
  std::optional<MaskIndexes> indexes_;
  std::vector<int64_t> firsts_{0};  // each subject's first window, then the number of all
};

}  // namespace

std::unique_ptr<Sampler> make_grid_sampler(const SamplerContext& context) {
  return std::make_unique<GridSampler>(context);
}

}  // namespace patchfeed
