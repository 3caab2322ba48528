#include "kernels/value_map.h"

#include <algorithm>

#include "base/function_ref.h"
#include "kernels/scalar_cast.h"

namespace patchfeed {
namespace {

constexpr int64_t kBlock = 1024;

// For each element of a block, whether it is replaced, and by what.
struct Replacements {
  std::array<bool, kBlock> replaced;
  std::array<uint64_t, kBlock> element;
};

template <typename Visit>
void with_type(DType dtype, const Visit& visit) {
  switch (dtype) {
    case DType::kBool:
      return visit(Bool{});
    case DType::kInt8:
      return visit(int8_t{});
    case DType::kUInt8:
      return visit(uint8_t{});
    case DType::kInt16:
      return visit(int16_t{});
    case DType::kUInt16:
      return visit(uint16_t{});
    case DType::kInt32:
      return visit(int32_t{});
    case DType::kUInt32:
      return visit(uint32_t{});
    case DType::kInt64:
      return visit(int64_t{});
    case DType::kUInt64:
      return visit(uint64_t{});
    case DType::kFloat16:
      return visit(Float16{});
    case DType::kBFloat16:
      return visit(BFloat16{});
    case DType::kFloat32:
      return visit(float{});
    case DType::kFloat64:
      return visit(double{});
  }
}

template <typename T>
T marker_of(long double nodata) {
  if constexpr (std::is_integral_v<T>) {
    using Limits = std::numeric_limits<T>;
    return std::isnan(nodata) ? 0 : static_cast<T>(std::clamp<long double>(nodata, Limits::min(), Limits::max()));
  } else {
    return cast_value<T>(static_cast<double>(nodata));
  }
}

template <typename T>
void find_nodata(const std::byte* stored, int64_t count, long double nodata, bool* found) {
  const auto marker = widen(marker_of<T>(nodata));
  // A header's text may give a float32 to more digits than it has, and a 64-bit limit to fewer. But no integer stands
  // for a fraction.
  const bool possible =
      std::is_floating_point_v<decltype(marker)> || static_cast<double>(marker) == static_cast<double>(nodata);
  const bool is_nan = std::isnan(nodata);
  for (int64_t i = 0; i < count; ++i) {
    const auto value = widen(load<T>(stored + i * sizeof(T)));
    found[i] = possible && (value == marker || (is_nan && std::isnan(value)));
  }
}

template <typename Number>
const Relabel* find_label(std::span<const Relabel> remap, Number value) {
  if (remap.empty()) return nullptr;
  if constexpr (std::is_floating_point_v<Number>) {
    if (!(std::abs(value) < 0x1p64) || static_cast<Number>(static_cast<Label>(value)) != value) return nullptr;
  }
  const auto found = std::ranges::lower_bound(remap, static_cast<Label>(value), {}, &Relabel::from);
  return found != remap.end() && found->from == static_cast<Label>(value) ? &*found : nullptr;
}

// On entry `out.replaced` marks nodata. Replaced values become 0, which every dtype holds.
template <typename T>
bool find_replacements(std::byte* values, int64_t count, const ValueRules& rules, DType to, Replacements& out) {
  const uint64_t missing = element_of(to, rules.missing);
  const uint64_t otherwise = element_of(to, rules.otherwise.value_or(0));
  bool exact = true;
  for (int64_t i = 0; i < count;) {
    // Labels come in long runs, which share one search.
    const auto value = widen(load<T>(values + i * sizeof(T)));
    const bool is_nodata = out.replaced[i];
    int64_t end = i + 1;
    while (end < count && out.replaced[end] == is_nodata &&
           (is_nodata || rules.remap.empty() || widen(load<T>(values + end * sizeof(T))) == value)) {
      ++end;
    }
    const Relabel* entry = is_nodata ? nullptr : find_label(rules.remap, value);
    if (is_nodata || entry != nullptr || rules.otherwise) {
      std::optional<uint64_t> element = is_nodata ? missing : otherwise;
      if (entry != nullptr) element = element_of_label(to, entry->to);
      exact &= element.has_value();
      if (!element) element = element_of(to, static_cast<long double>(entry->to));
      std::fill(out.replaced.data() + i, out.replaced.data() + end, true);
      std::fill(out.element.data() + i, out.element.data() + end, *element);
      std::memset(values + i * sizeof(T), 0, (end - i) * sizeof(T));
    }
    i = end;
  }
  return exact;
}

template <typename T>
void replace(const Replacements& replacements, int64_t count, std::byte* elements) {
  for (int64_t i = 0; i < count; ++i) {
    if (replacements.replaced[i]) std::memcpy(elements + i * sizeof(T), &replacements.element[i], sizeof(T));
  }
}

// The slope is applied here, since on the way through float32 a large label would change.
void round_labels(std::span<double> values, const std::optional<Scale>& scale) {
  for (double& value : values) {
    const double real = scale ? value * scale->slope + scale->intercept : value;
    const double whole = std::rint(real) + 0.0;  // adding 0 turns -0 into 0
    value = std::abs(real - whole) <= kLabelTolerance ? whole : (scale ? saturated_float(real) : real);
  }
}

template <typename T>
T load_stored(const std::byte* address, bool swapped) {
  const T value = load<T>(address);
  if (!swapped) return value;
  return static_cast<T>(sizeof(T) == 4 ? __builtin_bswap32(value) : __builtin_bswap64(value));
}

// Whether all of `count` integers, nodata aside, are still themselves as a `Float`.
template <typename T, typename Float>
bool row_survives(const std::byte* row, int64_t count, int64_t step, const Encoding& from, const ValueRules& rules) {
  // Most rows are far too small to be in doubt, which a loop that the compiler can vectorise shows.
  if (!from.swapped && !from.scale && step == sizeof(T)) {
    using Bits = std::make_unsigned_t<T>;
    Bits bits = 0;
    for (int64_t i = 0; i < count; ++i) bits |= load<Bits>(row + i * sizeof(T)) + (Bits{1} << 23U);
    if (bits >> 24U == 0) return true;
  }
  const long double intercept = from.scale ? std::trunc(from.scale->intercept) : 0;
  for (int64_t i = 0; i < count; ++i) {
    const T stored = load_stored<T>(row + i * step, from.swapped);
    const long double value = stored + intercept;
    if (static_cast<Float>(value) != value && !(rules.nodata && stored == marker_of<T>(*rules.nodata))) return false;
  }
  return true;
}

bool all_rows(const View& view, int axis, const std::byte* data, FunctionRef<bool(const std::byte*)> holds) {
  if (axis + 1 == view.box.rank()) return holds(data);
  for (int64_t i = 0; i < view.box.size[axis]; ++i) {
    if (!all_rows(view, axis + 1, data + i * view.strides[axis], holds)) return false;
  }
  return true;
}

View readable(const MutableView& view) { return {view.data, view.box, view.strides}; }

}  // namespace

ValueMap::ValueMap(const Encoding& from, DType to, bool must_be_exact, const ValueRules& rules, bool bypass_cache)
    : from_(from),
      to_(to),
      must_be_exact_(must_be_exact),
      rules_(rules),
      plain_(from, to, must_be_exact, bypass_cache) {
  from_.narrow.reset();  // the elements are still the wide ones
  rules_.rounds = rules.rounds && kind_of(from_.value_dtype()) == 'f';
  const bool has_large_integers =
      kind_of(from.dtype) != 'f' && size_of(from.dtype) >= 4 && (!from.scale || from.scale->slope == 1);
  if (!has_large_integers) rules_.must_fit.reset();
}

bool ValueMap::integers_survive(const View& source) const {
  const int last = source.box.rank() - 1;
  bool survive = true;
  with_type(from_.dtype, [&]<typename T>(T) {
    if constexpr (std::is_integral_v<T> && sizeof(T) >= 4) {
      const auto check = rules_.must_fit == DType::kFloat64 ? row_survives<T, double> : row_survives<T, float>;
      survive = all_rows(source, 0, source.data, [&](const std::byte* row) {
        return check(row, source.box.size[last], source.strides[last], from_, rules_);
      });
    }
  });
  return survive;
}

bool ValueMap::copy(const View& source, const MutableView& target) const {
  const View aligned{source.data, target.box, source.strides};
  bool exact = !rules_.must_fit || integers_survive(aligned);
  if (!rules_.nodata && rules_.remap.empty() && !rules_.otherwise) {
    if (!rules_.rounds) return plain_.copy(source, target) && exact;
    // Labels that are stored as floats are nearly always whole already.
    if (must_be_exact_ && !from_.scale && kind_of(to_) != 'f' && plain_.copy(source, target)) return true;
  }
  for_each_tile(target.box, slab_shape(target.box.size, kBlock),
                [&](const Box& block) { exact &= copy_block(aligned.slice(block), target.slice(block)); });
  return exact;
}

bool ValueMap::copy_block(const View& source, const MutableView& target) const {
  const int64_t count = target.box.size.product();
  alignas(64) std::array<std::array<std::byte, kBlock * 8>, 2> buffers;
  const auto buffer = [&](int number, DType dtype) {
    return MutableView{buffers[number].data(), target.box, c_strides(target.box.size, size_of(dtype))};
  };
  Replacements replacements;
  replacements.replaced.fill(false);
  if (rules_.nodata) {
    (void)Converter({from_.dtype, from_.swapped}, from_.dtype, false).copy(source, buffer(0, from_.dtype));
    with_type(from_.dtype, [&]<typename T>(T) {
      find_nodata<T>(buffers[0].data(), count, *rules_.nodata, replacements.replaced.data());
    });
  }
  const DType value = rules_.rounds ? DType::kFloat64 : from_.value_dtype();
  if (rules_.rounds) {
    (void)Converter({from_.dtype, from_.swapped}, value, false).copy(source, buffer(0, value));
    round_labels({reinterpret_cast<double*>(buffers[0].data()), static_cast<size_t>(count)}, from_.scale);
  } else if (!rules_.nodata || from_.scale) {
    (void)Converter(from_, value, false).copy(source, buffer(0, value));
  }
  bool exact = true;
  with_type(value,
            [&]<typename T>(T) { exact = find_replacements<T>(buffers[0].data(), count, rules_, to_, replacements); });
  exact = exact || !must_be_exact_;
  exact &= Converter({value}, to_, must_be_exact_).copy(readable(buffer(0, value)), buffer(1, to_));
  with_type(to_, [&]<typename T>(T) { replace<T>(replacements, count, buffers[1].data()); });
  return Converter({to_}, to_, false).copy(readable(buffer(1, to_)), target) && exact;
}

std::optional<uint64_t> element_of_label(DType dtype, Label label) {
  const auto bits = static_cast<uint64_t>(label);
  uint64_t element = 0;
  const bool exact = scalar_convert_kernel(label < 0 ? DType::kInt64 : DType::kUInt64, dtype, true)(
      {reinterpret_cast<const std::byte*>(&bits), 0, reinterpret_cast<std::byte*>(&element), 0, 1, 1});
  return exact ? std::optional(element) : std::nullopt;
}

}  // namespace patchfeed
