#pragma once

// The libraries hide every other symbol, so that they can share a process with another gRPC or Protobuf.
#define PATCHFEED_API __attribute__((visibility("default")))
