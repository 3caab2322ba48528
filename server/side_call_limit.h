#pragma once

#include <grpcpp/server_context.h>
#include <grpcpp/support/server_interceptor.h>

#include <atomic>
#include <memory>
#include <string_view>

namespace patchfeed {

// Reflection and health watches need no token and are outside the budget, yet each holds memory or a thread for as
// long as its client likes. So those beyond a few are cancelled.
class SideCallLimit final : public grpc::experimental::ServerInterceptorFactoryInterface {
 public:
  static constexpr int kMost = 32;

  grpc::experimental::Interceptor* CreateServerInterceptor(grpc::experimental::ServerRpcInfo* call) override {
    const std::string_view method = call->method();
    const bool lasting = method.starts_with("/grpc.reflection.") || method.ends_with("Health/Watch");
    return lasting ? new Counted(open_, *call->server_context()) : nullptr;
  }

 private:
  class Counted final : public grpc::experimental::Interceptor {
   public:
    Counted(std::shared_ptr<std::atomic<int>> open, grpc::ServerContextBase& context)
        : open_(std::move(open)), too_many_(++*open_ > kMost), context_(context) {}
    ~Counted() override { --*open_; }

    void Intercept(grpc::experimental::InterceptorBatchMethods* batch) override {
      using Hook = grpc::experimental::InterceptionHookPoints;
      if (too_many_ && batch->QueryInterceptionHookPoint(Hook::POST_RECV_INITIAL_METADATA)) context_.TryCancel();
      batch->Proceed();
    }

   private:
    std::shared_ptr<std::atomic<int>> open_;
    bool too_many_;
    grpc::ServerContextBase& context_;
  };

  std::shared_ptr<std::atomic<int>> open_ = std::make_shared<std::atomic<int>>(0);
};

}  // namespace patchfeed
