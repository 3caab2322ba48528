#include "formats/hdf5/metadata.h"

#include <array>
#include <bit>
#include <cstring>

#include "base/text.h"

namespace patchfeed::hdf5 {
namespace {

constexpr hssize_t kMaxAttributeItems = 256;

bool is_bool(hid_t type) {
  int8_t no = -1;
  int8_t yes = -1;
  return H5Tget_size(type) == 1 && H5Tget_nmembers(type) == 2 && H5Tenum_valueof(type, "FALSE", &no) >= 0 &&
         H5Tenum_valueof(type, "TRUE", &yes) >= 0 && no == 0 && yes == 1;
}

std::optional<DType> standard_float(hid_t type) {
  struct Layout {
    DType dtype;
    size_t exponent_bits;
  };
  std::array<size_t, 5> fields{};  // the sign's place, the exponent's place and size, the mantissa's place and size
  H5Tget_fields(type, fields.data(), &fields[1], &fields[2], &fields[3], &fields[4]);
  for (const auto [dtype, exponent] : {Layout{DType::kFloat16, 5}, Layout{DType::kBFloat16, 8},
                                       Layout{DType::kFloat32, 8}, Layout{DType::kFloat64, 11}}) {
    const size_t bits = 8 * size_of(dtype);
    const size_t mantissa = bits - 1 - exponent;
    if (8 * H5Tget_size(type) == bits && fields == std::array<size_t, 5>{bits - 1, mantissa, exponent, 0, mantissa} &&
        H5Tget_ebias(type) == (size_t{1} << (exponent - 1)) - 1) {
      return dtype;
    }
  }
  return std::nullopt;
}

struct Attribute {
  Id id;
  hssize_t count = 0;  // 0 if it is missing or too long
};

Attribute open_attribute(hid_t object, const char* path, const char* name) {
  if (H5Aexists_by_name(object, path, name, H5P_DEFAULT) <= 0) return {Id(), 0};
  Id id(H5Aopen_by_name(object, path, name, H5P_DEFAULT, H5P_DEFAULT));
  const hssize_t count = H5Sget_simple_extent_npoints(Id(H5Aget_space(id.get())).get());
  return {std::move(id), count > 0 && count <= kMaxAttributeItems ? count : 0};
}

}  // namespace

std::optional<ElementType> element_type_of(hid_t type) {
  const H5T_class_t type_class = H5Tget_class(type);
  const auto size = static_cast<int64_t>(H5Tget_size(type));
  if (type_class == H5T_ENUM && is_bool(type)) return ElementType{{DType::kBool}};
  if (type_class != H5T_INTEGER && type_class != H5T_FLOAT && type_class != H5T_BITFIELD && type_class != H5T_ENUM) {
    return std::nullopt;
  }
  if (size < 1 || size > 8) return std::nullopt;
  const H5T_order_t order = H5Tget_order(type);
  const bool swapped = order == H5T_ORDER_BE && size > 1;
  const bool plain = static_cast<int64_t>(H5Tget_precision(type)) == 8 * size && order != H5T_ORDER_VAX;
  if (type_class == H5T_FLOAT) {
    if (const auto dtype = standard_float(type); dtype && plain) return ElementType{{*dtype, swapped}};
    return ElementType{{size <= 4 ? DType::kFloat32 : DType::kFloat64}, true};
  }
  const char kind = type_class != H5T_BITFIELD && H5Tget_sign(type) == H5T_SGN_2 ? 'i' : 'u';
  if (const auto dtype = dtype_of_kind(kind, size); dtype && plain) return ElementType{{*dtype, swapped}};
  if (type_class != H5T_INTEGER) return std::nullopt;
  return ElementType{{*dtype_of_kind(kind, static_cast<int64_t>(std::bit_ceil<uint64_t>(size)))}, true};
}

Id memory_type_of(Session& session, hid_t dataset) {
  Id stored = session.own(H5Dget_type(dataset));
  const std::optional<ElementType> element = element_type_of(stored.get());
  if (!element || !element->converted) return stored;
  const DType dtype = element->encoding.dtype;
  if (kind_of(dtype) == 'f')
    return session.own(H5Tcopy(dtype == DType::kFloat32 ? H5T_NATIVE_FLOAT : H5T_NATIVE_DOUBLE));
  Id integer = session.own(H5Tcopy(kind_of(dtype) == 'i' ? H5T_NATIVE_INT64 : H5T_NATIVE_UINT64));
  session.check(H5Tset_size(integer.get(), size_of(dtype)));
  return integer;
}

std::string text_attribute(hid_t object, const char* path, const char* name) {
  std::string text;
  for (const std::string& part : ObjectAttributes(object, path).texts(name)) text += part;
  return text;
}

bool ObjectAttributes::has(const char* name) const {
  return H5Aexists_by_name(location_, path_.c_str(), name, H5P_DEFAULT) > 0;
}

std::vector<long double> ObjectAttributes::numbers(const std::string& name) const {
  const Attribute attribute = open_attribute(location_, path_.c_str(), name.c_str());
  std::vector<long double> numbers(attribute.count);
  if (numbers.empty() || H5Aread(attribute.id.get(), H5T_NATIVE_LDOUBLE, numbers.data()) < 0) return {};
  return numbers;
}

std::vector<std::string> ObjectAttributes::texts(const std::string& name) const {
  const Attribute attribute = open_attribute(location_, path_.c_str(), name.c_str());
  if (attribute.count == 0) return {};
  const Id type(H5Aget_type(attribute.id.get()));
  const size_t size = H5Tget_size(type.get());
  if (H5Tget_class(type.get()) != H5T_STRING || size == 0 || size * attribute.count > 64 * kKiB) return {};
  std::vector<char> items(attribute.count * size);
  if (H5Aread(attribute.id.get(), type.get(), items.data()) < 0) return {};
  const bool pointers = H5Tis_variable_str(type.get()) > 0;
  std::vector<std::string> texts;
  for (size_t at = 0; at < items.size(); at += size) {
    if (pointers) {
      char* item = nullptr;
      std::memcpy(static_cast<void*>(&item), &items[at], sizeof item);
      texts.emplace_back(item == nullptr ? "" : item);
      H5free_memory(item);
    } else {
      texts.emplace_back(&items[at], strnlen(&items[at], size));
    }
  }
  return texts;
}

}  // namespace patchfeed::hdf5
