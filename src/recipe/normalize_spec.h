#pragma once

#include <array>
#include <optional>
#include <string>
#include <vector>

namespace patchfeed {

struct NormalizeSpec {
  enum class Over { kPatch, kSubject, kDataset, kFixed, kFile };
  static constexpr std::array<double, 2> kUsualPercentiles{0.5, 99.5};

  std::string kind;            // as the spec has it; with a file, empty for the file's own
  Over over = Over::kSubject;  // with a file, kFile follows its recipe, and kDataset takes its numbers
  std::string mask;            // a source's name, in the part that is measured; or empty
  std::optional<std::array<double, 2>> percentiles;
  // With kFixed: one value for all channels, or one for each. Empty where the kind has no use for it.
  std::vector<double> low;
  std::vector<double> high;
  std::vector<double> mean;
  std::vector<double> deviation;
  std::string file;
  bool skips_zeros = false;  // they stay 0, and are not measured
  // One for each channel, or empty. With them, `over` is kDataset if that of any is, and `mask` is the first of theirs.
  std::vector<NormalizeSpec> channels;
  std::string measured;  // the source whose statistics stand in for those of the field's own; or empty
};

}  // namespace patchfeed
