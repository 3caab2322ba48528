#include "resources.h"

#include "patchfeed/error.h"

namespace patchfeed::cuda {

Context::Context(int number) : number_(number) {
  driver().device_get.or_throw(&device_, number);
  const Result result = driver().context_retain(&handle_, device_);
  if (result == kSuccess) return;
  throw Error(result == kOutOfMemory ? ErrorCode::kResources : ErrorCode::kDevice,
              "device: cannot use cuda:" + std::to_string(number) + " (" + describe(result) +
                  "); see in nvidia-smi whether another process holds it, or choose another GPU");
}

ContextScope::ContextScope(const Context& context) : pushed_(driver().context_push(context.handle_) == kSuccess) {
  if (pushed_) driver().exchange_capture_mode(&capture_mode_);
}

ContextScope::~ContextScope() {
  if (!pushed_) return;
  driver().exchange_capture_mode(&capture_mode_);
  CUctx_st* popped = nullptr;
  driver().context_pop(&popped);
}

Stream new_stream() {
  CUstream_st* stream = nullptr;
  driver().stream_create.or_throw(&stream, kStreamNonBlocking);
  return Stream(stream);
}

Event record_event(CUstream_st* stream) {
  CUevent_st* raw = nullptr;
  driver().event_create.or_throw(&raw, kEventDisableTiming | kEventBlockingSync);
  Event event(raw, Release());
  driver().event_record.or_throw(raw, stream);
  return event;
}

}  // namespace patchfeed::cuda
