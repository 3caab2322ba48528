#pragma once

#include <array>
#include <span>

// Changes to the red, green and blue of a patch, before it is normalised. A pixel that is outside in any of the three
// stays as it is. They give the same bits on every CPU.
namespace patchfeed {

using Rgb = std::array<std::span<float>, 3>;

// These two change one component of HSV, and so do not depend on the values' scale.
void turn_hue(const Rgb& rgb, double turns);
// Saturation stops at 1.
void change_saturation(const Rgb& rgb, double factor);

// The optical density d of haematoxylin, of eosin and of DAB becomes d * factor + offset. `white` has density 0, and no
// value is made brighter than that.
void change_stains(const Rgb& rgb, const std::array<double, 3>& factors, const std::array<double, 3>& offsets,
                   double white);

}  // namespace patchfeed
