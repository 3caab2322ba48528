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

// One way to normalise, with its numbers for every channel of the source.
class Normalizer::Recipe {
 public:
  // `saved` is what the spec's file has for it, or null.
  Recipe(const Catalog& catalog, const JobSpec& job, const FieldSpec& field, NormalizeSpec spec,
         const FieldStatistics* saved);

  [[nodiscard]] int64_t prepare_bytes() const;
  void measure_subjects(Storage& storage, const Catalog& catalog, int threads, Reporter& reporter);
  [[nodiscard]] bool needs_dataset() const { return spec_.over == Over::kDataset; }
  void measure_dataset(Storage& storage, const Catalog& dataset, int threads, Reporter& reporter);
  [[nodiscard]] bool selects() const { return by_patch() && (mask_ || spec_.skips_zeros || spec_.kind != "zscore"); }
  [[nodiscard]] std::optional<size_t> patch_mask() const { return by_patch() ? mask_ : std::nullopt; }
  void apply(int64_t subject, int64_t channel, std::span<float> values, const std::byte* mask,
             std::span<float> spare) const;
  [[nodiscard]] const Digest& digest() const { return digest_; }
  void add_numbers(Digest& digest) const;

 private:
  void follow_file(const FieldStatistics& saved);
  [[nodiscard]] size_t find_measured(const Catalog& catalog) const;
  [[nodiscard]] bool by_patch() const { return spec_.over == Over::kPatch; }
  [[nodiscard]] StatisticsQuery query() const;
  [[nodiscard]] std::vector<ChannelStatistics> fixed_numbers() const;
  [[nodiscard]] ChannelStatistics of_patch(std::span<const float> values, const std::byte* mask,
                                           std::span<float> spare) const;

  std::string name_;
  size_t source_;  // the one that is measured, as is the next
  std::string source_name_;
  NormalizeSpec spec_;
  std::optional<size_t> mask_;  // among the stream's own sources
  int64_t channels_;
  std::vector<ChannelStatistics> numbers_;  // by channel
  std::optional<SubjectStatistics> by_subject_;
  Digest digest_;
};

Normalizer::Recipe::Recipe(const Catalog& catalog, const JobSpec& job, const FieldSpec& field, NormalizeSpec spec,
                           const FieldStatistics* saved)
    : name_(field.name),
      source_(field.source),
      source_name_(catalog.spec().sources[source_].name),
      spec_(std::move(spec)),
      channels_(catalog.first().sources[source_].channels()) {
  if (saved != nullptr) follow_file(*saved);
  if (spec_.over == Over::kFixed) numbers_ = fixed_numbers();
  if (spec_.over == Over::kDataset && !job.lacks_training.empty()) {
    fail(ErrorCode::kSpec,
         "fields.{}.normalize: statistics over the dataset come from the part train, and {}; save the training "
         "set's with patchfeed stats SPEC --out stats.json, and write normalize: {{from: stats.json}}",
         name_, job.lacks_training);
  }
  if (numbers_.empty() && (spec_.over != Over::kDataset || !job.training))
    mask_ = find_mask(catalog, spec_.mask, name_);
  if (!spec_.measured.empty()) source_name_ = spec_.measured;
  if (!spec_.measured.empty() && spec_.over == Over::kSubject) source_ = find_measured(catalog);

  digest_.add(spec_.kind).add(static_cast<int64_t>(spec_.over));
  add_numbers(digest_);
  if (!numbers_.empty()) return;
  if (const auto percentiles = query().percentiles) digest_.add(std::as_bytes(std::span(*percentiles)));
  if (!spec_.mask.empty()) digest_.add(spec_.mask);
  if (spec_.skips_zeros) digest_.add("nonzero");
  if (!spec_.measured.empty()) digest_.add("from").add(spec_.measured);
}

size_t Normalizer::Recipe::find_measured(const Catalog& catalog) const {
  const std::vector<SourceSpec>& sources = catalog.spec().sources;
  const size_t found = std::ranges::find(sources, spec_.measured, &SourceSpec::name) - sources.begin();
  if (found == sources.size() || sources[found].is_optional || sources[found].is_companion) {
    fail(ErrorCode::kData,
         "fields.{}.normalize: measures '{}', which is no source that every subject has on its grid; add it as one",
         name_, spec_.measured);
  }
  if (const int64_t channels = catalog.first().sources[found].channels(); channels != channels_) {
    fail(ErrorCode::kData, "sources.{}: has {} channels, but fields.{} has {}; give both the same", spec_.measured,
         channels, name_, channels_);
  }
  return found;
}

void Normalizer::Recipe::follow_file(const FieldStatistics& saved) {
  if (std::ssize(saved.channels) != channels_) {
    fail(ErrorCode::kData, "{}: its channels are not those of fields.{}; run patchfeed stats again", spec_.file, name_);
  }
  spec_ = follow(spec_, saved, name_);
  if (spec_.over != Over::kDataset) return;
  spec_.over = Over::kFile;
  numbers_ = saved.channels;
}

void Normalizer::Recipe::add_numbers(Digest& digest) const {
  for (const ChannelStatistics& numbers : numbers_) {
    const Rescale rescale = rescale_of(spec_.kind, numbers);
    digest.add(std::as_bytes(std::span(&rescale, 1)));
  }
}

std::vector<ChannelStatistics> Normalizer::Recipe::fixed_numbers() const {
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

StatisticsQuery Normalizer::Recipe::query() const {
  StatisticsQuery query{.source = source_, .mask = mask_, .skips_zeros = spec_.skips_zeros};
  if (spec_.kind != "zscore") query.percentiles = spec_.percentiles.value_or(NormalizeSpec::kUsualPercentiles);
  return query;
}

int64_t Normalizer::Recipe::prepare_bytes() const {
  return numbers_.empty() && !by_patch() && query().percentiles ? kHistogramBytes : 0;
}

void Normalizer::Recipe::measure_dataset(Storage& storage, const Catalog& dataset, int threads, Reporter& reporter) {
  numbers_ = patchfeed::measure_dataset(storage, dataset, {name_, source_name_, spec_.mask, query().percentiles},
                                        threads, reporter);
  if (std::ssize(numbers_) == channels_) return;
  fail(ErrorCode::kData, "sources.{}: has {} channels in the part train, but fields.{} has {}; give both the same",
       source_name_, numbers_.size(), name_, channels_);
}

void Normalizer::Recipe::measure_subjects(Storage& storage, const Catalog& catalog, int threads, Reporter& reporter) {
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

ChannelStatistics Normalizer::Recipe::of_patch(std::span<const float> values, const std::byte* mask,
                                               std::span<float> spare) const {
  size_t count = 0;
  for (size_t i = 0; selects() && i < values.size(); ++i) {
    spare[count] = values[i];
    count += static_cast<size_t>(std::isfinite(values[i]) && (values[i] != 0 || !spec_.skips_zeros) &&
                                 (mask == nullptr || mask[i] != std::byte{0}));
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

void Normalizer::Recipe::apply(int64_t subject, int64_t channel, std::span<float> values, const std::byte* mask,
                               std::span<float> spare) const {
  if (spec_.kind == "none") return;
  const auto numbers = [&] {
    if (by_patch()) return of_patch(values, mask_ ? mask : nullptr, spare);
    return by_subject_ ? by_subject_->of(subject, channel) : numbers_[channel];
  };
  const Rescale rescale = rescale_of(spec_.kind, numbers());
  if (!spec_.skips_zeros) return float_kernels().rescale(values, rescale);
  for (float& value : values) value = value == 0 ? value : (value - rescale.subtract) / rescale.divide;
}

Normalizer::Normalizer(Storage& storage, const Catalog& catalog, const JobSpec& job, const FieldSpec& field) {
  const std::string& source = catalog.spec().sources[field.source].name;
  const int64_t channels = catalog.first().sources[field.source].channels();
  const NormalizeSpec& all = *field.normalize;
  if (!all.channels.empty() && std::ssize(all.channels) != channels) {
    fail(ErrorCode::kSpec,
         "fields.{}.normalize: lists {} for {} channels; give one for each, or one for all with no list", field.name,
         all.channels.size(), channels);
  }
  bool is_listed = !all.channels.empty();
  for (int64_t channel = 0; channel < (is_listed ? channels : 1); ++channel) {
    const NormalizeSpec& own = all.channels.empty() ? all : all.channels[channel];
    std::optional<FieldStatistics> saved;
    if (!own.file.empty()) saved = read_statistics(storage, own.file, field.name, source);
    is_listed |= saved && !saved->by_channel.empty();
    const auto recipe =
        std::make_shared<Recipe>(catalog, job, field, own, saved ? &saved->of_channel(channel) : nullptr);
    if (recipe->patch_mask() && patch_mask() && recipe->patch_mask() != patch_mask()) {
      fail(ErrorCode::kSpec, "fields.{}.normalize: has two masks for statistics over the patch; use one, or two fields",
           field.name);
    }
    recipes_.push_back(recipe);
    digest_ = channel == 0 ? recipe->digest() : digest_.add(recipe->digest());
  }
}

int64_t Normalizer::prepare_bytes() const {
  int64_t most = 0;
  for (const auto& recipe : recipes_) most = std::max(most, recipe->prepare_bytes());
  return most;
}

void Normalizer::measure_subjects(Storage& storage, const Catalog& catalog, int threads, Reporter& reporter) {
  for (const auto& recipe : recipes_) recipe->measure_subjects(storage, catalog, threads, reporter);
}

bool Normalizer::needs_dataset() const { return std::ranges::any_of(recipes_, &Recipe::needs_dataset); }

void Normalizer::measure_dataset(Storage& storage, const Catalog& dataset, int threads, Reporter& reporter) {
  for (const auto& recipe : recipes_) {
    if (recipe->needs_dataset()) recipe->measure_dataset(storage, dataset, threads, reporter);
  }
}

bool Normalizer::selects() const { return std::ranges::any_of(recipes_, &Recipe::selects); }

std::optional<size_t> Normalizer::patch_mask() const {
  for (const auto& recipe : recipes_) {
    if (recipe->patch_mask()) return recipe->patch_mask();
  }
  return std::nullopt;
}

void Normalizer::apply(int64_t subject, int64_t channel, std::span<float> values, const std::byte* mask,
                       std::span<float> spare) const {
  recipes_[recipes_.size() == 1 ? 0 : channel]->apply(subject, channel, values, mask, spare);
}

void Normalizer::add_numbers(Digest& digest) const {
  for (const auto& recipe : recipes_) recipe->add_numbers(digest);
}

}  // namespace patchfeed
