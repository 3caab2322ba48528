#pragma once

#include <grpcpp/support/byte_buffer.h>
#include <grpcpp/support/server_interceptor.h>
#include <grpcpp/support/sync_stream.h>

#include <string_view>
#include <utility>

#include "patchfeed/v1/feed.pb.h"

namespace patchfeed {

// Sends a response that is serialised already, so that its data can point into a slot. gRPC's synchronous API takes
// only messages, but lets an interceptor replace their bytes, and runs it on the thread that writes.
class RawResponses final : public grpc::experimental::ServerInterceptorFactoryInterface {
 public:
  using Stream = grpc::ServerReaderWriter<v1::StreamResponse, v1::StreamRequest>;

  // For a stream of a server that has this interceptor.
  static bool write(Stream& stream, grpc::ByteBuffer bytes) {
    next_ = &bytes;
    const bool sent = stream.Write(v1::StreamResponse::default_instance());
    next_ = nullptr;
    return sent;
  }

  grpc::experimental::Interceptor* CreateServerInterceptor(grpc::experimental::ServerRpcInfo* call) override {
    return std::string_view(call->method()) == "/patchfeed.v1.Feed/Stream" ? new Replacer : nullptr;
  }

 private:
  class Replacer final : public grpc::experimental::Interceptor {
   public:
    void Intercept(grpc::experimental::InterceptorBatchMethods* batch) override {
      using Hook = grpc::experimental::InterceptionHookPoints;
      if (next_ != nullptr && batch->QueryInterceptionHookPoint(Hook::PRE_SEND_MESSAGE)) {
        batch->GetSerializedSendMessage()->Swap(std::exchange(next_, nullptr));
      }
      batch->Proceed();
    }
  };

  static inline thread_local grpc::ByteBuffer* next_ = nullptr;
};

}  // namespace patchfeed
