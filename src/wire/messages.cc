#include "wire/messages.h"

#include <grpc/status.h>

#include "base/dtype.h"
#include "base/error.h"
#include "base/text.h"

namespace patchfeed {
namespace {

constexpr std::array<std::pair<ErrorCode, int>, 7> kStatusCodes{{
    {ErrorCode::kUsage, GRPC_STATUS_OUT_OF_RANGE},
    {ErrorCode::kSpec, GRPC_STATUS_INVALID_ARGUMENT},
    {ErrorCode::kData, GRPC_STATUS_FAILED_PRECONDITION},
    {ErrorCode::kAccess, GRPC_STATUS_PERMISSION_DENIED},
    {ErrorCode::kResources, GRPC_STATUS_RESOURCE_EXHAUSTED},
    {ErrorCode::kUnavailable, GRPC_STATUS_UNAVAILABLE},
    {ErrorCode::kInternal, GRPC_STATUS_INTERNAL},
}};

// A status travels percent-encoded in a header, and clients accept 8 KiB of those.
constexpr size_t kMaxMessageBytes = 2000;

constexpr std::array<std::string_view, 3> kLastBatchNames{"short", "pad", "drop"};

}  // namespace

void write_layout(const BatchLayout& layout, v1::Batch& message) {
  message.set_bytes(layout.bytes);
  for (const TensorLayout& tensor : layout.tensors) {
    v1::Tensor& entry = *message.add_tensors();
    entry.set_name(tensor.name);
    entry.set_dtype(std::string(name_of(tensor.dtype)));
    entry.mutable_shape()->Add(tensor.shape.begin(), tensor.shape.end());
    entry.set_offset(tensor.offset);
  }
}

BatchLayout read_layout(const v1::Batch& message, int64_t max_bytes) {
  const auto require = [](bool holds) {
    if (!holds) fail(ErrorCode::kInternal, "the daemon sent a malformed batch; use the same release at both ends");
  };
  BatchLayout layout{{}, message.bytes()};
  require(layout.bytes > 0 && layout.bytes <= max_bytes && !message.tensors().empty());
  for (const v1::Tensor& entry : message.tensors()) {
    const std::optional<DType> dtype = dtype_named(entry.dtype());
    require(dtype && entry.shape_size() >= 1 && entry.shape_size() <= kMaxRank);
    const Coords shape(std::span(entry.shape().data(), entry.shape_size()));
    const int64_t bytes = checked_product(shape, size_of(*dtype));
    require(bytes >= 0 && entry.offset() >= 0 && entry.offset() <= layout.bytes - bytes);
    layout.tensors.push_back({entry.name(), *dtype, shape, entry.offset()});
  }
  return layout;
}

std::string_view name_of(LastBatch last_batch) { return kLastBatchNames.at(static_cast<size_t>(last_batch)); }

LastBatch last_batch_named(std::string_view name) {
  const auto* found = std::ranges::find(kLastBatchNames, name);
  if (found == kLastBatchNames.end()) fail(ErrorCode::kSpec, "last_batch: unknown value '{}'", name);
  return static_cast<LastBatch>(found - kLastBatchNames.begin());
}

ErrorCode code_of(const std::exception& exception) {
  const auto* error = dynamic_cast<const Error*>(&exception);
  return error != nullptr ? error->code() : ErrorCode::kInternal;
}

v1::Failure failure_of(const std::exception& exception) {
  v1::Failure failure;
  failure.set_code(GRPC_STATUS_INTERNAL);
  for (const auto& [code, status] : kStatusCodes) {
    if (code == code_of(exception)) failure.set_code(status);
  }
  std::string message = printable(exception.what());
  // The remedy is at the end.
  if (message.size() > kMaxMessageBytes)
    message.replace(kMaxMessageBytes / 2, message.size() - kMaxMessageBytes, "...");
  failure.set_message(printable(message));
  return failure;
}

Error error_of(int status_code, const std::string& message) {
  for (const auto& [code, status] : kStatusCodes) {
    if (status == status_code) return {code, message};
  }
  return {status_code == GRPC_STATUS_UNAUTHENTICATED ? ErrorCode::kAccess : ErrorCode::kUnavailable, message};
}

}  // namespace patchfeed
