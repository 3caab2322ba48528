#pragma once

#include <memory>
#include <vector>

#include "formats/volume.h"

namespace patchfeed::dicom {

// From a frame's stored samples to its values.
struct ValueRule {
  uint8_t bits = 0;  // that are used, from the lowest
  uint8_t lowest_bit = 0;
  bool is_signed = false;
  bool is_inverted = false;
  double slope = 1;
  double intercept = 0;

  bool operator==(const ValueRule&) const = default;
};

// `frames` as an array of info.shape, whose leading axes count the frames in C order. There is a rule for each frame.
// It sets the encoding, and what depends on the storage. `series` is for series_of().
std::unique_ptr<Volume> make_image_volume(ArrayInfo info, std::unique_ptr<Volume> frames, std::vector<ValueRule> rules,
                                          uint64_t series);

// The series_hash() of a volume that make_image_volume() gave, and 0 for any other.
uint64_t series_of(const Volume& volume);

}  // namespace patchfeed::dicom
