#pragma once

#include <exception>
#include <string>

#include "base/batch_layout.h"
#include "base/schedule.h"
#include "patchfeed/error.h"
#include "patchfeed/v1/feed.pb.h"

// Our types as messages, and back.
namespace patchfeed {

// A data response is this byte, a varint length and the bytes; both ends handle it without a copy into a message.
inline constexpr uint8_t kDataTag = v1::StreamResponse::kDataFieldNumber << 3 | 2;

void write_layout(const BatchLayout& layout, v1::Batch& message);
// Throws kInternal unless every tensor lies within `max_bytes`.
BatchLayout read_layout(const v1::Batch& message, int64_t max_bytes);

std::string_view name_of(LastBatch last_batch);
LastBatch last_batch_named(std::string_view name);

// kInternal for what is no Error.
ErrorCode code_of(const std::exception& exception);
// The one translation between errors and gRPC status codes.
v1::Failure failure_of(const std::exception& exception);
Error error_of(int status_code, const std::string& message);

}  // namespace patchfeed
