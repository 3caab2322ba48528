#pragma once

#include <memory>
#include <span>

#include "formats/dicom/header.h"
#include "formats/format.h"

// What DICOM files open as. None borrows from its headers. They throw kData.
namespace patchfeed::dicom {

// `headers` are those of one series.
std::unique_ptr<Volume> open_image(const Probe& probe, std::span<const Header> headers);
std::unique_ptr<Volume> open_segmentation(const Probe& probe, const Header& header);
std::unique_ptr<Volume> open_structure_set(const Probe& probe, const Header& header);

// For ArrayInfo. It is 0 unless all the files, or all the regions of an RTSTRUCT, name the same one.
uint64_t frame_of_reference(std::span<const Header> headers);

// Such as "CT". It is cut to capitals and digits, since it is printed.
std::string modality_of(const DataSet& data);

}  // namespace patchfeed::dicom
