#pragma once

#include <optional>
#include <span>

#include "kernels/converter.h"

namespace patchfeed {

// Holds every int64 and every uint64.
using Label = __int128_t;

struct Relabel {
  Label from = 0;
  Label to = 0;
};

// A NIfTI's slope leaves labels such as 0.988.
inline constexpr double kLabelTolerance = 0.05;

// Values that are replaced on their way out of a file.
struct ValueRules {
  std::optional<long double> nodata;  // a stored value, or NaN
  std::span<const Relabel> remap;     // sorted by `from`; borrowed
  long double missing = 0;            // takes the place of nodata
  std::optional<double> otherwise;    // takes the place of every value that is neither nodata nor in `remap`
  bool rounds = false;            // values within kLabelTolerance of a whole number are that number, for `remap` too
  std::optional<DType> must_fit;  // float32 or float64; copy() reports stored integers that it cannot hold
};

// A Converter that also applies ValueRules, and is as fast as one where there are none. Cheap to make.
class ValueMap {
 public:
  ValueMap(const Encoding& from, DType to, bool must_be_exact, const ValueRules& rules, bool bypass_cache = false);

  // As Converter::copy.
  [[nodiscard]] bool copy(const View& source, const MutableView& target) const;

 private:
  [[nodiscard]] bool integers_survive(const View& source) const;
  [[nodiscard]] bool copy_block(const View& source, const MutableView& target) const;

  Encoding from_;
  DType to_;
  bool must_be_exact_;
  ValueRules rules_;
  Converter plain_;
};

// As element_of; nothing if `dtype` cannot hold the label exactly.
std::optional<uint64_t> element_of_label(DType dtype, Label label);

}  // namespace patchfeed
