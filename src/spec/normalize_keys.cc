#include <algorithm>

#include "base/url.h"
#include "spec/keys.h"

namespace patchfeed {
namespace {

using Over = NormalizeSpec::Over;

std::vector<double> fixed_from(const Reals& given, double least, const std::string& key) {
  for (const double value : given) between(value, least, 1e38, key);
  return {given.begin(), given.end()};
}

void check_fixed(const v1::Normalize& normalize, const std::string& key) {
  const std::string& kind = normalize.kind();
  if (!normalize.over().empty() || !normalize.mask().empty() || !normalize.percentiles().empty() ||
      !normalize.from().empty() || kind == "percentiles") {
    refuse(key, "fixed numbers take the place of statistics; remove them, or over, mask, percentiles and from");
  }
  const bool bounded = kind != "zscore";
  const bool standardised = kind == "zscore" || kind == "ct";
  const bool bounds_suit =
      kind == "clip" || (normalize.low().empty() != bounded && normalize.high().empty() != bounded);
  if (!bounds_suit || normalize.mean().empty() == standardised || normalize.std().empty() == standardised) {
    refuse(key, "give low or high for clip, both for window, mean and std for zscore, and all four for ct");
  }
}

// `from` is otherwise the name of a source.
bool is_from_file(const v1::Normalize& normalize) {
  const std::string& from = normalize.from();
  return from.starts_with('/') || from.starts_with("root://") || is_url(from);
}

void check_nonzero(const v1::Normalize& normalize, const std::string& key) {
  if (normalize.kind() == "zscore" && normalize.over() != "dataset" && !is_from_file(normalize) &&
      normalize.mean().empty())
    return;
  refuse(key, "is for zscore over the patch or the subject, with no fixed numbers or file; remove it, or use mask");
}

NormalizeSpec recipe_from(const v1::Normalize& normalize, const std::string& key) {
  NormalizeSpec spec{.kind = normalize.kind(),
                     .mask = normalize.mask(),
                     .low = fixed_from(normalize.low(), -1e38, key + ".low"),
                     .high = fixed_from(normalize.high(), -1e38, key + ".high"),
                     .mean = fixed_from(normalize.mean(), -1e38, key + ".mean"),
                     .deviation = fixed_from(normalize.std(), 1e-37, key + ".std")};
  (is_from_file(normalize) ? spec.file : spec.measured) = normalize.from();
  spec.skips_zeros = normalize.nonzero();
  if (spec.skips_zeros) check_nonzero(normalize, key + ".nonzero");
  if (spec.kind.empty() && spec.file.empty())
    refuse(key + ".kind", "missing; give clip, window, zscore, percentiles or ct");
  if (const Reals& given = normalize.percentiles(); !given.empty()) {
    if (spec.kind == "zscore")
      refuse(key + ".percentiles", "zscore has none; remove them, or use kind ct to clip first");
    if (given.size() != 2 || !(given[0] >= 0 && given[0] < given[1] && given[1] <= 100)) {
      refuse(key + ".percentiles", "give [low, high], from 0 to 100");
    }
    spec.percentiles = {given[0], given[1]};
  }
  if (!spec.low.empty() || !spec.high.empty() || !spec.mean.empty() || !spec.deviation.empty()) {
    check_fixed(normalize, key);
    spec.over = Over::kFixed;
    return spec;
  }
  if (spec.kind == "window") refuse(key, "window needs low and high; give them, or use kind percentiles");
  if (!spec.file.empty()) {
    if (!normalize.over().empty() && normalize.over() != "dataset") {
      refuse(key + ".over", "the file's numbers are of a dataset; remove over or from");
    }
    spec.file = checked_path(spec.file, key + ".from");
    spec.over = normalize.over().empty() ? Over::kFile : Over::kDataset;
    return spec;
  }
  if (spec.kind == "clip" && !spec.percentiles) refuse(key, "clip needs low, high or percentiles; give one");
  if (spec.kind == "ct" && spec.mask.empty()) {
    refuse(key + ".mask", "missing; name the labels, whose foreground ct measures, or give from: a statistics file");
  }
  if (normalize.over() == "patch" && !spec.measured.empty()) {
    refuse(key + ".from", "a patch is measured as it is served; remove from or over");
  }
  if (normalize.over() == "patch") spec.over = Over::kPatch;
  if (normalize.over() == "dataset" || (normalize.over().empty() && spec.kind == "ct")) spec.over = Over::kDataset;
  return spec;
}

NormalizeSpec channel_from(const v1::Normalize& normalize, const std::string& key) {
  if (!normalize.channels().empty()) refuse(key, "has a list within its list; give one entry for each channel");
  if (normalize.kind() == "none") {
    v1::Normalize rest = normalize;
    rest.clear_kind();
    if (rest.ByteSizeLong() > 0) refuse(key, "none leaves a channel as it is; remove the other keys");
    return {"none", Over::kFixed};
  }
  if (std::max({normalize.low_size(), normalize.high_size(), normalize.mean_size(), normalize.std_size()}) > 1) {
    refuse(key, "is for one channel; give one number for each key");
  }
  return recipe_from(normalize, key);
}

}  // namespace

NormalizeSpec normalize_from(const v1::Normalize& normalize, const std::string& key) {
  if (normalize.kind() == "none")
    refuse(key, "none is for an entry in a list, with one for each channel; remove the key");
  if (normalize.channels().empty()) return recipe_from(normalize, key);
  v1::Normalize rest = normalize;
  rest.clear_channels();
  if (rest.ByteSizeLong() > 0) refuse(key, "channels takes the place of the other keys; move them into its entries");
  NormalizeSpec spec;
  for (const v1::Normalize& entry : normalize.channels()) {
    NormalizeSpec own = channel_from(entry, fmt::format("{}[{}]", key, spec.channels.size()));
    if (own.over == Over::kDataset) spec.over = Over::kDataset;
    if (spec.mask.empty()) spec.mask = own.mask;
    spec.channels.push_back(std::move(own));
  }
  return spec;
}

}  // namespace patchfeed
