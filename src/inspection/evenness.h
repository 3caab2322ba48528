#pragma once

#include <map>

#include "catalog/catalog.h"
#include "catalog/problem.h"

namespace patchfeed {

// Voxels whose lengths differ by more than this share count as of different sizes.
inline constexpr double kSpacingTolerance = 0.01;

// Compares the spacing and orientation in which subjects are served, across all parts that ask for the same.
class Evenness {
 public:
  // The subject has its geometry. One that has failed is left out of the orientations, since an image that is turned
  // against its own label has been reported.
  void add(const CatalogSpec& spec, const Subject& subject, bool has_failed);
  // One warning for all, since one key mends them all, and in much data no two subjects agree.
  void report(ProblemSink sink) const;

 private:
  // By path and subject.
  template <typename Value>
  using Values = std::map<std::pair<std::string, std::string>, Value>;

  static void report_spacings(const Values<std::vector<double>>& spacings, ProblemSink sink);
  static void report_orientations(const Values<std::string>& orientations, ProblemSink sink);

  // By the spatial rank, and the spec's `spacing`.
  std::map<std::pair<int, std::vector<double>>, Values<std::vector<double>>> spacings_;
  Values<std::string> orientations_;
};

}  // namespace patchfeed
