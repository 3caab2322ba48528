#pragma once

#include <optional>
#include <span>

#include "transform/converter.h"

namespace patchfeed {

// Holds every int64 and every uint64.
using Label = __int128_t;

struct Relabel {
  Label from = 0;
  Label to = 0;
};

// Values that are replaced on their way out of a file.
struct ValueRules {
  std::optional<double> nodata;     // a stored value, or NaN
  std::span<const Relabel> remap;   // sorted by `from`; borrowed
  double missing = 0;               // takes the place of nodata
  std::optional<double> otherwise;  // takes the place of every value that is neither nodata nor in `remap`
};

// A Converter that also applies ValueRules, and is as fast as one where there are none. Cheap to make.
class ValueMap {
 public:
  ValueMap(const Encoding& from, DType to, bool must_be_exact, const ValueRules& rules);

  // As Converter::copy.
  [[nodiscard]] bool copy(const View& source, const MutableView& target) const;

 private:
  [[nodiscard]] bool copy_block(const View& source, const MutableView& target) const;

  Encoding from_;
  DType to_;
  bool must_be_exact_;
  ValueRules rules_;
  Converter plain_;
};

// `value` as an element of `dtype`, in the low bytes.
uint64_t element_of(DType dtype, double value);
// The same; nothing if `dtype` cannot hold it exactly.
std::optional<uint64_t> element_of_label(DType dtype, Label label);

}  // namespace patchfeed
