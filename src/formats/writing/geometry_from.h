#pragma once

#include "base/geometry.h"
#include "formats/volume.h"

namespace patchfeed {

// What an array inherits that is written from this one, and has these of its axes, in the same order.
Geometry geometry_from(const ArrayInfo& info, const Coords& kept_axes);
// With all of them.
Geometry geometry_from(const ArrayInfo& info);

// For the formats that ITK's tools read: the steps and origin that ITK gives the source, in LPS and millimetres where
// the frame is the patient's.
Affine affine_as_in_itk(const Geometry& geometry);

}  // namespace patchfeed
