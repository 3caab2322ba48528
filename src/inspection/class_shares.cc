#include "inspection/class_shares.h"

#include <algorithm>
#include <cmath>

#include "base/random.h"
#include "catalog/scan.h"
#include "inspection/value_tally.h"

namespace patchfeed {
namespace {

std::optional<size_t> label_source(const JobSpec& spec, const Catalog& catalog) {
  const Subject& first = catalog.first();
  if (spec.sampler.traits().target == SamplerTraits::Target::kLabels) return spec.sampler.source;
  for (size_t i = 0; i < spec.catalog.sources.size(); ++i) {
    const SourceSpec& source = catalog.spec().sources[i];
    if (source.is_label && !source.is_companion && first.sources[i].channels() == 1) return i;
  }
  return std::nullopt;
}

Box window_at(const Sample& sample, const Subject& subject, const Coords& window) {
  if (window.rank() == 0) return subject.region;
  Box box{sample.center, window};
  for (int axis = 0; axis < box.rank(); ++axis) box.start[axis] -= window[axis] / 2;
  return intersect(box, subject.region);
}

// Nodata comes as NaN, and is in no class.
bool is_labelled(double value) { return value != 0 && !std::isnan(value); }

void add_requests(const SamplerSpec& sampler, ClassShares& shares) {
  if (sampler.traits().target != SamplerTraits::Target::kLabels) return;
  // These ask for no share of centres on any one label.
  const bool has_labelled_background = std::ranges::any_of(sampler.background, [](Label label) { return label != 0; });
  if (sampler.min_share > 0 || !sampler.class_sets.empty() || has_labelled_background) return;
  double total = 0;
  double on_zero = 0;
  for (const auto& [label, weight] : sampler.classes) total += weight;
  for (const auto& [label, weight] : sampler.classes) {
    shares.classes[static_cast<double>(label)].requested = sampler.foreground * weight / total;
    if (label == 0) on_zero = weight / total;
  }
  shares.foreground.requested = sampler.foreground * (1 - on_zero);
}

}  // namespace

std::optional<ClassShares> class_shares(const Job& job, const JobSpec& spec, int64_t samples, Budget& budget,
                                        Reporter& reporter) {
  const std::optional<size_t> source = label_source(spec, job.catalog());
  if (!source) return std::nullopt;
  const Coords& window = spec.sampler.window;
  const int64_t voxels_each = (window.rank() > 0 ? window : job.catalog().first().region.size).product();
  if (samples == 0) samples = std::clamp<int64_t>((int64_t{1} << 30) / voxels_each, 20, 2000);
  const int64_t epoch = job.sampler().size();
  ClassShares shares{spec.catalog.sources[*source].name, std::min(samples, epoch)};
  const Budget::Share share = budget.reserve(Volume::kPrepareBytes, "counting classes");

  const Permutation shuffle(epoch, draw(0, DrawStream::kRowOrder, 0, 0));
  bool too_many = false;
  double all_voxels = 0;
  for (int64_t nth = 0; nth < shares.samples; ++nth) {
    const auto heartbeat = [&] { reporter.progress("counting classes", nth, shares.samples); };
    Reader reader(IoMode::kPread);
    // Even steps could meet the same row of every batch.
    const auto index =
        spec.sampler.foreground_rows ? shuffle(nth) : static_cast<int64_t>(Label{nth} * epoch / shares.samples);
    const Sample sample = job.sampler().at(0, index, reader);
    const std::shared_ptr<const Subject> opened = job.catalog().open(sample.subject);
    const Subject& subject = *opened;
    const SourceArray& array = subject.sources[*source].arrays.front();
    ValueRules rules = array.rules();
    rules.missing = kOutside;
    const ValueMap map(array.volume().info().encoding, DType::kFloat64, false, rules);
    ValueTally tally{ClassShares::kMaxClasses};
    double at_center = 0;
    int64_t labelled = 0;
    for_each_slab(array, window_at(sample, subject, window), sizeof(double), budget, heartbeat,
                  [&](const Box& slab, std::byte* buffer) {
                    read_values(array, 0, slab, Voxels::kStream, map, sizeof(double), buffer, reader);
                    const std::span values(reinterpret_cast<const double*>(buffer), slab.size.product());
                    tally.add(values);
                    labelled += std::ranges::count_if(values, is_labelled);
                    if (!slab.contains({sample.center, Coords::filled(slab.rank(), 1)})) return;
                    at_center = *reinterpret_cast<const double*>(
                        View{buffer, slab, c_strides(slab.size, sizeof(double))}.at(sample.center));
                  });
    const auto count = [&](ClassShare& into, bool is_central, int64_t voxels) {
      into.centers += is_central ? 1 : 0;
      into.windows += voxels > 0 ? 1 : 0;
      into.voxels += static_cast<double>(voxels);
    };
    all_voxels += static_cast<double>(tally.finite + tally.nans + tally.infinities);
    count(shares.foreground, is_labelled(at_center), labelled);
    for (const auto& [label, voxels] : tally.classes) count(shares.classes[label], label == at_center, voxels);
    too_many = too_many || tally.max_classes == 0 || shares.classes.size() > ClassShares::kMaxClasses;
    if (too_many) shares.classes.clear();
  }

  const auto to_shares = [&](ClassShare& counts) {
    counts.centers /= static_cast<double>(shares.samples);
    counts.windows /= static_cast<double>(shares.samples);
    counts.voxels /= all_voxels;
  };
  to_shares(shares.foreground);
  for (auto& [label, counts] : shares.classes) to_shares(counts);
  add_requests(spec.sampler, shares);
  if (too_many) shares.classes.clear();
  return shares;
}

}  // namespace patchfeed
