#include "transform/value_map.h"

#include <algorithm>

#include "transform/scalar_cast.h"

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
void find_nodata(const std::byte* stored, int64_t count, double nodata, bool* found) {
  const auto marker = widen(cast_value<T>(nodata));
  // A header's text may give a float32 to more digits than it has, but no integer stands for a fraction.
  const bool possible = std::is_floating_point_v<decltype(marker)> || static_cast<double>(marker) == nodata;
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
      if (!element) element = element_of(to, static_cast<double>(entry->to));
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

View readable(const MutableView& view) { return {view.data, view.box, view.strides}; }

}  // namespace

ValueMap::ValueMap(const Encoding& from, DType to, bool must_be_exact, const ValueRules& rules)
    : from_(from), to_(to), must_be_exact_(must_be_exact), rules_(rules), plain_(from, to, must_be_exact) {}

bool ValueMap::copy(const View& source, const MutableView& target) const {
  if (!rules_.nodata && rules_.remap.empty() && !rules_.otherwise) return plain_.copy(source, target);
  const View aligned{source.data, target.box, source.strides};
  bool exact = true;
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
  const DType value = from_.value_dtype();
  if (!rules_.nodata || from_.scale) (void)Converter(from_, value, false).copy(source, buffer(0, value));
  bool exact = true;
  with_type(value,
            [&]<typename T>(T) { exact = find_replacements<T>(buffers[0].data(), count, rules_, to_, replacements); });
  exact = exact || !must_be_exact_;
  exact &= Converter({value}, to_, must_be_exact_).copy(readable(buffer(0, value)), buffer(1, to_));
  with_type(to_, [&]<typename T>(T) { replace<T>(replacements, count, buffers[1].data()); });
  return Converter({to_}, to_, false).copy(readable(buffer(1, to_)), target) && exact;
}

uint64_t element_of(DType dtype, double value) {
  uint64_t element = 0;
  scalar_convert_kernel(DType::kFloat64, dtype, false)(
      {reinterpret_cast<const std::byte*>(&value), 0, reinterpret_cast<std::byte*>(&element), 0, 1, 1});
  return element;
}

std::optional<uint64_t> element_of_label(DType dtype, Label label) {
  const auto bits = static_cast<uint64_t>(label);
  uint64_t element = 0;
  const bool exact = scalar_convert_kernel(label < 0 ? DType::kInt64 : DType::kUInt64, dtype, true)(
      {reinterpret_cast<const std::byte*>(&bits), 0, reinterpret_cast<std::byte*>(&element), 0, 1, 1});
  return exact ? std::optional(element) : std::nullopt;
}

}  // namespace patchfeed
