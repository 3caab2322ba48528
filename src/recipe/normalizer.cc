#include "recipe/normalizer.h"

#include <cmath>

#include "base/error.h"
#include "catalog/name_list.h"
#include "kernels/summary.h"
#include "recipe/dataset_statistics.h"
#include "recipe/statistics_file.h"

namespace patchfeed {
namespace {

using Over = NormalizeSpec::Over;

Rescale rescale_of(const std::string& kind, const ChannelStatistics& numbers) {
  Rescale rescale;
  if (kind != "zscore") rescale = {static_cast<float>(numbers.low), static_cast<float>(numbers.high)};
  if (kind == "window" || kind == "percentiles") {
    rescale.subtract = rescale.low;
    rescale.divide = rescale.high - rescale.low;
  } else if (kind != "clip") {
    rescale.subtract = static_cast<float>(numbers.mean);
    rescale.divide = static_cast<float>(numbers.deviation);
  }
  // Constant values are only shifted.
  if (!std::isnormal(rescale.divide)) rescale.divide = 1;
  return rescale;
}

double percentile(std::span<float> values, double percent) {
  const PercentilePlace place(percent, std::ssize(values));
  std::ranges::nth_element(values, values.begin() + place.rank);
  return place.between(values[place.rank], std::ranges::min(values.subspan(place.next))) + 0.0;
}

}  // namespace

Normalizer::Normalizer(Storage& storage, const Catalog& catalog, const JobSpec& job, const FieldSpec& field)
    : name_(field.name),
      source_(field.source),
      source_name_(catalog.spec().sources[source_].name),
      spec_(*field.normalize),
      channels_(catalog.first().sources[source_].channels()) {
  if (!spec_.file.empty()) follow_file(storage);
  if (spec_.over == Over::kFixed) numbers_ = fixed_numbers();
  if (spec_.over == Over::kDataset && !job.lacks_training.empty()) {
    fail(ErrorCode::kSpec,
         "fields.{}.normalize: statistics over the dataset come from the part train, and {}; save the training "
         "set's with patchfeed stats SPEC --out stats.json, and write normalize: {{from: stats.json}}",
         name_, job.lacks_training);
  }
  if (numbers_.empty() && (spec_.over != Over::kDataset || !job.training))
    mask_ = find_mask(catalog, spec_.mask, name_);

  digest_.add(spec_.kind).add(static_cast<int64_t>(spec_.over));
  add_numbers(digest_);
  if (!numbers_.empty()) return;
  if (const auto percentiles = query().percentiles) digest_.add(std::as_bytes(std::span(*percentiles)));
  if (!spec_.mask.empty()) digest_.add(spec_.mask);
}

void Normalizer::follow_file(Storage& storage) {
  const FieldStatistics saved = read_statistics(storage, spec_.file, name_, source_name_);
  if (std::ssize(saved.channels) != channels_) {
    fail(ErrorCode::kData, "{}: its channels are not those of fields.{}; run patchfeed stats again", spec_.file, name_);
  }
  spec_ = follow(spec_, saved, name_);
  if (spec_.over != Over::kDataset) return;
  spec_.over = Over::kFile;
  numbers_ = saved.channels;
}

void Normalizer::add_numbers(Digest& digest) const {
  for (const ChannelStatistics& numbers : numbers_) {
    const Rescale rescale = rescale_of(spec_.kind, numbers);
    digest.add(std::as_bytes(std::span(&rescale, 1)));
  }
}

std::vector<ChannelStatistics> Normalizer::fixed_numbers() const {
  std::vector<ChannelStatistics> numbers(channels_, {.low = Rescale().low, .high = Rescale().high});
  const auto take = [&](const std::vector<double>& given, const char* key, double ChannelStatistics::*member) {
    if (given.size() > 1 && std::ssize(given) != channels_) {
      fail(ErrorCode::kSpec, "fields.{}.normalize.{}: has {} values for {} channels; give one, or one for each", name_,
           key, given.size(), channels_);
    }
    for (size_t i = 0; i < numbers.size() && !given.empty(); ++i) numbers[i].*member = given[i % given.size()];
  };
  take(spec_.low, "low", &ChannelStatistics::low);
  take(spec_.high, "high", &ChannelStatistics::high);
  take(spec_.mean, "mean", &ChannelStatistics::mean);
  take(spec_.deviation, "std", &ChannelStatistics::deviation);
  if (std::ranges::any_of(numbers, [](const ChannelStatistics& one) { return one.low >= one.high; })) {
    fail(ErrorCode::kSpec, "fields.{}.normalize: low is not below high; give the two ends of the range", name_);
  }
  return numbers;
}

StatisticsQuery Normalizer::query() const {
  StatisticsQuery query{source_, mask_};
  if (spec_.kind != "zscore") query.percentiles = spec_.percentiles.value_or(NormalizeSpec::kUsualPercentiles);
  return query;
}

int64_t Normalizer::prepare_bytes() const {
  return numbers_.empty() && !by_patch() && query().percentiles ? kHistogramBytes : 0;
}

void Normalizer::measure_dataset(Storage& storage, const Catalog& dataset, int threads, Reporter& reporter) {
  numbers_ = patchfeed::measure_dataset(storage, dataset, {name_, source_name_, spec_.mask, query().percentiles},
                                        threads, reporter);
  if (std::ssize(numbers_) == channels_) return;
  fail(ErrorCode::kData, "sources.{}: has {} channels, but {} in the part train; give both the same", source_name_,
       channels_, numbers_.size());
}

void Normalizer::measure_subjects(Storage& storage, const Catalog& catalog, int threads, Reporter& reporter) {
  if (spec_.over != Over::kSubject) return;
  by_subject_.emplace(storage, catalog, query(), "measuring " + name_, threads, reporter);
  FirstNames ids;
  for (int64_t subject = 0; mask_ && subject < catalog.size(); ++subject) {
    if (by_subject_->ignores_mask(subject)) ids.add([&] { return catalog.id(subject); });
  }
  if (ids.count() == 0) return;
  reporter.warn(fmt::format("fields.{}.normalize.mask is empty in these subjects, so all their voxels count: {}", name_,
                            ids.text()));
}

ChannelStatistics Normalizer::of_patch(std::span<const float> values, const std::byte* mask,
                                       std::span<float> spare) const {
  size_t count = 0;
  for (size_t i = 0; selects() && i < values.size(); ++i) {
    spare[count] = values[i];
    count += static_cast<size_t>(std::isfinite(values[i]) && (mask == nullptr || mask[i] != std::byte{0}));
  }
  if (count == 0 && mask != nullptr) return of_patch(values, nullptr, spare);
  const Summary summary = summarize(selects() ? spare.first(count) : values);
  ChannelStatistics numbers{summary.count, summary.mean, summary.deviation()};
  if (const auto percentiles = query().percentiles; percentiles && count > 0) {
    numbers.low = percentile(spare.first(count), (*percentiles)[0]);
    numbers.high = percentile(spare.first(count), (*percentiles)[1]);
  }
  return numbers;
}

void Normalizer::apply(int64_t subject, int64_t channel, std::span<float> values, const std::byte* mask,
                       std::span<float> spare) const {
  const auto numbers = [&] {
    if (by_patch()) return of_patch(values, mask, spare);
    return by_subject_ ? by_subject_->of(subject, channel) : numbers_[channel];
  };
  float_kernels().rescale(values, rescale_of(spec_.kind, numbers()));
}

}  // namespace patchfeed
