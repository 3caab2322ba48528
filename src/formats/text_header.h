#pragma once

#include <map>
#include <string>
#include <vector>

#include "formats/dense_volume.h"
#include "formats/format.h"

namespace patchfeed {

// What NRRD and MetaImage share: lines of keys and values, sizes fastest axis first, and data in any number of
// files. Its methods throw kData.
class TextHeader {
 public:
  static constexpr int64_t kMaxBytes = kMiB;
  static constexpr int64_t kMaxDataFiles = 100'000;

  // `probe` must outlive it.
  TextHeader(const Probe& probe, std::string_view format);

  // Without its line ending. Empty at the file's end.
  std::optional<std::string> next_line();
  // Where the next line starts.
  [[nodiscard]] int64_t position() const { return position_; }

  // Keys are compared without case or spaces, and are asked for in lower case with none.
  void set(std::string_view key, std::string_view value);
  // The value of the first of `keys` that is present, or an empty one.
  [[nodiscard]] std::string_view text(std::initializer_list<const char*> keys) const;
  [[nodiscard]] int64_t integer(const char* key, int64_t otherwise) const;
  // Exactly `count` numbers, or none for an empty text.
  [[nodiscard]] std::vector<double> numbers(std::string_view value, size_t count) const;
  // Slowest axis first.
  [[nodiscard]] Coords shape(const char* rank_key, const char* sizes_key) const;

  // The files that a value names: one; LIST, and then one a line; or a pattern such as "slice%03d.raw 1 40 1".
  std::vector<std::string> data_file_names(std::string_view value);
  // The bytes that each of `count` files holds.
  [[nodiscard]] int64_t bytes_in_each(const ArrayInfo& info, size_t count) const;

  [[noreturn]] void fail_header(std::string_view cause) const;

 private:
  const Probe& probe_;
  std::string_view format_;
  std::string text_;
  int64_t position_ = 0;
  std::map<std::string, std::string> fields_;
};

// Sets the affine from the world's step along each spatial axis, fastest first, and the origin. The world is a
// patient's, which `signs` turn into RAS+, unless patchfeed's own writer named another frame.
void set_affine(const TextHeader& header, const std::vector<std::vector<double>>& steps,
                const std::vector<double>& origin, std::array<double, 3> signs, ArrayInfo& info);

}  // namespace patchfeed
