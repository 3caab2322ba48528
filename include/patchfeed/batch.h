#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "patchfeed/dtype.h"
#include "patchfeed/error.h"
#include "patchfeed/export.h"

struct DLManagedTensor;

namespace patchfeed {

class Batch;
struct BatchData;

// For patchfeed's own libraries. Not part of the API.
namespace detail {
// A batch with at least subject, center, index and valid, in host memory.
PATCHFEED_API Batch built_ins_on_host(const Batch& batch);
}  // namespace detail

// A dense C-order array of a batch. Copies share the memory, which stays valid and untouched until the last tensor of
// the batch dies, on whatever thread, even after the loader.
class PATCHFEED_API Tensor {
 public:
  [[nodiscard]] DType dtype() const;
  [[nodiscard]] std::span<const std::int64_t> shape() const;
  // Elements.
  [[nodiscard]] std::int64_t size() const;
  [[nodiscard]] std::int64_t bytes() const;
  // The CUDA device's number, or -1 in host memory.
  [[nodiscard]] int device() const;
  // Aligned to 256 bytes. You may write to it.
  [[nodiscard]] void* data() const;

  // The elements of a host tensor. Throws ErrorCode::kUsage unless T is the dtype's type (uint16_t for 16-bit floats).
  template <typename T>
  [[nodiscard]] std::span<T> values() const {
    using Plain = std::remove_const_t<T>;
    static_assert(std::is_arithmetic_v<Plain>);
    constexpr char kKind = std::is_same_v<Plain, bool>       ? 'b'
                           : std::is_floating_point_v<Plain> ? 'f'
                           : std::is_signed_v<Plain>         ? 'i'
                                                             : 'u';
    check_host_type(kKind, sizeof(T));
    return {static_cast<T*>(data()), static_cast<std::size_t>(size())};
  }

  // Call before using the tensor on a cudaStream_t other than the loader's. That stream waits for the copy, and the
  // memory is not reused before the work that it has when the batch dies. Does nothing in host memory.
  void record_stream(void* stream) const;

  // The caller owns the result, and ends it with its deleter; until then it holds the batch.
  [[nodiscard]] DLManagedTensor* to_dlpack() const;

 private:
  friend class Batch;
  Tensor(std::shared_ptr<const BatchData> batch, std::size_t number) : batch_(std::move(batch)), number_(number) {}
  void check_host_type(char kind, std::size_t size) const;

  std::shared_ptr<const BatchData> batch_;
  std::size_t number_;
};

// The spec's fields, and subject, center, index and valid. Cheap to copy.
class PATCHFEED_API Batch {
 public:
  // Throws ErrorCode::kUsage for an unknown name.
  Tensor operator[](std::string_view name) const;
  [[nodiscard]] std::vector<std::string> names() const;
  // Rows, padding included.
  [[nodiscard]] std::int64_t size() const;

 private:
  friend class Loader;
  friend Batch detail::built_ins_on_host(const Batch& batch);
  explicit Batch(std::shared_ptr<const BatchData> data) : data_(std::move(data)) {}
  std::shared_ptr<const BatchData> data_;
};

}  // namespace patchfeed
