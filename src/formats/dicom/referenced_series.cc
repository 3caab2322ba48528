#include "formats/dicom/referenced_series.h"

#include <algorithm>

#include "formats/dicom/image_volume.h"

namespace patchfeed::dicom {

uint64_t series_hash(const DataSet& data) {
  const std::string_view uid = data.text(Tag::kSeriesUid);
  return uid.empty() ? 0 : Digest().add(uid).low();
}

ReferencedSeries::ReferencedSeries(const DataSet& label) {
  // A real file names one or two, and an open volume is to stay small.
  constexpr size_t kMostSeries = 64;
  const auto add = [&](const DataSet& series) {
    const uint64_t hash = series_hash(series);
    if (hash != 0 && hashes_.size() < kMostSeries) hashes_.push_back(hash);
  };
  label.for_each_item(Tag::kSourceSeries, add);
  label.for_each_item(Tag::kReferencedFrames, [&](const DataSet& frame) {
    frame.for_each_item(Tag::kReferencedStudies,
                        [&](const DataSet& study) { study.for_each_item(Tag::kReferencedSeries, add); });
  });
}

uint64_t ReferencedSeries::frame_on(const Volume& reference, uint64_t stated) const {
  return std::ranges::count(hashes_, series_of(reference)) > 0 ? reference.info().frame_of_reference : stated;
}

}  // namespace patchfeed::dicom
