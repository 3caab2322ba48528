#include "catalog/statistics.h"

#include <atomic>
#include <cstring>

#include "base/error.h"
#include "catalog/rank_finder.h"
#include "catalog/scan.h"
#include "kernels/float_kernels.h"
#include "kernels/summary.h"
#include "kernels/warp.h"

namespace patchfeed {
namespace {

constexpr std::string_view kFormatVersion = "statistics 1";

// Owns all that it reads, since the disk cache may keep it.
class Measurement {
 public:
  struct Part {
    Source source;
    std::optional<SourceArray> mask;
    Box box;  // in stored voxels
  };

  Measurement(std::vector<Part> parts, const StatisticsQuery& query, Budget& budget, int threads)
      : parts_(std::move(parts)), percentiles_(query.percentiles), budget_(budget), threads_(threads) {}

  [[nodiscard]] int64_t channels() const { return parts_.front().source.channels(); }
  [[nodiscard]] int64_t scans_done() const { return scans_done_; }
  [[nodiscard]] int64_t scans() const { return std::ssize(parts_) * channels() * (percentiles_ ? 2 : 1); }

  [[nodiscard]] Digest key() const {
    Digest digest = Digest().add(kFormatVersion);
    if (percentiles_) digest.add(std::as_bytes(std::span(*percentiles_)));
    for (const Part& part : parts_) {
      for (const SourceArray& array : part.source.arrays) digest.add(array.version());
      digest.add(part.mask ? part.mask->version() : Digest());
      digest.add(shape_text(part.box.start)).add(shape_text(part.box.size));
    }
    return digest;
  }

  ChannelStatistics of_channel(int64_t channel, Heartbeat heartbeat) {
    std::optional<RankFinder> finder;
    if (percentiles_) finder.emplace();
    std::vector<Summary> summaries(parts_.size());
    run_in_parallel(std::ssize(parts_), threads_, [&](int64_t part) {
      Summarizer summarizer;
      scan(parts_[part], channel, heartbeat, [&](std::span<const float> values) {
        summarizer.add(values);
        if (finder) finder->add(values);
      });
      summaries[part] = summarizer.finish();
    });
    Summary all;
    for (const Summary& summary : summaries) all.merge(summary);
    if (!finder || all.count == 0) return {all.count, all.mean, all.deviation()};

    const PercentilePlace low((*percentiles_)[0], all.count);
    const PercentilePlace high((*percentiles_)[1], all.count);
    finder->narrow({low.rank, low.next, high.rank, high.next});
    run_in_parallel(std::ssize(parts_), threads_, [&](int64_t part) {
      scan(parts_[part], channel, heartbeat, [&](std::span<const float> values) { finder->add(values); });
    });
    return {all.count, all.mean, all.deviation(), low.between(finder->value(0), finder->value(1)),
            high.between(finder->value(2), finder->value(3))};
  }

 private:
  // Gives `visit` the values under the mask, in C order, with NaN for nodata.
  void scan(const Part& part, int64_t channel, Heartbeat heartbeat, FunctionRef<void(std::span<const float>)> visit) {
    const SourceArray& array = part.source.holding(channel);
    ValueRules rules = array.rules();
    rules.missing = kOutside;
    const ValueMap map(array.volume().info().encoding, DType::kFloat32, false, rules);
    for_each_slab(array, part.box, sizeof(float) + 1, budget_, heartbeat, [&](const Box& slab, std::byte* buffer) {
      Reader reader(IoMode::kPread);
      const std::span values(reinterpret_cast<float*>(buffer), slab.size.product());
      std::byte* flags = buffer + values.size_bytes();
      if (part.mask) {
        read_flags(*part.mask, slab, Voxels::kStored, flags, reader);
        if (std::memchr(flags, 1, values.size()) == nullptr) return;
      }
      array.read_ahead(in_channel(channel, slab));
      read_values(array, channel, slab, Voxels::kStored, map, sizeof(float), buffer, reader);
      if (!part.mask) return visit(values);
      size_t kept = 0;
      for (size_t i = 0; i < values.size(); ++i) {
        values[kept] = values[i];
        kept += static_cast<size_t>(flags[i]);
      }
      visit(values.first(kept));
    });
    ++scans_done_;
  }

  std::vector<Part> parts_;
  std::optional<std::array<double, 2>> percentiles_;
  Budget& budget_;
  int threads_;
  std::atomic<int64_t> scans_done_ = 0;
};

}  // namespace

std::vector<ChannelStatistics> measure(Storage& storage, const Catalog& catalog, std::span<const Subject> subjects,
                                       const StatisticsQuery& query, int threads,
                                       FunctionRef<void(int64_t, int64_t)> progress) {
  std::vector<Measurement::Part> parts;
  for (const Subject& subject : subjects) {
    const Source& source = subject.sources[query.source];
    const SourceArray& first = source.arrays.front();
    parts.push_back({source, std::nullopt,
                     stored_under(catalog.region(subject, query.source), first.spatial_shape(), first.stored_shape())});
    if (query.mask) parts.back().mask = subject.sources[*query.mask].arrays.front();
  }
  const auto measurement = std::make_shared<Measurement>(std::move(parts), query, storage.budget, threads);
  std::vector<ChannelStatistics> result(measurement->channels());
  const std::span<std::byte> bytes = std::as_writable_bytes(std::span(result));
  const auto build = [measurement](DiskCache::Write write, Heartbeat heartbeat) {
    for (int64_t channel = 0; channel < measurement->channels(); ++channel) {
      const ChannelStatistics statistics = measurement->of_channel(channel, heartbeat);
      write(channel * static_cast<int64_t>(sizeof statistics), std::as_bytes(std::span(&statistics, 1)));
    }
  };
  const std::string name = "the statistics of sources." + catalog.spec().sources[query.source].name;
  const Extent file = storage.disk_cache
                          .require({measurement->key(), "stats", name, std::ssize(bytes), true, build},
                                   [&] { progress(measurement->scans_done(), measurement->scans()); })
                          .extent;
  file.file->read(file.offset, bytes);
  return result;
}

}  // namespace patchfeed
