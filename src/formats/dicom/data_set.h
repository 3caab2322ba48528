#pragma once

#include <cstring>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/function_ref.h"
#include "formats/dicom/messages.h"

namespace patchfeed::dicom {

// Attributes, as the records of messages.h. It borrows them, and whatever is malformed counts as absent.
class DataSet {
 public:
  DataSet() = default;
  explicit DataSet(std::string_view records) : records_(records) {}

  void for_each_record(FunctionRef<void(Tag, std::string_view)> visit) const;
  [[nodiscard]] std::optional<std::string_view> bytes(Tag tag) const;
  [[nodiscard]] bool has(Tag tag) const { return bytes(tag).has_value(); }

  // Without its padding; empty if absent.
  [[nodiscard]] std::string_view text(Tag tag) const;
  // The same in UTF-8, which it is taken to be unless it can only be Latin-1.
  [[nodiscard]] std::string name(Tag tag) const;
  // These are for numbers as text, all of which must be finite. False if one is not.
  bool for_each_number(Tag tag, FunctionRef<void(double)> visit) const;
  // Empty unless there are exactly `count`.
  [[nodiscard]] std::vector<double> numbers(Tag tag, size_t count) const;
  [[nodiscard]] std::optional<double> number(Tag tag) const;
  // The `index`th of binary values.
  template <typename T>
  [[nodiscard]] std::optional<T> binary(Tag tag, size_t index = 0) const {
    const std::string_view all = bytes(tag).value_or("");
    if (all.size() / sizeof(T) <= index) return std::nullopt;
    T value;
    std::memcpy(&value, all.data() + index * sizeof(T), sizeof(T));
    return value;
  }

  void for_each_item(Tag sequence, FunctionRef<void(const DataSet&)> visit) const;
  // Empty if there is none.
  [[nodiscard]] DataSet first_item(Tag sequence) const;

 private:
  std::string_view records_;
};

}  // namespace patchfeed::dicom
