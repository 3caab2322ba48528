#pragma once

#include <map>

#include "catalog/catalog.h"
#include "catalog/problem.h"
#include "catalog/variety.h"

namespace patchfeed {

// Compares the spacing and orientation in which subjects are served, across all parts that ask for the same.
class Evenness {
 public:
  // The subject has its geometry. One that has failed is left out of the orientations, since an image that is turned
  // against its own label has been reported.
  void add(const CatalogSpec& spec, const Subject& subject, bool has_failed);
  // One warning for all, since one key mends them all, and in much data no two subjects agree.
  void report(ProblemSink sink) const;
  // Whether that covers this warning of a stream's Variety.
  [[nodiscard]] static bool reports(const std::string& warning);

 private:
  // By path and subject.
  template <typename Value>
  using Values = std::map<std::pair<std::string, std::string>, Value>;

  struct Spacings {
    Values<std::vector<double>> lengths;
    double unit = 0;  // the first that a subject has, to which the others are converted
    bool mixes_units = false;
    std::string letters;  // of the axes, where the spec needs them named
  };

  static void report_spacings(const Spacings& all, ProblemSink sink);
  static void report_orientations(const Values<std::string>& orientations, ProblemSink sink);

  // By the spatial rank, and the spec's `spacing`.
  std::map<std::pair<int, std::vector<double>>, Spacings> spacings_;
  Values<std::string> orientations_;
};

}  // namespace patchfeed
