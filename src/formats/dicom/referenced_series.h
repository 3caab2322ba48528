#pragma once

#include <cstdint>
#include <vector>

#include "formats/dicom/data_set.h"
#include "formats/volume.h"

namespace patchfeed::dicom {

// A hash of its SeriesInstanceUID, or 0 if it has none.
uint64_t series_hash(const DataSet& data);

// The series on which a SEG or an RTSTRUCT says that it was drawn. Some writers, such as early rt-utils, name the
// right series and make up a frame of reference.
class ReferencedSeries {
 public:
  ReferencedSeries() = default;
  // It does not borrow from `label`.
  explicit ReferencedSeries(const DataSet& label);

  // The label's frame of reference when it is drawn on `reference`: that one's if it is such a series, else `stated`.
  [[nodiscard]] uint64_t frame_on(const Volume& reference, uint64_t stated) const;

 private:
  std::vector<uint64_t> hashes_;
};

}  // namespace patchfeed::dicom
