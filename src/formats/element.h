#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "base/dtype.h"

namespace patchfeed {

// One element as a file stores it, in the first bytes.
using Element = std::array<std::byte, 8>;

// From the low bits of `bits`.
Element element_of_bits(uint64_t bits, const Encoding& encoding);
// Floats round to nearest even. Empty if an integer dtype does not hold the value exactly.
std::optional<Element> element_of(long double value, const Encoding& encoding);

}  // namespace patchfeed
