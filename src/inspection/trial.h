#pragma once

#include <set>

#include "base/reporter.h"
#include "catalog/selection.h"
#include "catalog/subject.h"

namespace patchfeed {

// How a stream would see one subject.
struct TriedSubject {
  Coords shape;  // of what windows keep to
  std::vector<double> voxel;
  double unit = 0;
  unsigned time_axes = 0;
  std::string orientation;  // empty unless it is a patient's
  bool is_in_degrees = false;
  std::vector<double> coverage;  // for each source, the least share of the subject that one of its arrays covers
  std::vector<DType> dtypes;
  std::vector<int64_t> channels;
  std::string id;
};

// What opening some subjects under a draft of a spec shows.
struct Trial {
  std::vector<TriedSubject> opened;
  std::set<std::string> failed;
  std::string fault;  // the first

  [[nodiscard]] bool mostly_opens() const { return opened.size() >= std::max<size_t>(1, failed.size()); }
};
// The sources stay in their order. Reads headers only.
Trial try_spec(Storage& storage, CatalogSpec spec, const std::vector<Selected>& subjects, Reporter& reporter);

}  // namespace patchfeed
