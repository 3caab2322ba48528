#include "catalog/statistics.h"

#include <algorithm>
#include <cstring>

#include "base/error.h"
#include "catalog/grid_math.h"
#include "catalog/rank_finder.h"
#include "catalog/scan.h"
#include "kernels/float_kernels.h"
#include "kernels/summary.h"

namespace patchfeed {
namespace {

constexpr std::string_view kFormatVersion = "statistics 2";

// Clears the flags of those stored voxels of `slab` whose middles lie outside the stream's `region`.
void clear_beyond(const Box& region, const VoxelMap& to_stream, const Box& slab, std::byte* flags) {
  const int last = slab.rank() - 1;
  for_each_tile(slab, slab_shape(slab.size, slab.size[last]), [&](const Box& row) {
    const auto [from, to] = run_within(to_stream, row, region);
    std::memset(flags, 0, from);
    std::memset(flags + to, 0, row.size[last] - to);
    flags += row.size[last];
  });
}

// Its arguments are borrowed.
class Measurement {
 public:
  using Open = FunctionRef<std::shared_ptr<const Subject>(int64_t)>;

  // Of the `count` subjects that `open` gives.
  Measurement(const Catalog& catalog, int64_t count, Open open, const StatisticsQuery& query, Budget& budget,
              int threads)
      : catalog_(catalog), count_(count), open_(open), query_(query), budget_(budget), threads_(threads) {}

  [[nodiscard]] int64_t channels() const { return catalog_.first().sources[query_.source].channels(); }

  // `advance` gets shares of one subject.
  std::vector<ChannelStatistics> of_channels(Advance advance) {
    const auto scans = static_cast<double>(channels() * (query_.percentiles ? 2 : 1));
    const auto advance_scan = [&](double share) { advance(share / scans); };
    std::vector<ChannelStatistics> all(channels());
    for (int64_t channel = 0; channel < channels(); ++channel) all[channel] = of_channel(channel, advance_scan);
    return all;
  }

 private:
  ChannelStatistics of_channel(int64_t channel, Advance advance) {
    constexpr int64_t kSubjectsAtOnce = 4096;
    std::optional<RankFinder> finder;
    if (query_.percentiles) finder.emplace();
    Summary all;
    for (int64_t first = 0; first < count_; first += kSubjectsAtOnce) {
      std::vector<Summary> summaries(std::min(kSubjectsAtOnce, count_ - first));
      run_in_parallel(std::ssize(summaries), threads_, [&](int64_t i) {
        Summarizer summarizer;
        scan(*open_(first + i), channel, advance, [&](std::span<const float> values) {
          summarizer.add(values);
          if (finder) finder->add(values);
        });
        summaries[i] = summarizer.finish();
      });
      for (const Summary& summary : summaries) all.merge(summary);
    }
    if (!finder || all.count == 0) return {all.count, all.mean, all.deviation()};

    const PercentilePlace low((*query_.percentiles)[0], all.count);
    const PercentilePlace high((*query_.percentiles)[1], all.count);
    finder->narrow({low.rank, low.next, high.rank, high.next});
    run_in_parallel(count_, threads_, [&](int64_t subject) {
      scan(*open_(subject), channel, advance, [&](std::span<const float> values) { finder->add(values); });
    });
    return {all.count, all.mean, all.deviation(), low.between(finder->value(0), finder->value(1)),
            high.between(finder->value(2), finder->value(3))};
  }

  // Gives `visit` the values under the mask, in C order, with NaN for nodata.
  void scan(const Subject& subject, int64_t channel, Advance advance, FunctionRef<void(std::span<const float>)> visit) {
    const SourceArray& array = subject.sources[query_.source].holding(channel);
    const Box region = catalog_.region(subject, query_.source);
    const Box box = spatial_part(array.stored_box(in_channel(channel, region)));
    std::optional<SourceArray> mask;
    if (query_.mask) mask = subject.sources[*query_.mask].arrays.front().on_grid_of(array);
    // The box around an oblique array's part of the region has more in it.
    const std::optional<VoxelMap> to_stream =
        array.map() && !array.map()->is_diagonal() ? inverse_of(*array.map()) : std::nullopt;
    ValueRules rules = array.rules();
    rules.missing = kOutside;
    const ValueMap map(array.volume().info().encoding, DType::kFloat32, false, rules);
    scan_slabs(array, box, sizeof(float) + 1, budget_, advance, [&](const Box& slab, std::byte* buffer) {
      Reader reader(IoMode::kPread);
      const std::span values(reinterpret_cast<float*>(buffer), slab.size.product());
      std::byte* flags = buffer + values.size_bytes();
      if (mask) read_flags(*mask, slab, Voxels::kStream, flags, reader);
      if (to_stream && !mask) std::memset(flags, 1, values.size());
      if (to_stream) clear_beyond(region, *to_stream, slab, flags);
      const bool is_thinned = mask || to_stream;
      if (is_thinned && std::memchr(flags, 1, values.size()) == nullptr) return;
      array.read_ahead(in_channel(channel, slab));
      read_values(array, channel, slab, Voxels::kStored, map, sizeof(float), buffer, reader);
      if (query_.skips_zeros) std::ranges::replace(values, 0.0F, kOutside);
      if (!is_thinned) return visit(values);
      size_t kept = 0;
      for (size_t i = 0; i < values.size(); ++i) {
        values[kept] = values[i];
        kept += static_cast<size_t>(flags[i]);
      }
      visit(values.first(kept));
    });
  }

  const Catalog& catalog_;
  int64_t count_;
  Open open_;
  StatisticsQuery query_;
  Budget& budget_;
  int threads_;
};

Digest settings_of(const StatisticsQuery& query) {
  Digest digest = Digest().add(kFormatVersion).add(query.mask ? 1 : 0);
  if (query.skips_zeros) digest.add("nonzero");
  return query.percentiles ? digest.add(std::as_bytes(std::span(*query.percentiles))) : digest;
}

std::vector<size_t> sources_of(const StatisticsQuery& query) {
  return query.mask ? std::vector{query.source, *query.mask} : std::vector{query.source};
}

// An entry is a word that says whether the mask was ignored, and then each channel's statistics.
SubjectTable::Recipe recipe_of(const Catalog& catalog, const StatisticsQuery& query, const std::string& task,
                               Budget& budget) {
  const int64_t channels = catalog.first().sources[query.source].channels();
  const auto build = [&catalog, query, &budget](const Subject& subject, Append append, Advance advance) {
    const auto open = [&](int64_t) { return std::shared_ptr<const Subject>(std::shared_ptr<void>(), &subject); };
    std::vector<ChannelStatistics> own = Measurement(catalog, 1, open, query, budget, 1).of_channels(advance);
    const bool ignores_mask = query.mask && std::ranges::count(own, 0, &ChannelStatistics::count) > 0;
    if (ignores_mask) {
      own = Measurement(catalog, 1, open, {query.source, {}, query.percentiles, query.skips_zeros}, budget, 1)
                .of_channels(advance);
    }
    append(bytes_of_value(int64_t{ignores_mask ? 1 : 0}));
    append(std::as_bytes(std::span(own)));
  };
  const int64_t bytes = 8 + channels * static_cast<int64_t>(sizeof(ChannelStatistics));
  return {"stats", task, settings_of(query), sources_of(query), bytes, build};
}

}  // namespace

std::vector<ChannelStatistics> measure(Storage& storage, const Catalog& catalog, const StatisticsQuery& query,
                                       const std::string& task, int threads, Reporter& reporter) {
  const auto open = [&](int64_t subject) { return catalog.open(subject); };
  Measurement measurement(catalog, catalog.size(), open, query, storage.budget, threads);
  PassProgress progress(task, catalog.size(), reporter);
  const auto heartbeat = [&] { progress.advance(0); };
  const Digest key = settings_of(query).add("dataset").add(catalog.version(sources_of(query), threads, heartbeat));
  const auto build = [&](TableWriter& writer) {
    catalog.announce_pass(task, sources_of(query), reporter);
    const std::vector<ChannelStatistics> all = measurement.of_channels([&](double share) { progress.advance(share); });
    writer.append(std::as_bytes(std::span(all)));
  };
  std::vector<ChannelStatistics> result(measurement.channels());
  require_table(storage, {"stats", catalog.spec().sources[query.source].paths.front(), key, key, build}, heartbeat)
      ->read(0, std::as_writable_bytes(std::span(result)));
  return result;
}

SubjectStatistics::SubjectStatistics(Storage& storage, const Catalog& catalog, const StatisticsQuery& query,
                                     const std::string& task, int threads, Reporter& reporter)
    : entries_(storage, catalog, recipe_of(catalog, query, task, storage.budget), threads, reporter) {}

}  // namespace patchfeed
